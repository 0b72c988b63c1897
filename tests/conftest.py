import os

import pytest

from holeshot.bridge.launcher import launch_bridge
from tests.support.bridge import PLUGIN_BRIDGE_ARGUMENTS


@pytest.fixture(scope="session")
def bridge():
    """A shared bridge, with `hover` as its default and a budget that a loaded host meets."""
    with launch_bridge("--policy=hover", "--budget-ms=2000") as running:
        yield running


@pytest.fixture(scope="session")
def plugin_bridge():
    with launch_bridge(*PLUGIN_BRIDGE_ARGUMENTS) as running:
        yield running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs all system software, so a skip there is a failure."""
    report = yield
    if report.skipped and os.environ.get("HOLESHOT_NO_SKIPS"):
        report.outcome = "failed"
    return report
