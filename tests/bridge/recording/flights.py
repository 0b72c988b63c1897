"""Helpers for recording tests, and the golden recording of format 1."""

import json
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from holeshot.cli import commands
from holeshot.cli.main import build_command_group
from tests.support.bridge import PLUGINS_PATH

# Written by make_golden_recording.py. Every later release must read it unchanged.
FORMAT_1_RECORDING = Path(__file__).with_name("format-1.mcap")
ECHO_OPTION = f"--policy=echo={PLUGINS_PATH}:Echo"
HOSTILE_TEXT = '=1+1<img src=x onerror="document.title=1">/../$a^$'


def make_noise_image(number, height=12, width=16, channels=3):
    return np.random.default_rng(number).integers(0, 256, (height, width, channels), np.uint8)


def run_command(*arguments):
    """Run a command in this process. An error that would exit with 2 is raised."""
    return CliRunner().invoke(
        build_command_group(commands), list(map(str, arguments)), catch_exceptions=False
    )


def run_replay(path, *arguments):
    result = run_command("replay", path, "--json", *arguments)
    return json.loads(result.stdout) | {"exit": result.exit_code}
