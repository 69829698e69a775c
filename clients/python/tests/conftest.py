import pytest


@pytest.fixture(scope="session")
def network():
    """A request for approval holds an agent at a step for as long as a test needs."""
    return "approve_unlisted = true"
