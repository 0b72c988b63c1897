"""Bridges that serve the plug-ins of plugins.py."""

import subprocess
import sys
from pathlib import Path

PLUGINS_PATH = Path(__file__).with_name("plugins.py")
POLICY_NAMES = [
    "Faulty",
    "Echo",
    "RetainsFrames",
    "Slow",
    "GateCounter",
    "RequiresOdometry",
    "Unloadable",
    "AlwaysRaises",
    "Stateful",
    "SimulationOnly",
    "BrokenInsight",
    "Busy",
    "Batched",
]
PLUGIN_BRIDGE_ARGUMENTS = [
    "--policy=hover",
    "--budget-ms=5000",
    "--policy-memory-mb=50",
    *(f"--policy={name.lower()}={PLUGINS_PATH}:{name}" for name in POLICY_NAMES),
]


def run_holeshot(*arguments):
    command = [sys.executable, "-m", "holeshot.cli.main", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)
