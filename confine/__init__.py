"""Runs coding agents in an OS sandbox and records what they do. Never imports the UI.

Every module in this package is private. The stable interface is the `crew` command, its JSON and its files.
"""

__version__ = "0.3.0"
__all__: list[str] = []
