"""The process that keeps one worker through its life cycle, and crew's other background processes."""

import os


def detach() -> None:
    """Leave the caller's process tree, so that neither a zombie nor a kill of that tree follows from it."""
    if os.fork():
        os._exit(0)
    os.chdir("/")
