"""Behaviour specific to AirSim, UnrealCV and the AI Grand Prix, including invalid input."""

import contextlib
import math
import random
import struct
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from holeshot.connectors import unrealcv
from holeshot.connectors.aigp import drone as aigp
from holeshot.connectors.aigp.config import AigpConfig
from holeshot.connectors.aigp.reassembly import TrackReassembler, VideoReassembler
from holeshot.connectors.aigp.signs import SignCorrection
from holeshot.connectors.airsim import session as airsim_session
from holeshot.connectors.airsim.drone import RealTimeDrone, SteppedDrone
from holeshot.connectors.airsim.session import AirSimConfig
from holeshot.connectors.common.ports import open_port
from holeshot.protocol import Camera, Control, InputError, LinkError, Reply
from holeshot.protocol.rotations import euler_to_quaternion, quaternion_to_euler, rotate_vector
from tests.support.fakes.aigp import split_track, split_video
from tests.support.fakes.airsim import CAMERA_AHEAD_M, FakeAirSim
from tests.support.fakes.autopilot import FakeMavlinkAutopilot
from tests.support.fakes.fake_ports import FakeUdpPort
from tests.support.fakes.servers import ThreadedTcpServer, reserve_closed_port
from tests.support.fakes.unrealcv import FakeUnrealCv
from tests.support.fakes.world import (
    SPRINT,
    FakeWorld,
    is_test_pattern,
    run_in_thread,
)
from tests.support.harnesses import (
    FAILSAFE,
    FORWARD,
    FPS,
    AigpHarness,
    AirSimHarness,
    UnrealCvHarness,
)
from tests.support.waiting import wait_until


def check_course(harness, ahead_m=0.0):
    """Assert that each gate has its true pose relative to the drone, and is above the ground."""
    course = harness.hello().course
    position_m = harness.capture().odometry.position_m
    camera_m = harness.quad.position_m + harness.world.rotation.apply([ahead_m, 0, 0])
    for reported, expected in zip(course.gates, harness.world.track.gates, strict=True):
        assert np.subtract(reported.position_m, position_m) == pytest.approx(
            expected.position_m - camera_m, abs=1e-3
        )
        assert (reported.yaw_rad, reported.size_m) == pytest.approx(
            (expected.yaw_rad, expected.size_m), abs=1e-4
        )
        assert reported.position_m[2] - reported.size_m / 2 - reported.frame_m > -1e-6


@pytest.mark.parametrize(
    ("dialect", "name"),
    [
        ("airsim", "AirSim"),
        ("colosseum", "Colosseum"),
        ("cosys", "Cosys-AirSim"),
        ("racing", "AirSim Drone Racing Lab"),
    ],
)
def test_airsim_fork_is_detected_and_gates_are_sorted(dialect, name):
    with AirSimHarness(dialect, SPRINT) as harness:
        assert harness.hello().name == name and harness.fake.flying and harness.fake.paused
        check_course(harness, CAMERA_AHEAD_M)
    assert not harness.fake.paused


@pytest.mark.parametrize(("dialect", "bgr"), [("racing", False), ("cosys", True)])
def test_airsim_channel_order_is_detected(dialect, bgr):
    with AirSimHarness(dialect, bgr=bgr) as harness:
        assert is_test_pattern(harness.capture().image)


def test_airsim_empty_images_and_nan_poses_are_skipped():
    with AirSimHarness("airsim") as harness:
        harness.fake.empty_images = 2
        assert [harness.capture() is None for _ in range(3)] == [True, True, False]
        harness.fake.nan_poses = 2
        assert harness.capture() is None and math.isfinite(
            sum(harness.capture().odometry.position_m)
        )
    assert harness.skipped == {"empty images": 2, "NaN poses": 2}


def test_airsim_shutdown_raises_link_error():
    with (
        FakeAirSim(FakeWorld()) as fake,
        run_in_thread(fake),
        contextlib.closing(RealTimeDrone(AirSimConfig(fake.address), Counter())) as drone,
    ):
        assert is_test_pattern(wait_until(drone.capture).image)
        for failsafe in (FAILSAFE, None):  # with no reply at all, the control expires
            wait_until(lambda: drone.apply(Reply(1, FORWARD, "ok")) or fake.world.speed_mps > 2)
            if failsafe:
                drone.apply(failsafe)
            wait_until(lambda: fake.world.speed_mps < 0.5)
        fake.close()
        with pytest.raises(LinkError, match="did the simulator stop"):
            wait_until(lambda: drone.capture() and False)


@pytest.mark.parametrize("dialect", ["airsim", "colosseum"])
def test_airsim_fov_comes_from_projection_matrix(dialect):
    camera = Camera.from_fov(160, 90, 110, tilt_rad=0.2)
    with AirSimHarness(dialect, camera=camera) as harness:
        assert harness.hello().camera.fx == pytest.approx(camera.fx)


def test_airsim_reconnects_after_level_change_and_reports_refused_level(monkeypatch):
    monkeypatch.setattr(airsim_session, "_LEVEL_UNLOAD_S", 0.0)
    with FakeAirSim(FakeWorld()) as fake:
        fake.loading_s = 0.3
        SteppedDrone(AirSimConfig(fake.address, level="Blocks"), Counter()).close()
        assert fake.level == "Blocks" and fake.flying
        with pytest.raises(InputError, match="did not load the level 'Blokcs'"):
            SteppedDrone(AirSimConfig(fake.address, level="Blokcs"), Counter())


@pytest.mark.parametrize("dialect", ["colosseum", "cosys"])
def test_airsim_depth_reaches_frame_and_must_match_image_size(dialect):
    with AirSimHarness(dialect, depth=True) as harness:
        frame = harness.capture()
        assert frame.depth_m.shape == frame.image.shape[:2] and frame.depth_m[7, 3] == 7
        harness.fake.depth_shape = (144, 256)
        with pytest.raises(InputError, match="320x180 images but 256x144 depth"):
            SteppedDrone(AirSimConfig(harness.fake.address, depth=True), Counter())


@pytest.mark.parametrize(
    "create_harness",
    [lambda: AirSimHarness("colosseum"), lambda: UnrealCvHarness(free=True), AigpHarness],
    ids=["airsim", "unrealcv", "aigp"],
)
def test_attitude_and_velocity_controls_have_correct_axes(create_harness):
    with create_harness() as harness:
        hello = harness.start_flight().hello()
        assert {"attitude", "velocity"} <= set(hello.controls)
        harness.fly(Control.attitude(10.5 / hello.vehicle.max_thrust_mps2, 0.2, -0.3, 1.0), 1.2)
        state = harness.quad.get_true_state()
        assert quaternion_to_euler(state.world_from_body) == pytest.approx((0.2, -0.3, 1), abs=0.05)
        assert abs(state.velocity_mps[2]) < 1
        harness.fly(Control.velocity(2.0, -1.0, 0.5, 0.2), 2)
        state = harness.quad.get_true_state()
        heading = euler_to_quaternion(0, 0, -quaternion_to_euler(state.world_from_body)[2])
        assert rotate_vector(heading, state.velocity_mps) == pytest.approx((2, -1, 0.5), abs=0.3)
        assert state.rates_radps[2] == pytest.approx(0.2, abs=0.05)
        if isinstance(harness, AirSimHarness):
            assert harness.fake.move_methods == {"moveByRollPitchYawThrottle", "moveByVelocity"}


def test_airsim_takeoff_waits_until_vehicle_is_still():
    with FakeAirSim(FakeWorld()) as fake:
        fake.rejected_takeoff_count = 2
        SteppedDrone(AirSimConfig(fake.address), Counter()).close()
        assert fake.flying


def test_airsim_lockstep_waits_for_steps_of_old_builds():
    with AirSimHarness("old") as harness:
        harness.fly(FORWARD, 0.2)
        assert harness.capture().captured_s == pytest.approx(0.2)


def test_airsim_moves_never_overtake_a_pending_cancellation():
    with (
        FakeAirSim(FakeWorld()) as fake,
        run_in_thread(fake),
        contextlib.closing(RealTimeDrone(AirSimConfig(fake.address), Counter())) as drone,
    ):
        fake.cancel_delay_s = 0.02
        wait_until(lambda: drone.apply(Reply(1, FORWARD, "ok")) or fake.world.speed_mps > 1)
        assert fake.lost_cancel_count == 0


class NngServer(ThreadedTcpServer):
    def serve(self, connection):
        connection.sendall(b"\0SP\0\0\x31\0\0")  # the handshake of a reply socket
        connection.recv(4096)


def test_project_airsim_is_recognised():
    with NngServer() as server, pytest.raises(LinkError, match=r"Project AirSim.*not supported"):
        SteppedDrone(AirSimConfig(server.address), Counter())


class WrongProtocolServer(ThreadedTcpServer):
    def serve(self, connection):
        connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")


def test_connection_errors_name_address_and_cause():
    def connect_airsim(address, **config):
        SteppedDrone(AirSimConfig(address, **config), Counter())

    with reserve_closed_port() as address:
        with pytest.raises(LinkError, match=f"no AirSim at {address}.*press Play"):
            connect_airsim(address)
        with pytest.raises(LinkError, match=f"no UnrealCV at {address}.*start the game"):
            unrealcv.UnrealCvConnection(address)
    with WrongProtocolServer() as server:
        with pytest.raises(LinkError, match=f"{server.address} does not answer as AirSim"):
            connect_airsim(server.address)
        with pytest.raises(LinkError, match=f"{server.address} sent no UnrealCV banner"):
            unrealcv.UnrealCvConnection(server.address)
    with FakeAirSim(FakeWorld()) as fake:
        with pytest.raises(InputError, match="--tier is for the racing builds"):
            connect_airsim(fake.address, tier=1)
        fake.multirotor = False
        with pytest.raises(InputError, match="SimMode"):
            connect_airsim(fake.address)
        fake.version = 9
        with pytest.raises(InputError, match=f"{fake.address} needs a client of version 9"):
            connect_airsim(fake.address)
    with pytest.raises(InputError, match="write HOST:PORT"):
        open_port("udpin:14550", 0, Counter())


def test_unrealcv_camera_follows_drone():
    with UnrealCvHarness() as harness:
        harness.fly(Control.rates(0.4, 1.5, -1.0, 2.0), 0.4)
        harness.fake.empty_images = 1
        assert (
            harness.capture() is None
            and harness.capture()
            and harness.skipped == {"empty images": 1}
        )
        harness.world.quad.state[:] = harness.quad.state
        tilt_rad = harness.hello().camera.tilt_rad
        ahead = harness.world.rotation.apply(
            [[math.cos(tilt_rad), 0, math.sin(tilt_rad)], [0, 1, 0]]
        )
        assert harness.fake.rotation.apply([[1, 0, 0], [0, 1, 0]]) == pytest.approx(ahead, abs=1e-4)
        assert harness.fake.position_m == pytest.approx(harness.quad.position_m, abs=1e-4)
        link = harness.enter_context(
            contextlib.closing(unrealcv.UnrealCvConnection(harness.fake.address))
        )
        with pytest.raises(InputError, match="check --camera-id"):
            unrealcv.UnrealCvEnvironment(link, unrealcv.CameraMount(camera_id=3), Counter())


def test_unrealcv_spawned_camera_has_player_lens_and_is_destroyed():
    with UnrealCvHarness() as harness:
        fake = harness.fake
        assert fake.values is fake.cameras["FusionCameraActor_0"]
        assert fake.values["size"] == fake.cameras["PawnSensor"]["size"]
    with (
        FakeUnrealCv(FakeWorld()) as fake,
        contextlib.closing(unrealcv.UnrealCvConnection(fake.address)) as connection,
    ):
        unrealcv.UnrealCvEnvironment(connection, unrealcv.CameraMount(), Counter()).close()
        assert list(fake.cameras) == ["PawnSensor", "SceneCamera"]


def test_unrealcv_0_3_error_names_required_version():
    with (
        FakeUnrealCv(FakeWorld(), version="0.3.10") as fake,
        contextlib.closing(unrealcv.UnrealCvConnection(fake.address)) as connection,
        pytest.raises(InputError, match=r"version 0\.3\.10.*1\.0\.1 or later"),
    ):
        unrealcv.UnrealCvEnvironment(connection, unrealcv.CameraMount(), Counter())


def fly_sine_sweep(harness, duration_s):
    for index in range(round(duration_s * FPS)):
        phase = 9 * index / FPS
        rates = 1.5 * math.cos(phase), -0.5 - 1.5 * math.cos(1.3 * phase), 1.5 * math.sin(phase)
        harness.fly(Control.rates(0.16, *rates), 1 / FPS)
        if harness.done:
            return


@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, -1, -1), (1, 1, -1)])
def test_aigp_signs_are_checked_against_camera(signs):
    with AigpHarness(SPRINT, False) as harness:
        harness.fake.signs[:] = signs
        fly_sine_sweep(harness.start_flight(), 0.8)
        correction = harness.connector.sign_correction
    assert correction == (None if min(signs) > 0 else SignCorrection(signs, signs))


def test_aigp_reset_discards_previous_pose_and_clock():
    with AigpHarness(SPRINT) as harness:
        start = harness.hello().course.start
        harness.start_flight().fly(FORWARD, 1.2)
        harness.connector.close()
        config = AigpConfig(reset=True, track_wait_s=30)
        with run_in_thread(harness.fake, speed_factor=2):
            harness.connector = aigp.AigpDrone(
                *harness.ports, config, Counter(), harness.get_time_s
            )
        harness.callback(harness.connector.close)
        assert harness.hello().course.start.position_m == pytest.approx(start.position_m, abs=1e-3)
        harness.start_flight().fly(FORWARD, 0.2)
        frame = harness.capture()
        assert frame.captured_s - frame.imu[-1].time_s < 0.02


def test_aigp_arms_waits_for_start_and_limits_command_rate():
    with AigpHarness(SPRINT) as harness:
        harness.fake.start(0.5)
        harness.fly(FORWARD, 0.4)
        assert harness.fake.armed and harness.capture() is None and not harness.fake.setpoints
        harness.fly(None, 0.2)
        check_course(harness)
        harness.fly(Control.sticks(), 1)
        assert 50 < len(harness.fake.setpoints) < 100


def test_aigp_without_odometry_levels_by_imu():
    with AigpHarness(round_two=True) as harness:
        hello = harness.hello()
        assert (hello.odometry, hello.imu, hello.course) == (False, True, None)
        harness.fly(None, 1)
        harness.start_flight().fly(Control.sticks(roll=0.5, pitch=0.5, yaw=0.2), 1)
        up = harness.world.rotation.inv().apply([0, 0, 1])
        assert up[:2] == pytest.approx([-0.28, 0.28], abs=0.07)
        assert harness.capture().imu[-1].gyro_radps[2] == pytest.approx(-0.55, abs=0.1)
        harness.fly(FAILSAFE, 0.7)
        assert harness.world.tilt_rad < 0.08


def test_aigp_never_arms_real_vehicle():
    with contextlib.ExitStack() as stack:
        ports = [open_port("udpin:127.0.0.1:0", 0, Counter()) for _ in range(2)]
        wire = FakeUdpPort(int(ports[0].name.rpartition(":")[2]))
        for part in (*ports, wire):
            stack.callback(part.close)
        real = FakeMavlinkAutopilot(FakeWorld(), wire, "px4")
        real.step(0)
        with run_in_thread(real, speed_factor=0), pytest.raises(LinkError, match="connect mavlink"):
            aigp.AigpDrone(*ports, AigpConfig(wait_s=0.6, reset=True), Counter())
    assert not real.commands and not real.setpoints


def test_video_reassembly_handles_reordering_duplicates_and_loss():
    rng = random.Random(1)
    skipped = Counter()
    reassembler = VideoReassembler(skipped)
    frames = {n: rng.randbytes(3000 + n) for n in range(100, 200)}
    lost = set(rng.sample(range(100, 199), 20))
    joined = []
    for number, data in frames.items():
        chunks = split_video(number, data)[number in lost :]
        for chunk in rng.sample(chunks * 2, 2 * len(chunks)):
            joined.append(reassembler.add(chunk, number))
    assert [it for it in joined if it] == [(d, n) for n, d in frames.items() if n not in lost]
    assert skipped == {"frames with lost chunks": 20}
    assert reassembler.add(split_video(0, b"again")[0], 0) == (b"again", 0)  # after a restart


def test_video_reassembly_memory_is_bounded():
    rng = random.Random(2)
    skipped = Counter()
    reassembler = VideoReassembler(skipped)
    tracemalloc.start()
    for index in range(3000):
        frame = rng.choice([7, index])
        count = rng.choice([0, 3, 400, 65535])
        sizes = rng.choice([0, 4_000_000, 2**32 - 1]), 10_000
        header = struct.pack("<IHHIIQ", frame, index % 390, count, *sizes, 0)
        assert (
            reassembler.add((header + bytes(10_000))[: rng.choice([5, 900, 10_024, 10_024])], 0)
            is None
        )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6 and skipped["damaged video chunks"] > 1000


def test_track_reassembly_accepts_any_chunk_order():
    half = math.sqrt(0.5)
    records = [(n, -20.0 * n, 1, 5, half, 0, 0, half, 2.72, 2.72) for n in range(20)]
    skipped = Counter()
    chunks = list(enumerate(split_track(9, records)))
    reassembler = TrackReassembler(skipped)
    reassembler.announce(8, len(chunks))
    reassembler.add(0, split_track(8, records)[0])
    for index, chunk in reversed(chunks):
        reassembler.add(index, chunk)
    assert reassembler.gates is None
    reassembler.announce(9, len(chunks))
    last = reassembler.gates[-1]
    assert last.position_m == pytest.approx((-380, -1, -3.96)) and abs(last.yaw_rad) > 3.14
    assert (last.size_m, last.frame_m) == pytest.approx((1.5, 0.61))
    reassembler.announce(10, 1)
    reassembler.add(0, split_track(10, [(0, math.nan, *records[0][2:])])[0])
    assert len(reassembler.gates) == 20 and +skipped == {
        "tracks with lost chunks": 1,
        "damaged tracks": 1,
    }
