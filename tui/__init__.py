"""The `crew` command and its dashboard.

Every module in this package is private. The stable interface is the command, its JSON and its files.
"""

__all__: list[str] = []
