"""The Unreal plug-in's C++ core, built with CMake and flown against the real bridge."""

import contextlib
import ctypes
import json
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import msgpack
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients.watchdog import WAKE_S, Watchdog
from holeshot.protocol import Control, Hello, Odometry, Reply
from holeshot.protocol.framing import MessageParser, pack_header
from tests.support.fakes.servers import ThreadedTcpServer, encode_jpeg, reserve_closed_port
from tests.support.fakes.unrealcv import get_unreal_axes
from tests.support.fakes.world import CAMERA, SPRINT, FakeWorld
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(
    not (shutil.which("cmake") and shutil.which("c++")), reason="needs: apt install cmake g++"
)
OK = 0
LATE = 1
FAILSAFE = 2
STATUSES = ("ok", "late", "failsafe")
MIRROR = np.diag([1.0, -1.0, 1.0])
AT_REST = [0.0] * 10 + [1.0, 0.0, 0.0, 0.0]
GREY = np.full((36, 64, 3), 90, np.uint8)


class ControlSnapshot(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_double) for name in ("frame_id", "status", "is_rates")),
        ("values", ctypes.c_double * 4),
        ("next_gate", ctypes.c_double),
        ("policy", ctypes.c_char * 64),
        ("cause", ctypes.c_char * 400),
    )


def to_c_doubles(values):
    return (ctypes.c_double * len(values))(*values)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    build_directory = tmp_path_factory.mktemp("core")
    subprocess.run(["cmake", "-S", Path(__file__).parent, "-B", build_directory], check=True)
    subprocess.run(["cmake", "--build", build_directory, "--parallel", "2"], check=True)
    return build_directory


@pytest.fixture(scope="module")
def core(build):
    library = ctypes.CDLL(str(next(build.glob("libgame.*"))))
    library.open_flight.restype = ctypes.c_void_p
    return library


class Game(contextlib.AbstractContextManager):
    """A budget of 0 is lockstep."""

    def __init__(self, core, port, policy="", budget_s=0.0, gates=()):
        self._core = core
        lens = to_c_doubles([CAMERA.width, CAMERA.height, 100, 15])
        course = to_c_doubles([value for gate in gates for value in gate]), len(gates)
        opened = core.open_flight(port, policy.encode(), ctypes.c_double(budget_s), lens, *course)
        self._client = ctypes.c_void_p(opened)

    def __exit__(self, *_):
        self._core.close_flight(self._client)

    @property
    def flying(self):
        return self._core.is_flying(self._client)

    def send(self, rgb, state=AT_REST, padding=16, compress=False):
        """Send as a GPU read-back is laid out: BGRA, with padded rows."""
        height, width, _ = rgb.shape
        bgra = np.pad(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA), ((0, 0), (0, padding), (0, 0)))
        data = encode_jpeg(rgb) if compress else bgra.tobytes()
        sizes = width, height, bgra.strides[0], compress * len(data)
        return self._core.send_frame(self._client, data, *sizes, to_c_doubles(state))

    def get_control(self):
        self._core.get_control(self._client, ctypes.byref(snapshot := ControlSnapshot()))
        return snapshot

    def step(self, *frame, **options):
        frame_id = self.send(*frame, **options)
        while (snapshot := self.get_control()).frame_id < frame_id:
            time.sleep(0.0003)
        return snapshot

    def wait_for_status(self, status):
        return wait_until(lambda: (snapshot := self.step(GREY)).status == status and snapshot)


def get_port(bridge):
    return urlsplit(bridge.url).port


def get_unreal_state(world):
    """Its quaternion and spin are derived from FRotators, not by mirroring ours."""

    def to_unreal_rotation(rotation):
        yaw, pitch, roll = rotation.as_euler("ZYX", degrees=True)
        return Rotation.from_matrix(get_unreal_axes(-pitch, -yaw, roll))

    truth = world.quad.get_true_state()
    rotation = to_unreal_rotation(world.rotation)
    next_rotation = to_unreal_rotation(
        world.rotation * Rotation.from_rotvec(np.multiply(truth.rates_radps, 1e-3))
    )
    location_cm, velocity_cmps = (100 * MIRROR @ v for v in (truth.position_m, truth.velocity_mps))
    spin = (rotation.inv() * next_rotation).as_rotvec() / 1e-3
    return [world.time_s, *location_cm, *velocity_cmps, *rotation.as_quat(), *spin]


def test_core_finishes_race_in_unreal_axes(core, bridge):
    world = FakeWorld(SPRINT, test_pattern=False)
    gates = [
        [*(100 * MIRROR @ np.add(gate.position_m, 0.4)), -np.degrees(gate.yaw_rad), 150, 25]
        for gate in SPRINT.gates
    ]
    with Game(core, get_port(bridge), "corners", gates=gates) as game:
        wait_until(lambda: game.flying)
        while not world.race.is_over:
            snapshot = game.step(world.render_image(), get_unreal_state(world))
            assert (snapshot.status, snapshot.is_rates, snapshot.policy) == (OK, True, b"corners")
            thrust, *spin = snapshot.values
            rotation_matrix = (
                MIRROR @ Rotation.from_rotvec(np.multiply(spin, 1e-3)).as_matrix() @ MIRROR
            )
            world.apply_control(
                Control.rates(thrust, *Rotation.from_matrix(rotation_matrix).as_rotvec() / 1e-3)
            )
            world.advance(1 / 30)
    assert world.race.timing.finished and snapshot.next_gate >= 2


@pytest.fixture(scope="module")
def colour_bridge():
    probe = Path(__file__).parents[2] / "support/probe_policies.py"
    with launch_bridge(f"--policy=colour={probe}:PixelProbe") as running:
        yield running


@pytest.mark.parametrize("options", [{}, {"padding": 0}, {"compress": True}])
def test_colours_and_row_order_are_preserved(core, colour_bridge, options):
    image = np.zeros((1080, 1920, 3), np.uint8)  # more than a socket takes at once
    image[:540, :960] = (200, 100, 50)
    image[-8:] = 255
    with Game(core, get_port(colour_bridge)) as game:
        wait_until(lambda: game.flying)
        assert game.step(image, **options).values[:] == pytest.approx(
            [0.78, 0.39, 0.2, 1], abs=0.02
        )


@pytest.mark.parametrize("has_hold_timer", [False, True])
@pytest.mark.parametrize("controls", [("rates",), ("sticks", "rates")])
def test_watchdog_matches_python_watchdog(core, controls, has_hold_timer):
    rng = random.Random(0)
    hello = Hello(controls=controls, odometry=True)
    expected_watchdog = Watchdog(hello, 1 / 60, has_hold_timer=has_hold_timer)
    core.open_watchdog.restype = ctypes.c_void_p
    watchdog = ctypes.c_void_p(core.open_watchdog("sticks" in controls, has_hold_timer))
    snapshot = ControlSnapshot()
    statuses = set()

    def assert_same(has_reply, expected):
        assert bool(has_reply) == bool(expected)
        if expected:
            first, x, y, z = expected.control.values
            assert STATUSES[int(snapshot.status)] == expected.status
            assert snapshot.is_rates == (expected.control.kind == "rates")
            assert snapshot.values[:] == pytest.approx([first, -x, y, -z])
            statuses.add(expected.status)

    frame_id = 0
    for tick in range(6000):
        now_s = tick / 960
        time_s = ctypes.c_double(now_s)
        if tick % 16 == 0 and tick % 1000 < 850:
            frame_id += 1
            attitude = tuple(Rotation.random(random_state=tick).as_quat())
            expected_watchdog.add_frame(frame_id, now_s, Odometry((0, 0, 0), (0, 0, 0), attitude))
            due_s = ctypes.c_double(now_s + 1 / 60 - WAKE_S)
            core.open_frame(watchdog, frame_id, time_s, due_s, to_c_doubles(attitude))
        expected = expected_watchdog.expire_frame(now_s, "", "") or expected_watchdog.expire_hold(
            now_s, ""
        )
        assert_same(core.expire_frame_or_hold(watchdog, time_s, ctypes.byref(snapshot)), expected)
        if rng.random() < 0.05:
            status = rng.choice([OK, OK, OK, LATE, FAILSAFE])
            control = Control.rates(*(rng.random() for _ in range(4)))
            length = rng.choice([0, 0, 4]) if status == OK else 0
            chunk = tuple(Control.rates(index / 8, yaw=1) for index in range(1, length + 1))
            reply = Reply(frame_id, control, STATUSES[status], chunk=chunk)
            expected = expected_watchdog.accept_reply(reply, now_s)
            arguments = frame_id, status, to_c_doubles(control.values), time_s, length
            assert_same(core.accept_reply(watchdog, *arguments, ctypes.byref(snapshot)), expected)
    core.close_watchdog(watchdog)
    assert statuses == set(STATUSES)


def test_stalled_bridge_and_stopped_camera_fail_safe(core, colour_bridge):
    with Game(core, get_port(colour_bridge), budget_s=0.1) as game:
        game.wait_for_status(OK)
        colour_bridge.send_signal(signal.SIGSTOP)
        try:
            assert game.wait_for_status(FAILSAFE).values[:] == [0, 0, 0, 0]
            wait_until(lambda: b"no reply within 1 s" in game.step(GREY).cause)
        finally:
            colour_bridge.send_signal(signal.SIGCONT)
        assert game.wait_for_status(OK).policy == b"colour"
        wait_until(lambda: game.get_control().cause == b"no frame from the camera")
        assert game.get_control().status == FAILSAFE


@pytest.mark.parametrize("engine_version", [4, 5])
def test_component_flies_at_15_fps_and_fails_safe_when_hidden(build, colour_bridge, engine_version):
    command = [build / f"component_{engine_version}", str(get_port(colour_bridge)), "15"]
    result = json.loads(subprocess.check_output(command, timeout=120))
    assert result.pop("latency_ms") > 190  # three game frames
    assert result.pop("sticks") == pytest.approx([0.78, 0.39, 0.2], abs=0.01)
    assert result == {
        "is_owner_hidden": 1,
        "is_target_linear": 1,
        "is_lumen_enabled": engine_version == 5,
        "is_failsafe_when_hidden": 1,
    }


def test_errors_name_unknown_policy_and_missing_bridge(core, bridge, build):
    with Game(core, get_port(bridge), "nonesuch", 0.1) as game:
        wait_until(lambda: b"there is no policy 'nonesuch'" in game.get_control().cause)
    with reserve_closed_port() as address:
        result = subprocess.run([build / "core/round_trip", address[10:], "1"], capture_output=True)
    assert result.returncode == 1 and f"no bridge at {address}".encode() in result.stderr
    assert (
        float(subprocess.check_output([build / "core/round_trip", str(get_port(bridge)), "3"])) > 0
    )


class ScriptedBridge(ThreadedTcpServer):
    def __init__(self, make_reply):
        self._make_reply = make_reply
        super().__init__()

    def serve(self, connection):
        splitter = MessageParser()
        while count := connection.recv_into(splitter.get_write_buffer()):
            for header, _ in splitter.parse_messages(count):
                answers = {"ping": {"type": "pong"}, "hello": {"type": "welcome", "budget_s": 9}}
                response = answers.get(header["type"])
                connection.sendall(
                    pack_header(response) if response else self._make_reply(header["id"])
                )


def pack_ok_reply(frame_id, **extra_keys):
    control = {"values": [1, -1, 0.25, 0], "later": {}, "kind": "sticks"}
    return pack_header(
        {"type": "reply", "frame_id": frame_id, "status": "ok", "control": control} | extra_keys
    )


def test_unknown_keys_and_types_are_ignored(core):
    chunk = [{"kind": "rates", "values": [0, 0, 0, 0]}] * 2
    unknown_values = [
        None,
        True,
        -200,
        2**40,
        -(2**40),
        b"x" * 300,
        "y" * 70_000,
        msgpack.ExtType(1, b"1234"),
    ]

    def make_reply(frame_id):
        return pack_header({"type": "later", "odd": unknown_values}) + pack_ok_reply(
            frame_id, unknown_values={"a": [unknown_values] * 2}, cause=None, chunk=chunk
        )

    with ScriptedBridge(make_reply) as peer, Game(core, peer.port) as game:
        wait_until(lambda: game.flying)
        assert game.step(GREY).values[:] == [1, -1, 0.25, 0]


def test_corrupt_replies_fail_safe(core):
    rng = random.Random(0)
    valid_reply = pack_ok_reply(1)
    truncated = [
        size.to_bytes(8, "little") + valid_reply[8 : 8 + size]
        for size in range(0, len(valid_reply) - 8, 7)
    ]
    noise = [(40).to_bytes(8, "little") + rng.randbytes(40) for _ in range(10)]
    nan = pack_ok_reply(1, control={"kind": "rates", "values": [float("nan"), 0, 0, 0]})
    damaged = [*truncated, *noise, nan, pack_ok_reply(1, control=None), b"\xff" * 8]
    with ScriptedBridge(lambda _: damaged.pop()) as peer:
        while damaged:
            with Game(core, peer.port) as game:
                wait_until(lambda game=game: game.flying)
                snapshot = game.step(GREY)
            assert snapshot.status == FAILSAFE and b"not holeshot's" in snapshot.cause
