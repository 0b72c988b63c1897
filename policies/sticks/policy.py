"""The `sticks` policy: one small network from the levelled frame to the four sticks."""

import cmath
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from holeshot.policies.inference.onnx_model import MODELS_DIRECTORY, load_model
from holeshot.policies.policy import Policy
from holeshot.policies.sticks.dead_reckoning import DeadReckoning, StickValues
from holeshot.policies.sticks.delay_estimation import DelayEstimator
from holeshot.policies.sticks.optical_flow import estimate_motion
from holeshot.policies.sticks.preprocessing import DEFAULT_CAMERA, LevelViewResampler
from holeshot.protocol import Control, Frame, Hello, PolicyError, Vehicle
from holeshot.protocol.deadline import HOLD_S

FORMAT = 1  # of the view, the inputs and the outputs
INPUTS = ("view", "velocity")
OUTPUTS = ("sticks", "lane")
# The vehicle whose full stick deflection the network's outputs refer to.
TRAINING_VEHICLE = Vehicle(
    stick_tilt_rad=math.radians(60), stick_climb_mps=4.0, stick_yaw_radps=3.5
)
_MAX_GAP_S = 3.0  # a failsafe stops the vehicle within this time
_OBSERVER_BANDWIDTH_RADPS = 2.0  # of the velocity correction from the lane offset
_MAX_INNOVATION_M = 0.7
_MAX_INITIAL_FRAMES = 6
_STATE_KEY = "stick_network"
_STOPPED_MPS = 1.5  # below this speed, the sticks fade while no lane is visible


class SticksPolicy(Policy):
    """Computes sticks from each frame's pixels and time, and from its own previous sticks."""

    gives = "sticks"
    simulation_only = True

    def __init__(self, path: Path | None = None) -> None:
        path = path or MODELS_DIRECTORY / "sticks.onnx"
        self._network = load_model(path)
        self.model = self._network.label
        if self._network.metadata.get("holeshot.format") != str(FORMAT):
            raise PolicyError(f"{path} is not a stick network of format {FORMAT}; upgrade holeshot")
        self.start(Hello())

    def start(self, hello: Hello) -> None:
        self.hello = hello
        self.preprocessor = InputPreprocessor(hello)
        self._initial_frames: list[Frame] | None = []  # None once the motion is initialised
        self._airborne = hello.airborne
        vehicle = hello.vehicle
        tilt = TRAINING_VEHICLE.stick_tilt_rad / vehicle.stick_tilt_rad
        climb = TRAINING_VEHICLE.stick_climb_mps / vehicle.stick_climb_mps
        self._stick_scales = (
            climb,
            tilt,
            tilt,
            TRAINING_VEHICLE.stick_yaw_radps / vehicle.stick_yaw_radps,
        )

    def export_state(self) -> dict[str, Any] | None:
        return (
            {_STATE_KEY: self.preprocessor.export_state()} if self._initial_frames is None else None
        )

    def import_state(self, state: dict[str, Any] | None) -> None:
        """Without a stick network's state, the motion is estimated from optical flow."""
        if state and _STATE_KEY in state:
            self.preprocessor.import_state(state[_STATE_KEY])
            self._initial_frames = None
        else:
            self._airborne = True

    def act(self, frame: Frame) -> Control:
        if self._initial_frames is not None and not self._initialize_motion(
            frame, self._initial_frames
        ):
            return Control.sticks()
        sticks = self.compute_sticks(self.preprocessor.preprocess_frame(frame))
        self.preprocessor.sticks = sticks
        if frame.overridden:
            self.preprocessor.reset_to_hover()
        return Control("sticks", sticks)

    def _initialize_motion(self, frame: Frame, initial_frames: list[Frame]) -> bool:
        """Return whether the motion is known: a hover at the start, optical flow in flight."""
        camera = self.hello.camera or DEFAULT_CAMERA
        if initial_frames and (motion := estimate_motion(initial_frames[-1], frame, camera)):
            self.preprocessor.dead_reckoning.world_from_body = motion.level_from_body
            self.preprocessor.dead_reckoning.velocity_mps = motion.velocity_mps
        elif (self._airborne or frame.next_gate) and len(initial_frames) < _MAX_INITIAL_FRAMES:
            initial_frames.append(replace(frame, image=frame.image.copy()))
            return False
        self._initial_frames = None
        return True

    def compute_sticks(self, view: np.ndarray) -> StickValues:
        velocity = self.preprocessor.velocity_mps
        motion = np.array([[velocity.real, velocity.imag]], np.float32)
        sticks, lane = self._network.run(view[None], motion)
        offset_m, direction_rad, visible_logit = lane[0].tolist()
        self.notice = None if visible_logit > 0 else "no lane of cones is in view"
        self.preprocessor.correct_velocity(offset_m if visible_logit > 0 else None, direction_rad)
        visibility = math.exp(min(visible_logit, 0.0)) if abs(velocity) < _STOPPED_MPS else 1.0
        throttle, roll, pitch, yaw = (
            min(max(stick * scale * visibility, -1.0), 1.0)
            for stick, scale in zip(sticks[0].tolist(), self._stick_scales, strict=True)
        )
        return throttle, roll, pitch, yaw


class InputPreprocessor:
    """Builds the network's inputs. Set `sticks` to the applied sticks after each frame."""

    def __init__(self, hello: Hello) -> None:
        self.sticks: StickValues = (0.0, 0.0, 0.0, 0.0)
        self.dead_reckoning = DeadReckoning(hello.vehicle)
        self.delay_estimator = DelayEstimator()
        self._hello = hello
        self._resampler: LevelViewResampler | None = None
        self._time_s: float | None = None
        self._dt_s = 0.0
        self._offset_m: float | None = None

    @property
    def velocity_mps(self) -> complex:
        """The horizontal velocity as forward + i left."""
        return self.dead_reckoning.velocity_mps / self.dead_reckoning.heading

    def export_state(self) -> dict[str, Any]:
        return {
            "sticks": list(self.sticks),
            "time_s": self._time_s,
            "offset_m": self._offset_m,
            "delay_s": self.delay_estimator.delay_s,
            "motion": self.dead_reckoning.export_state(),
        }

    def import_state(self, state: dict[str, Any]) -> None:
        self.sticks = tuple(state["sticks"])
        self._time_s = state["time_s"]
        self._offset_m = state["offset_m"]
        self.delay_estimator = DelayEstimator(state["delay_s"])
        self.dead_reckoning.import_state(state["motion"])

    def preprocess_frame(self, frame: Frame) -> np.ndarray:
        self._propagate_to(frame.captured_s)
        height, width, _ = frame.image.shape
        if self._resampler is None or self._resampler.shape != (height, width):
            self._resampler = LevelViewResampler(
                self._hello.camera or DEFAULT_CAMERA, width, height
            )
        level_from_body = self.dead_reckoning.level_from_body
        view = self._resampler.resample(frame.image, level_from_body)
        level_rates_radps = level_from_body @ self.dead_reckoning.body_rates_radps
        self.delay_estimator.update(view, level_rates_radps, self._dt_s)
        return view

    def correct_velocity(self, offset_m: float | None, direction_rad: float) -> None:
        """Correct the lateral velocity by the difference of measured and predicted lane offset."""
        if offset_m is None or self._offset_m is None:
            self._offset_m = offset_m
            return
        lane_direction = cmath.exp(1j * direction_rad)
        expected_m = self._offset_m + (self.velocity_mps / lane_direction).imag * self._dt_s
        innovation_m = min(max(offset_m - expected_m, -_MAX_INNOVATION_M), _MAX_INNOVATION_M)
        gain = min(_OBSERVER_BANDWIDTH_RADPS * self._dt_s, 0.5)
        self._offset_m = offset_m - innovation_m * (1 - 2 * gain)
        left = 1j * lane_direction * self.dead_reckoning.heading
        self.dead_reckoning.velocity_mps += left * innovation_m * gain * _OBSERVER_BANDWIDTH_RADPS

    def reset_to_hover(self) -> None:
        """Assume a hover: while overridden, the policy's sticks do not determine the motion."""
        self.sticks = (0.0, 0.0, 0.0, 0.0)
        self._offset_m = None
        self.dead_reckoning = DeadReckoning(self._hello.vehicle)

    def _propagate_to(self, now_s: float) -> None:
        """Apply the previous sticks until HOLD_S expires, and the failsafe after that."""
        gap_s = 0.0 if self._time_s is None else max(now_s - self._time_s, 0.0)
        self._time_s = now_s
        self._dt_s = min(gap_s, 1.1 / self._hello.fps + HOLD_S, _MAX_GAP_S)
        self.dead_reckoning.advance(self.sticks, self._dt_s, self.delay_estimator.delay_s)
        if gap_s > self._dt_s:
            self._offset_m = None
            self.dead_reckoning.advance_failsafe(
                min(gap_s - self._dt_s, _MAX_GAP_S), self._hello.odometry
            )
