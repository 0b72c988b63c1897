"""Run holeshot through its public interfaces only, so that the same code runs on any release."""

import contextlib
import io
import json
import socket
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import msgpack
import numpy as np

from holeshot.cli.main import main
from holeshot.protocol import Camera, Course, Frame, Gate, Hello, ImuSample, Odometry, Pose, Vehicle
from holeshot.protocol.course import Pole

FILES = Path(__file__).with_name("files")
PLUGINS = Path(__file__).with_name("plugins.py")
POLICY_OPTIONS = {
    name.lower(): f"--policy={name.lower()}={PLUGINS}:{name}"
    for name in ("Forward", "Counter", "Mirror", "RaisesOnWhite", "Falls")
}
HELLO = Hello(
    policy="mirror",
    name="golden",
    camera=Camera(8, 6, 4.0, 4.5, 3.5, 2.5, "fisheye", (0.25, 0.5), 0.125),
    vehicle=Vehicle(40.0, (9.0, 8.0, 7.0), 0.5, 2.0, 2.5, 0.25, 0.75, 0.125),
    course=Course(
        (Gate((6.0, 1.0, 2.0), 0.5, 1.5, 0.25),),
        3,
        Pose((1.0, 2.0, 3.0), 0.25),
        (7.0, 8.0, 9.0),
        0.5,
        4.0,
        (Pole((3.0, 4.0, 5.0), 0.125),),
    ),
    fps=30.0,
    odometry=True,
    imu=True,
    lockstep=True,
    budget_s=0.5,
)
FRAME = Frame(
    np.arange(8, 8 + 6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3),
    captured_s=1.5,
    odometry=Odometry((1.0, 2.0, 3.0), (4.0, 5.0, 6.0), (0.0, 0.6, 0.0, 0.8), (7.0, 8.0, 9.0)),
    imu=(ImuSample(1.25, (1.0, 2.0, 3.0), (4.0, 5.0, 6.0)),),
    next_gate=1,
    overridden=True,
)


def run_command(*arguments, exit_codes=(0,)):
    """Run `holeshot` in this process and return its standard output."""
    output = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["holeshot", *map(str, arguments)]),
        contextlib.redirect_stdout(output),
    ):
        try:
            main()
        except SystemExit as system_exit:
            assert int(system_exit.code or 0) in exit_codes, output.getvalue()
    return output.getvalue()


def run_json_command(*arguments, exit_codes=(0,)):
    output = run_command(*arguments, "--json", exit_codes=exit_codes)
    return [json.loads(line) for line in output.splitlines()]


@contextlib.contextmanager
def serve(directory, *options):
    """Run `holeshot serve` with the golden policies in `directory`; yield its `--json` line."""
    command = [sys.executable, "-m", "holeshot.cli.main", "serve", "--port=0", "--http-port=0"]
    command += ["--json", "--policy=hover", *POLICY_OPTIONS.values(), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=directory) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.terminate()


def run_models(directory):
    """Return each golden model's outputs: the best detection's corners, or the first sticks."""
    outputs = {}
    for name in "corners", "pencilnet":
        options = ["--detector", FILES / f"{name}.onnx"]
        images = run_json_command("detect", FILES / "gate-set" / "images", *options)
        gates = [gate for image in images for gate in image["gates"]]
        outputs[name] = max(gates, key=lambda gate: gate["confidence"])["corners"]
    models = {"sticks": "golden-sticks", "sticks-paper": "golden-paper"}
    options = [f"--policy={policy}={FILES / name}.onnx" for name, policy in models.items()]
    with serve(directory, *options) as urls:
        for name, policy in models.items():
            options = ["--bridge", urls["url"], "--policy", policy, "--lockstep"]
            replies = run_json_command("camera", FILES / "stick-set" / "01-000000", *options)
            assert replies[0]["status"] == "ok"
            outputs[name] = replies[0]["values"]
    return outputs


@contextlib.contextmanager
def connect(url):
    """Yield a binary stream to the bridge at `url`."""
    address = urlsplit(url)
    with (
        socket.create_connection((address.hostname, address.port), timeout=60) as connection,
        connection.makefile("rwb") as stream,
    ):
        yield stream


def read_message(stream):
    """Return the bytes of the next message, or b"" at the end of the stream."""
    prefix = stream.read(8)
    return prefix and prefix + stream.read(sum(struct.unpack("<II", prefix)))


def split_message(message):
    """Return a message's header and payload."""
    payload_start = 8 + struct.unpack_from("<I", message)[0]
    return msgpack.unpackb(message[8:payload_start]), message[payload_start:]


def flatten(value, path=""):
    """Return {path: leaf} for nested maps and lists, with paths such as `.flights[0].name`."""
    if isinstance(value, dict) and value:
        children = [(f"{path}.{key}", child) for key, child in value.items()]
    elif isinstance(value, list) and value:
        children = [(f"{path}[{index}]", child) for index, child in enumerate(value)]
    else:
        return {path: value}
    return {key: leaf for at, child in children for key, leaf in flatten(child, at).items()}


def list_keys(value, path=""):
    """Return the set of nested map keys, with list indices left out: `flights.name`."""
    if isinstance(value, list):
        return {key for item in value for key in list_keys(item, path)}
    if not isinstance(value, dict):
        return set()
    nested = [list_keys(child, f"{path}{key}.") for key, child in value.items()]
    return {f"{path}{key}" for key in value}.union(*nested)
