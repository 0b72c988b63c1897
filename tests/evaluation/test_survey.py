import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from holeshot.bridge.recording.reader import Step
from holeshot.cli.commands.race import app as race
from holeshot.cli.commands.track import app
from holeshot.evaluation.survey.survey import survey_track
from holeshot.policies.gates.detectors import Detection
from holeshot.policies.gates.detectors.detection import is_in_frame
from holeshot.protocol import Camera, Gate, Hello, ImuSample, InputError, Odometry
from holeshot.protocol.headers import FrameHeader
from holeshot.simulators.tracks import load_track

CAMERA = Camera.from_fov(320, 240, 140, "fisheye")
RADIUS_M = 6.0
GATE_ANGLES_RAD = 0.8 + np.arange(5) * math.tau / 5
GATES = [
    Gate((RADIUS_M * math.sin(angle), RADIUS_M * (1 - math.cos(angle)), 1.5), angle)
    for angle in GATE_ANGLES_RAD
]
GATES[2] = replace(GATES[2], roll_rad=0.5)


def get_state(time_s):
    """Return the position and yaw of a camera that accelerates from rest around the circle."""
    angle = 0.6 * (time_s - 1 + math.exp(-time_s)) * (1 - math.exp(-time_s))
    return np.array([RADIUS_M * math.sin(angle), RADIUS_M * (1 - math.cos(angle)), 1.5]), angle


class CarriedLap:
    """A recording of 1.3 laps with a drifting sensor, and the detector of its frames."""

    path = Path("hall.mcap")
    hello = Hello(camera=CAMERA)

    def __init__(self, sensor, hidden_gate=None):
        self._sensor = sensor
        self._gates = [gate for gate in GATES if gate is not hidden_gate]
        self._rng = np.random.default_rng(0)

    def steps(self, replies_only):
        for index, time_s in enumerate(np.arange(0, 15, 0.02)):
            (before, _), (position, yaw), (after, next_yaw) = (
                get_state(time_s + offset_s) for offset_s in (-0.02, 0, 0.02)
            )
            drift = Rotation.from_rotvec([0, 0, 0.002 * time_s])
            attitude = Rotation.from_rotvec([0, 0, yaw])
            force = attitude.inv().apply((before - 2 * position + after) / 0.02**2 + (0, 0, 9.81))
            readings = {
                "odometry": Odometry(
                    drift.apply(position), (0, 0, 0), (drift * attitude).as_quat()
                ),
                "imu": (
                    ImuSample(time_s, (0.005, 0, (next_yaw - yaw) / 0.02 + 0.01), force + 0.05),
                ),
            }
            sensors = {key: value for key, value in readings.items() if key == self._sensor}
            next_gate = sum(int(yaw > angle) for angle in GATE_ANGLES_RAD)
            header = FrameHeader(index, 320, 240, captured_s=time_s, next_gate=next_gate, **sensors)
            yield Step(time_s, header)

    def frame(self, step):
        self._time_s = step.time_s
        return SimpleNamespace(captured_s=step.time_s, image=np.empty((240, 320, 3)))

    def detect(self, image, camera):
        position, yaw = get_state(self._time_s)
        world_from_camera = Rotation.from_rotvec([0, 0, yaw]).as_matrix() @ CAMERA.body_from_camera
        for gate in self._gates:
            corners = CAMERA.project((gate.get_outline_m() - position) @ world_from_camera)
            if (gate.position_m - position) @ gate.world_from_gate[:, 0] > 0:
                corners += self._rng.normal(0, 0.2, (4, 2))
                yield Detection(1.0, corners, np.full(4, 0.2), is_in_frame(corners, 320, 240))


@pytest.mark.parametrize("sensor", ["odometry", "imu"])
def test_survey_recovers_one_lap_of_gates(sensor):
    lap = CarriedLap(sensor)
    result = survey_track(lap, lap, 1.0, start_height_m=1.5)
    for actual, expected, sigma in zip(
        result.track.gates, GATES, result.uncertainties, strict=True
    ):
        assert math.dist(actual.position_m, expected.position_m) < min(0.3, 3 * sigma.position_m)
        assert abs(math.remainder(actual.yaw_rad - expected.yaw_rad, math.tau)) < math.radians(5)
        assert actual.roll_rad == pytest.approx(expected.roll_rad, abs=0.05)


def test_unseen_gate_is_named():
    lap = CarriedLap("odometry", hidden_gate=GATES[3])
    with pytest.raises(InputError, match=r"gate 4, passed at .* was not seen"):
        survey_track(lap, lap, 1.0, None)


def test_recording_without_motion_sensor_raises():
    lap = CarriedLap(None)
    with pytest.raises(InputError, match="neither odometry nor IMU"):
        survey_track(lap, lap, 1.0, None)


def test_command_maps_recorded_race(tmp_path):
    options = ["--laps=1", "--lockstep", "--lossy", f"--record={tmp_path / 'lap.mcap'}"]
    assert CliRunner().invoke(race, options, catch_exceptions=False).exit_code == 0
    arguments = ["track", "survey", str(tmp_path / "lap.mcap"), "-o", str(tmp_path / "hall.toml")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "gate 6: " in result.stdout and (tmp_path / "hall.png").exists()
    surveyed = load_track(tmp_path / "hall.toml")
    for actual, expected in zip(surveyed.gates, load_track("circle").gates, strict=True):
        assert math.dist(actual.position_m, expected.position_m) < 0.3
