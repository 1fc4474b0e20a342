import pytest

from tests.support.sshd import Box, list_hosts


@pytest.fixture
def box(world):
    box = Box(world)
    list_hosts(world, box.entry)
    yield box
    box.close()
