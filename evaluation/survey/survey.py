"""From a recorded lap to a track: the gates that the camera passed through, in order."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from holeshot.bridge.recording.reader import Recording, Step
from holeshot.evaluation.survey.motion import ImuMotion, MotionModel, OdometryMotion, is_usable
from holeshot.evaluation.survey.slam import GateSlam, Landmark
from holeshot.policies.gates.detectors import Detection, Detector, GatePoseEstimate, locate
from holeshot.protocol import Camera, Gate, InputError, Pose
from holeshot.simulators.tracks import Track

_DETECTION_PERIOD_S = 0.06
_MIN_SIDE_PX = 8.0
_INITIAL_IMU_SAMPLES = 12
_TILTED_SIGMA_RAD = 0.7
_PASS_SIZES = 0.75  # the path passes a gate if it comes this close to its centre
_LEAVE_SIZES = 1.5
_SAME_GATE_SIZES = 0.8
_MIN_OBSERVATIONS = 10
_MIN_UNPASSED_OBSERVATIONS = 40  # for a warning
_MAX_NORMAL_SIGMA_RAD = math.radians(10)
_MAX_SIGMA_M = 2.0
# Errors that all frames share, so that the filter cannot average them out.
_SCALE_SIGMA = 0.005
_DETECTOR_BIAS_SIZES = 0.05
_MIN_TILT_RAD = math.radians(6)  # a smaller pitch or roll is written as 0


@dataclass(frozen=True, slots=True)
class GateUncertainty:
    position_m: float  # RMS, relative to the start
    yaw_rad: float
    observation_count: int


@dataclass(frozen=True, slots=True)
class SurveyResult:
    track: Track
    uncertainties: tuple[GateUncertainty, ...]  # of each of the track's gates
    unpassed_m: tuple[np.ndarray, ...]  # the centres of gates that were seen but not flown through


@dataclass(frozen=True, slots=True)
class _Pass:
    landmark: Landmark
    direction: np.ndarray
    time_s: float


def survey_track(
    recording: Recording,
    detector: Detector,
    size_m: float,
    start_height_m: float | None,
    advance: Callable[[], None] = lambda: None,
) -> SurveyResult:
    """Map the square gates of side `size_m` in `recording`. Its course's gates are not used.

    `advance` is called once per frame.

    Raises:
        InputError: If the recording lacks a camera or a motion sensor, passes no gate, or shows a
            gate that it passes too poorly.
    """
    camera = recording.hello.camera
    if camera is None:
        raise InputError(f"{recording.path} has no camera calibration; record with --camera")
    steps = list(recording.steps(replies_only=True))
    motion = _create_motion_model(recording, steps)
    if start_height_m is not None:
        motion.position_m[2] = start_height_m
    forward_x, forward_y, _ = motion.world_from_body[:, 0]
    start = Pose(_to_vector(motion.position_m), math.atan2(forward_y, forward_x))
    mapper = _Mapper(GateSlam(motion, camera.body_from_camera), size_m)
    next_detection_s = -math.inf
    for step in steps:
        mapper.move(step)
        if step.header.captured_s >= next_detection_s and (frame := recording.frame(step)):
            next_detection_s = frame.captured_s + _DETECTION_PERIOD_S
            lens = camera.stretch_to_size(*frame.image.shape[1::-1])
            for detection in detector.detect(frame.image, lens):
                mapper.observe(detection, lens)
        advance()
    _require_all_passes(mapper.passes, steps)
    return mapper.build_result(recording.path.stem, start)


class _Mapper:
    """Feeds the filter, and records which landmarks the path passes through."""

    def __init__(self, slam: GateSlam, size_m: float) -> None:
        self.passes: list[_Pass] = []
        self._slam = slam
        self._size_m = size_m
        self._entry_m: np.ndarray | None = None  # the centre of the gate that is being passed
        self._edges: dict[Landmark, list[np.ndarray]] = defaultdict(list)

    def move(self, step: Step) -> None:
        before_m = self._slam.motion.position_m
        self._slam.predict(step.header)
        position_m = self._slam.motion.position_m
        if self._entry_m is not None:
            if math.dist(position_m, self._entry_m) < _LEAVE_SIZES * self._size_m:
                return
            self._entry_m = None
        move_m = position_m - before_m
        for landmark in sorted(self._slam.landmarks, key=lambda each: -each.observation_count):
            offset_m = position_m - landmark.centre_m
            tolerance_m = 0.15 * self._size_m + abs(move_m @ landmark.normal)
            is_in_plane = abs(offset_m @ landmark.normal) < tolerance_m
            if is_in_plane and np.linalg.norm(offset_m) < _PASS_SIZES * self._size_m:
                # The side of the approach is more reliable than one frame's noisy motion.
                direction = landmark.centre_m - before_m + move_m
                self.passes.append(_Pass(landmark, direction, step.time_s))
                self._entry_m = position_m
                return

    def observe(self, detection: Detection, camera: Camera) -> None:
        side_px = math.dist(detection.corners_px[0], detection.corners_px[2]) / math.sqrt(2)
        if side_px < _MIN_SIDE_PX or not detection.visible.all():
            return
        up = self._slam.world_from_camera[2]
        pose = locate(detection, camera, self._size_m, up) or locate(
            detection, camera, self._size_m, up, is_round=True, up_sigma_rad=_TILTED_SIGMA_RAD
        )
        if pose and (landmark := self._slam.observe(pose)):
            edge = _measure_edge(detection, camera, pose)
            self._edges[landmark].append(self._slam.world_from_camera @ edge * side_px)

    def build_result(self, name: str, start: Pose) -> SurveyResult:
        if not self.passes:
            raise InputError(
                f"the recording passes through no gate of --gate-size {self._size_m:g}; "
                "check the size, and fly or carry the camera through each gate"
            )
        gates = []
        uncertainties = []
        for number, each in enumerate(self.passes, 1):
            landmark = self._find_best_duplicate(each.landmark)
            uncertainties.append(self._get_uncertainty(landmark, number, each.time_s, start))
            gates.append(self._make_gate(landmark, each.direction))
        count = _find_period(gates)
        unpassed_m = tuple(
            landmark.centre_m
            for landmark in self._slam.landmarks
            if landmark.observation_count >= _MIN_UNPASSED_OBSERVATIONS
            and all(math.dist(landmark.centre_m, gate.position_m) > self._size_m for gate in gates)
        )
        track = Track(name, tuple(gates[:count]), start)
        return SurveyResult(track, tuple(uncertainties[:count]), unpassed_m)

    def _find_best_duplicate(self, landmark: Landmark) -> Landmark:
        """A gate has two landmarks if the filter failed to recognise it again."""
        nearby = [
            other
            for other in self._slam.landmarks
            if math.dist(other.centre_m, landmark.centre_m) < _SAME_GATE_SIZES * self._size_m
        ]
        return max(nearby, key=lambda each: each.observation_count, default=landmark)

    def _get_uncertainty(
        self, landmark: Landmark, number: int, time_s: float, start: Pose
    ) -> GateUncertainty:
        count = landmark.observation_count
        sigma_m = sigma_rad = math.inf
        if count >= _MIN_OBSERVATIONS:
            sigma_m, sigma_rad = self._slam.get_sigmas(landmark)
            scale_error_m = _SCALE_SIGMA * math.dist(landmark.centre_m, start.position_m)
            sigma_m = math.hypot(sigma_m, scale_error_m, _DETECTOR_BIAS_SIZES * self._size_m)
        if sigma_m > _MAX_SIGMA_M or sigma_rad > _MAX_NORMAL_SIGMA_RAD:
            raise InputError(
                f"gate {number}, passed at {time_s:.1f} s, was seen too poorly ({count} frames, "
                f"{sigma_m:.1f} m and {math.degrees(sigma_rad):.0f} degrees of uncertainty); "
                "approach it slowly, with the whole gate in view"
            )
        return GateUncertainty(sigma_m, sigma_rad, count)

    def _make_gate(self, landmark: Landmark, direction: np.ndarray) -> Gate:
        x, y, z = landmark.normal * np.sign(landmark.normal @ direction)
        pitch_rad = _suppress_small_tilt(math.atan2(-z, math.hypot(x, y)))
        position_m = _to_vector(landmark.centre_m)
        gate = Gate(position_m, math.atan2(y, x), self._size_m, pitch_rad=pitch_rad)
        _, left, up = (np.array(self._edges[landmark]) @ gate.world_from_gate).T
        # A square repeats every quarter turn. The fourth power also favours near views.
        roll_rad = float(np.angle(((left + 1j * up) ** 4).sum())) / 4
        return replace(gate, roll_rad=_suppress_small_tilt(roll_rad))


def _create_motion_model(recording: Recording, steps: Sequence[Step]) -> MotionModel:
    headers = [step.header for step in steps]
    for header in headers:
        if header.odometry and is_usable(header.odometry):
            return OdometryMotion(header.odometry, header.captured_s)
    samples = (sample.accel_mps2 for header in headers for sample in header.imu)
    if initial := list(itertools.islice(samples, _INITIAL_IMU_SAMPLES)):
        course = recording.hello.course
        start = course.start if course and course.start else Pose((0.0, 0.0, 0.0))
        return ImuMotion(start, np.nanmean(initial, axis=0), headers[0].captured_s)
    raise InputError(f"{recording.path} has neither odometry nor IMU samples; a survey needs one")


def _require_all_passes(passes: Sequence[_Pass], steps: Sequence[Step]) -> None:
    """If a timing system counted gates, check that each of its passes was mapped."""
    for before, after in itertools.pairwise(steps):
        if (
            before.header.next_gate is None
            or (after.header.next_gate or 0) <= before.header.next_gate
        ):
            continue
        if passes and all(abs(each.time_s - after.time_s) > 1.0 for each in passes):
            raise InputError(
                f"gate {after.header.next_gate}, passed at {after.time_s:.1f} s, was not seen "
                "there; check --gate-size, and approach it with the whole gate in view"
            )


def _measure_edge(detection: Detection, camera: Camera, pose: GatePoseEstimate) -> np.ndarray:
    """Return the unit direction of one pair of the opening's edges, in camera axes."""
    rays = camera.back_project(detection.corners_px)
    corners = rays / (rays @ pose.normal)[:, None]
    edge = corners[1] + corners[2] - corners[0] - corners[3]
    return edge / np.linalg.norm(edge)


def _find_period(gates: Sequence[Gate]) -> int:
    """Return the number of passes after which `gates` repeats: one lap."""
    return next(
        period
        for period in range(1, len(gates) + 1)
        if all(a == b for a, b in zip(gates, gates[period:], strict=False))
    )


def _suppress_small_tilt(angle_rad: float) -> float:
    return angle_rad if abs(angle_rad) > _MIN_TILT_RAD else 0.0


def _to_vector(values: np.ndarray) -> tuple[float, float, float]:
    x, y, z = values.round(3).tolist()
    return x, y, z
