import pytest

from tests.simulation.simulation import Simulation


@pytest.fixture
def sim():
    """Default settings, a running server and no hosts."""
    with Simulation() as simulation:
        yield simulation
