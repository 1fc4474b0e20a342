"""Finding a sandbox's processes."""

import subprocess

import psutil
import pytest

from confine.sandbox.process_tree import ProcessTree
from tests.support.world import until


@pytest.mark.fast
def test_later_descendants_are_found_and_strangers_are_read_once(monkeypatch):
    with subprocess.Popen(["sh", "-c", "read go; (cat; true); true"], stdin=subprocess.PIPE) as head:
        tree = ProcessTree(head.pid)
        assert tree.members() == [head.pid]
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
            head.stdin.write(b"go\n")
            head.stdin.flush()
            until(lambda: len(tree.members()) == 3)
            assert tree.members() == [head.pid, *(child.pid for child in psutil.Process(head.pid).children(True))]
            read, ppid = [], psutil.Process.ppid
            monkeypatch.setattr(psutil.Process, "ppid", lambda process: read.append(process.pid) or ppid(process))
            tree.members()
            assert read and stranger.pid not in read
    assert tree.members() == []
