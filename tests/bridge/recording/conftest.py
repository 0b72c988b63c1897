import pytest

from holeshot.bridge.launcher import launch_bridge
from tests.support.bridge import PLUGIN_BRIDGE_ARGUMENTS


@pytest.fixture(scope="session")
def recording_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("recordings")


@pytest.fixture(scope="session")
def recording_bridge(recording_directory):
    """A bridge that records every flight in `recording_directory`."""
    with launch_bridge(*PLUGIN_BRIDGE_ARGUMENTS, f"--record={recording_directory}") as running:
        yield running
