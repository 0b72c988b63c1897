"""Each imperfection of `--conditions realistic` has its documented size, and stays undeclared."""

import math
from dataclasses import replace

import numpy as np
import pytest

from holeshot.protocol import Camera, Control, Gate, InputError, Odometry, Pose, Reply
from holeshot.protocol.rotations import quaternion_to_euler
from holeshot.simulators.builtin.airframes import RACER
from holeshot.simulators.builtin.quad import POSITION, RATES, VELOCITY, Quad
from holeshot.simulators.builtin.render import Paint, Renderer, Scene
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.conditions import CONDITIONS, Conditions, Perturbation
from holeshot.simulators.race import Rules
from holeshot.simulators.sensors import DriftingOdometry, Imu
from holeshot.simulators.tracks import Track

REALISTIC = CONDITIONS["realistic"]
TRACK = Track("far", (Gate((60, 0, 5), 0.0),), Pose((0, 0, 5)))
AT_REST = Odometry((0.0, 0.0, 0.0), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0))


class RecordingEnvironment:
    """Returns the state that it was asked to draw, in place of an image."""

    def __init__(self, track, camera, seed, light):
        self.camera = camera or Camera.from_fov(4, 4, 90)
        self.draw = lambda state: state


def create_simulator(conditions, seed=0):
    rules = Rules(seed=seed, conditions=conditions)
    camera = Camera.from_fov(320, 240, 90)
    return Simulator(TRACK, rules, camera=camera, environment_factory=RecordingEnvironment)


def test_hello_declares_only_nominal_values():
    simulator = create_simulator("realistic")
    assert simulator.hello() == create_simulator("ideal").hello()
    assert 0 < abs(simulator.race.track.gates[0].size_m - 1) <= 0.03


def test_camera_is_delayed_jittered_and_drops_frames():
    simulator = create_simulator("realistic")
    times_s, heights_m, frames = [], [], []
    simulator.apply(Reply(0, Control.sticks(throttle=0.5), "ok"))
    for _ in range(900):
        times_s.append(simulator.time_s)
        heights_m.append(simulator.quad.position_m[2])
        frames.append(simulator.capture())
        simulator.advance(1 / 60)
    delivered = [pair for pair in zip(times_s, frames, strict=True) if pair[1]][60:]
    delays_s = [t - np.interp(f.image.position_m[2], heights_m, times_s) for t, f in delivered]
    assert np.mean(delays_s) == pytest.approx(0.030, abs=0.001)
    assert np.std(delays_s) == pytest.approx(0.003, abs=0.0005)
    assert [t - f.captured_s for t, f in delivered] == pytest.approx([0.025] * len(delivered))
    assert frames.count(None) / 900 == pytest.approx(0.05, abs=0.02)
    assert sum(len(frame.imu) for frame in frames if frame) >= 4 * 897


def test_mount_and_focal_errors_reach_their_limits():
    samples = [Perturbation.sample(REALISTIC, seed) for seed in range(100)]
    angles_deg = np.degrees([quaternion_to_euler(sample.mount_error) for sample in samples])
    assert np.abs(angles_deg).max(axis=0) == pytest.approx([1.45] * 3, abs=0.05)
    camera = Camera.from_fov(320, 240, 90)
    ratios = [sample.apply_to_camera(camera).fx / camera.fx for sample in samples]
    assert (min(ratios), max(ratios)) == pytest.approx((0.98, 1.02), abs=0.002)
    simulator = create_simulator("realistic", seed=3)
    assert simulator.capture().image.world_from_body == pytest.approx(samples[3].mount_error)


@pytest.mark.parametrize(
    ("velocity_mps", "rates_radps"), [((0, 20, 0), (0, 0, 0)), ((0, 0, 0), (0, 0, 10))]
)
def test_rolling_shutter_shears_vertical_line(velocity_mps, rates_radps):
    camera = replace(Camera.from_fov(160, 120, 90), readout_s=0.01)
    scene = Scene(horizon=(0, 0, 0), zenith=(0, 0, 0))
    scene.panel((2, -0.05, -9), (0, 0.1, 0), (0, 0, 18), Paint(glows=True))
    image = Renderer(camera, 0.0).render(scene, (0, 0, 0), np.eye(3), velocity_mps, rates_radps)
    columns = image[..., 0] @ np.arange(160.0) / image[..., 0].sum(axis=1)
    expected = camera.cx + camera.fx * 10 * (np.arange(120) - 59.5) * 0.01 / 120
    assert columns == pytest.approx(expected, abs=0.4)


def test_rate_loop_has_more_delay_and_overshoot():
    conditions = Conditions(command_delay_s=0.015, rate_overshoot=0.2)
    quad = Quad(RACER, Pose((0, 0, 50)), Perturbation(conditions))
    imu_integrals = np.zeros(6)
    rates_radps = []
    for _ in range(240):
        quad.fly(Control.rates(0.3, 2.0), 1 / 240, imu_integrals)
        rates_radps.append(quad.state[RATES][0])
    assert max(rates_radps) / 2.0 == pytest.approx(1.2, abs=0.02)
    assert 1 - imu_integrals[0] / 2.0 == pytest.approx(RACER.vehicle.response_s + 0.015, abs=0.004)


def test_thrust_is_scaled_and_sags():
    perturbation = Perturbation(Conditions(thrust_sag_per_s=0.1 / 60), thrust_scale=0.9)
    quad = Quad(
        replace(RACER, rotor_drag_per_s=0, body_drag_per_m=0), Pose((0, 0, 0)), perturbation
    )
    for _ in range(60):
        imu_integrals = np.zeros(6)
        quad.fly(Control.rates(0.5), 1.0, imu_integrals)
    assert imu_integrals[5] == pytest.approx(0.5 * 3.3 * 9.81 * 0.9 * 0.9, rel=0.005)


def test_gusts_accelerate_hovering_quad():
    quad = Quad(RACER, Pose((0, 0, 50)), Perturbation(Conditions(gust_mps=2.0)))
    winds_mps = []
    for _ in range(500):
        quad.fly(Control.rates(1 / 3.3), 0.5, np.zeros(6))
        quad.state[POSITION] = quad.state[VELOCITY] = 0
        imu_integrals = np.zeros(6)
        quad.fly(Control.rates(1 / 3.3), 0.001, imu_integrals)
        winds_mps.append(imu_integrals[3] / 0.001 / RACER.rotor_drag_per_s)
    assert np.abs(winds_mps).max() == pytest.approx(2.0, abs=0.2)


def test_imu_vibrates_with_thrust_and_clips():
    imu = Imu(0, Perturbation(REALISTIC))
    for index in range(2000):
        imu.add_sample(index, np.array([0, 0, 0, 0, 0, 200.0]), thrust=1.0)
    samples = imu.read()
    assert np.std([sample.accel_mps2[0] for sample in samples]) == pytest.approx(5, rel=0.1)
    assert np.std([sample.gyro_radps[0] for sample in samples]) == pytest.approx(0.1, rel=0.1)
    assert {sample.accel_mps2[2] for sample in samples} == {16 * 9.81}


def test_odometry_wanders_within_limits():
    odometry = DriftingOdometry(AT_REST, 1.0, 0, Perturbation(REALISTIC))
    errors = []
    for time_s in range(0, 1000, 5):
        reading = odometry.read(AT_REST, time_s)
        yaw_rad = quaternion_to_euler(reading.world_from_body)[2] - odometry.yaw_error_rad
        errors.append((reading.position_m[0], reading.velocity_mps[1], math.degrees(yaw_rad)))
    assert np.abs(errors).max(axis=0) == pytest.approx([0.5, 0.3, 8], rel=0.2)


def test_vehicle_without_thrust_margin_is_refused():
    airframe = replace(RACER, thrust_to_weight=1.15)
    with pytest.raises(InputError, match=r"thrust_to_weight = 1\.15 cannot hover"):
        Simulator(TRACK, Rules(conditions="realistic"), airframe=airframe)
