import cmath
from dataclasses import replace

import cv2
import msgpack
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from holeshot.clients import fly
from holeshot.policies.registry import Registry
from holeshot.policies.sticks.dead_reckoning import BODY_DRAG_PER_M, DeadReckoning
from holeshot.policies.sticks.policy import TRAINING_VEHICLE, InputPreprocessor, SticksPolicy
from holeshot.policies.sticks.preprocessing import DEFAULT_CAMERA, LevelViewResampler
from holeshot.protocol import Camera, Control, Frame, Hello, Reply
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.builtin.stadium.quad import CAMERA, QUAD
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import load_track
from holeshot.training.sticks.evaluation import EpisodeConfig, EpisodeSpec, run_episode
from holeshot.training.sticks.pilots import PILOTS, ScriptedPilot, get_heading_rad


def step_simulator(simulator, control, status="ok"):
    simulator.apply(Reply(0, control, status))
    simulator.advance(1 / 60)


def start_policy(simulator):
    policy = SticksPolicy()
    policy.start(simulator.hello())
    return policy


def get_body_velocity(simulator):
    true_state = simulator.quad.get_true_state()
    return complex(*true_state.velocity_mps[:2]) * cmath.exp(-1j * get_heading_rad(true_state))


def test_policy_finishes_test_track_through_bridge_above_100_kmph(bridge):
    simulator = Simulator(load_track("stadium-8"), Rules(laps=1, odometry=False))
    fly(simulator, bridge.url, policy="sticks", lockstep=True)
    assert simulator.race.timing.finished, simulator.race.reason
    assert simulator.race.top_speed_mps > 100 / 3.6


def test_paper_policy_passes_two_gates_of_unseen_track_without_state():
    track = load_track("stadium-9")
    simulator = Simulator(track, Rules(odometry=False))
    policy = Registry().get_spec("sticks-paper").load()()
    policy.start(simulator.hello())
    first_frame = simulator.capture()
    first_control = policy.act(first_frame)
    while not simulator.done and simulator.race.timing.gates_passed < 2:
        step_simulator(simulator, policy.act(simulator.capture()))
    assert simulator.race.timing.gates_passed == 2, simulator.race.reason
    assert policy.act(first_frame) == first_control
    assert policy.simulation_only


def test_policy_recovers_with_delay_on_unseen_ground():
    config = EpisodeConfig(delay_frames=2, ground="paving", off_line=True)
    assert run_episode(EpisodeSpec("sticks", "drawn-1", 1, config))["finished"]


@pytest.mark.parametrize("delay_frames", [0, 3])
def test_policy_estimates_control_delay(delay_frames):
    simulator = Simulator(load_track("stadium-2"))
    policy = start_policy(simulator)
    pending_controls = [Control.sticks()] * delay_frames
    for _ in range(240):
        pending_controls.append(policy.act(simulator.capture()))
        step_simulator(simulator, pending_controls.pop(0))
    delay_s = policy.preprocessor.delay_estimator.delay_s
    assert delay_s == pytest.approx(delay_frames / 60, abs=0.012)


def test_policy_takes_over_at_speed_and_transfers_state():
    track = load_track("stadium-6")
    simulator = Simulator(track)
    expert = ScriptedPilot(track, PILOTS["expert"])
    while simulator.time_s < 4.5:
        step_simulator(simulator, expert.fly(simulator.quad.get_true_state(), 1 / 60))
    policy = start_policy(simulator)
    target_gate = simulator.race.timing.next_gate + 2
    for _ in range(8):
        step_simulator(simulator, policy.act(simulator.capture()))
    assert abs(get_body_velocity(simulator)) > 15
    assert abs(policy.preprocessor.velocity_mps - get_body_velocity(simulator)) < 0.3 * abs(
        get_body_velocity(simulator)
    )
    successor = start_policy(simulator)
    successor.import_state(msgpack.unpackb(msgpack.packb(policy.export_state())))
    frame = simulator.capture()
    assert successor.act(frame) == policy.act(frame)
    while not simulator.done and simulator.race.timing.next_gate < target_gate:
        step_simulator(simulator, successor.act(simulator.capture()))
    assert simulator.race.reason is None


@pytest.mark.parametrize("cause", ["reconnect", "swap"])
def test_airborne_start_estimates_velocity_before_first_gate(cause):
    track = load_track("stadium-6")
    simulator = Simulator(track)
    expert = ScriptedPilot(track, PILOTS["expert"])
    while simulator.time_s < 4.5:
        step_simulator(simulator, expert.fly(simulator.quad.get_true_state(), 1 / 60))
    policy = SticksPolicy()
    policy.start(replace(simulator.hello(), airborne=cause == "reconnect"))
    if cause == "swap":
        policy.import_state(None)
    for _ in range(8):
        step_simulator(simulator, policy.act(replace(simulator.capture(), next_gate=0)))
    expected_mps = get_body_velocity(simulator)
    assert abs(policy.preprocessor.velocity_mps - expected_mps) < 0.3 * abs(expected_mps)


def test_overridden_frames_accumulate_no_velocity():
    simulator = Simulator(load_track("stadium-2"))
    policy = start_policy(simulator)
    image = simulator.capture().image
    frames = (Frame(image, count / 60, overridden=True) for count in range(30))
    assert len({policy.act(frame) for frame in frames}) == 1


def test_policy_ignores_odometry_imu_and_course():
    simulator = Simulator(load_track("stadium-2"))
    with_sensors = start_policy(simulator)
    image_only = SticksPolicy()
    image_only.start(Hello(vehicle=simulator.vehicle))
    for _ in range(20):
        frame = simulator.capture()
        control = with_sensors.act(frame)
        assert image_only.act(Frame(frame.image, frame.captured_s)) == control
        step_simulator(simulator, control)


def test_frame_size_barely_changes_sticks():
    simulator = Simulator(load_track("stadium-2"))
    image = simulator.capture().image
    expected = start_policy(simulator).act(Frame(image)).values
    for size in (1280, 720), (640, 480), (201, 113):
        actual = start_policy(simulator).act(Frame(cv2.resize(image, size))).values
        assert actual == pytest.approx(expected, abs=0.15)
    for size in (1, 1), (3, 4000), (4000, 3):
        policy = start_policy(simulator)
        for count in range(9):
            frame = Frame(cv2.resize(image, size), count / 60, next_gate=1)
            assert policy.act(frame).kind == "sticks"


@pytest.mark.parametrize("level", [0, 128, 255, None])
def test_policy_hovers_with_notice_without_lane(level):
    noise = np.random.default_rng(0).integers(0, 256, (180, 320, 3), np.uint8)
    policy = SticksPolicy()
    policy.start(Hello(vehicle=QUAD.vehicle))
    for count in range(120):
        policy.act(Frame(noise if level is None else np.full_like(noise, level), count / 60))
    assert policy.notice == "no lane of cones is in view"
    assert abs(policy.preprocessor.velocity_mps) < 1


def test_view_is_invariant_to_lens_and_attitude():
    track = load_track("stadium-1")
    views = []
    for camera, angles in (CAMERA, (0, 0)), (Camera.from_fov(640, 480, 130), (0.4, 0.2)):
        simulator = Simulator(track, camera=camera)
        level_from_body = Rotation.from_euler("xy", angles)
        attitude = Rotation.from_euler("z", track.start.yaw_rad) * level_from_body
        simulator.quad.state[6:10] = attitude.as_quat()
        resampler = LevelViewResampler(camera, camera.width, camera.height)
        views.append(
            resampler.resample(simulator.capture().image, level_from_body.as_matrix())[:, 12:-12]
        )
    assert np.corrcoef(views[0].ravel(), views[1].ravel())[0, 1] > 0.93


@pytest.mark.parametrize("width", [200, 853, 1920])
def test_view_is_invariant_to_size_and_black_outside_frame(width):
    def resample_view(width):
        x, y = np.meshgrid(np.linspace(0, 1, width), np.linspace(0, 1, width * 9 // 16))
        image = (60 + 100 * np.dstack([x, y, x * y])).astype(np.uint8)[..., ::-1]
        image.flags.writeable = False
        camera = Camera.from_fov(320, 180, 100)
        return (
            LevelViewResampler(camera, *image.shape[1::-1]).resample(image, np.eye(3)).astype(int)
        )

    assert np.median(np.abs(resample_view(width) - resample_view(320))[:, 20:-20]) <= 2
    assert resample_view(width)[15, 48].all() and not resample_view(width)[:, :4].any()


def test_dead_reckoning_tracks_simulated_velocity():
    track = load_track("stadium-2")
    simulator = Simulator(track)
    expert = ScriptedPilot(track, PILOTS["expert"])
    dead_reckoning = DeadReckoning(simulator.vehicle)
    errors = []
    for _ in range(600):
        step_simulator(simulator, control := expert.fly(simulator.quad.get_true_state(), 1 / 60))
        dead_reckoning.advance(control.values, 1 / 60, delay_s=0.0)
        errors.append(
            abs(dead_reckoning.velocity_mps / dead_reckoning.heading - get_body_velocity(simulator))
        )
    assert np.mean(errors) < 0.7


@pytest.mark.parametrize("odometry", [True, False])
def test_frame_gap_is_propagated_as_failsafe(odometry):
    simulator = Simulator(load_track("stadium-1"), Rules(odometry=odometry))
    preprocessor = InputPreprocessor(simulator.hello())
    forward = Control.sticks(pitch=0.9)
    frame = simulator.capture()
    for count in range(130):
        if count < 90:
            preprocessor.preprocess_frame(replace(frame, captured_s=simulator.time_s))
            preprocessor.sticks = forward.values
        step_simulator(simulator, forward, "ok" if count < 93 else "failsafe")
    preprocessor.preprocess_frame(replace(frame, captured_s=simulator.time_s))
    assert abs(preprocessor.velocity_mps - get_body_velocity(simulator)) < 2  # it was at 19 m/s


def test_policy_constants_match_stadium():
    assert (CAMERA, QUAD.body_drag_per_m) == (DEFAULT_CAMERA, BODY_DRAG_PER_M)
    for name in "stick_tilt_rad", "stick_climb_mps", "stick_yaw_radps":
        assert getattr(TRAINING_VEHICLE, name) == getattr(QUAD, name)
