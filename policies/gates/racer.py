"""The gate policies: image, detections, gate map, trajectory, control."""

import math
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from holeshot.policies.gates.detectors import Detection, Detector, load_detector
from holeshot.policies.gates.detectors.corners import CornerDetector
from holeshot.policies.gates.pipeline import NavigationPipeline
from holeshot.policies.gates.warmup import compile_kernels
from holeshot.policies.policy import Failsafe, Insight, Policy, SeenGate
from holeshot.protocol import Control, Frame, Hello, PolicyError

_INSIGHT_PERIOD_S = 0.1  # update period of the map and the plan in an Insight
_SEARCH_PERIOD_S = 0.045  # between searches of the whole image, while gates are tracked
_STATE_FORMAT = "gate-navigation/1"  # increment when a `state_fields` or a dtype changes


class Racer(Policy):
    """A gate policy. To race another detector, subclass it and override `load_detector`.

    Args:
        model_file: An ONNX detector to load in place of the built-in one.
    """

    needs = ("camera", "course")
    builtin_model: ClassVar[str]

    def __init__(self, model_file: Path | None = None) -> None:
        self._model_file = model_file

    def load_detector(self) -> Detector:
        """Load the detector. Called once per flight, from `start`.

        Returns:
            An object with `label`, `min_confidence` and `detect(image, camera)`.

        Raises:
            InputError: If the model file is missing or is not a gate detector.
        """
        return load_detector(self._model_file or self.builtin_model)

    def start(self, hello: Hello) -> None:
        super().start(hello)
        compile_kernels()
        self.pipeline = NavigationPipeline(hello)
        self._detector = self.load_detector()
        self.model = self._detector.label
        self._camera = self.pipeline.camera
        self._detections: list[Detection] = []
        self._insight = Insight()
        self._insight_s = -math.inf
        self._now_s = 0.0
        self._searched_s = -math.inf

    def export_state(self) -> dict[str, Any]:
        return {"format": _STATE_FORMAT, "pipeline": self.pipeline.export_state()}

    def import_state(self, state: dict[str, Any] | None) -> None:
        """Continue with another gate policy's estimate, map and plan.

        Raises:
            PolicyError: If `state` is not a gate policy's and the flight has no odometry.
        """
        if state and state.get("format") == _STATE_FORMAT:
            self.pipeline.import_state(state["pipeline"])
        elif not self.hello.odometry:
            raise PolicyError(
                "this flight has no odometry and the previous policy exported no pose estimate, so "
                "the drone's position is unknown; start a new flight at the course's start pose"
            )

    def act(self, frame: Frame) -> Control | Failsafe:
        height, width = frame.image.shape[:2]
        if (width, height) != (self._camera.width, self._camera.height):
            self._camera = self.pipeline.camera.scale_to_size(width, height)
        pipeline = self.pipeline
        self._now_s = frame.captured_s
        pipeline.advance(frame)
        self._detections = self._detect_gates(frame.image)
        control = pipeline.compute_control(frame, self._detections, self._camera)
        self.notice = pipeline.notice
        self.next_gate = (
            pipeline.gate_counter.pass_index if pipeline.estimator.is_initialized else None
        )
        return control

    def _detect_gates(self, image: np.ndarray) -> list[Detection]:
        """Refine the tracked gates' predicted corners if possible, else search the whole image."""
        detector = self._detector
        is_search_due = not 0 <= self._now_s - self._searched_s < _SEARCH_PERIOD_S
        if isinstance(detector, CornerDetector) and not is_search_due:
            corners_px = self.pipeline.predict_corners(self._camera)
            if corners_px is not None:
                return detector.refine(image, corners_px)
        self._searched_s = self._now_s
        return detector.detect(image, self._camera)

    def insight(self) -> Insight:
        if not 0 <= self._now_s - self._insight_s < _INSIGHT_PERIOD_S:
            self._insight = Insight(
                (), self.pipeline.map.get_gates(), self.pipeline.state_machine.get_path_m()
            )
            self._insight_s = self._now_s
        seen = tuple(
            SeenGate(
                float(detection.confidence), tuple((x, y) for x, y in detection.corners_px.tolist())
            )
            for detection in self._detections
        )
        return Insight(seen, self._insight.gates, self._insight.plan_m)


class Corners(Racer):
    builtin_model = "corners"


class PencilNet(Racer):
    builtin_model = "pencilnet"
