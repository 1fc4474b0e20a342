import pytest


@pytest.fixture(params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("bubblewrap", "landlock")])
def each_back_end():
    """Runs a test once on each Linux back end. The mark is what chooses."""
