"""The built-in simulator and MuJoCo both render what the Hello's camera model predicts."""

import numpy as np
import pytest

from holeshot.protocol import Camera, Control, Gate, Pose, Reply
from holeshot.simulators.builtin.simulator import create_simulator
from holeshot.simulators.mujoco_simulator import MujocoSimulator
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import Track
from holeshot.simulators.vehicle_setup import VehicleSetup

GATES = (
    Gate((5, 2, 2), 0.0, 1.5, 0.3, "round"),
    Gate((5, -1, 2), 0.2, 1.5, 0.3, height_m=1.0, pitch_rad=0.3, roll_rad=0.5),
)
TRACK = Track("shapes", GATES, Pose((0, 0, 1.5)))
SETUP = VehicleSetup(camera=Camera(320, 240, 210, 190, 150, 130), tilt_rad=0.2)


@pytest.mark.parametrize("create", [create_simulator, MujocoSimulator])
def test_gate_pixels_and_depth_match_projection(create):
    simulator = create(TRACK, Rules(depth=True), SETUP)
    camera = simulator.hello().camera
    frame = simulator.capture()
    assert (frame.depth_m.shape, frame.depth_m.dtype) == ((240, 320), np.float32)
    for gate in GATES:
        for margin_m, is_frame in (0.15, True), (-0.1, False), (0.4, False):
            points_m = gate.get_outline_m(margin_m) - TRACK.start.position_m
            points_m = points_m @ camera.body_from_camera
            x, y = np.rint(camera.project(points_m)).astype(int).T
            assert ((abs(frame.depth_m[y, x] - points_m[:, 2]) < 0.08) == is_frame).all()
            if is_frame:
                assert (frame.image[y, x, 0].astype(int) - frame.image[y, x, 2] > 100).all()


def test_mujoco_and_builtin_quads_fly_alike():
    states = []
    for create in create_simulator, MujocoSimulator:
        simulator = create(TRACK, Rules(), SETUP)
        simulator.apply(Reply(0, Control.sticks(0.2, 0.3, 0.2, 0.3), "ok"))
        simulator.advance(0.6)
        state = simulator.quad.get_true_state()
        samples = simulator.capture().imu
        force_mps2 = np.mean([sample.accel_mps2[2] for sample in samples])
        states.append(
            [*state.position_m, *state.world_from_body, *state.rates_radps, force_mps2 / 9]
        )
    assert states[0] == pytest.approx(states[1], abs=0.03)
