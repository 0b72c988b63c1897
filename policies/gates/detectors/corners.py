"""The `corners` detector: a finder proposes quads, and a refiner corrects and scores each."""

import json
import math
from dataclasses import dataclass

import cv2
import numpy as np

from holeshot.policies.gates.detectors.candidates import (
    get_cells,
    move_quads,
    propose_quads,
    select_distinct,
)
from holeshot.policies.gates.detectors.detection import Detection, is_in_frame
from holeshot.policies.gates.detectors.patches import (
    PATCH_PX,
    Pyramid,
    measure_sides_px,
    pack_patches,
    standardise_image,
)
from holeshot.policies.inference.onnx_model import Model
from holeshot.protocol import Camera
from holeshot.protocol.codec import parse_dataclass

WORKING_PIXELS = 320 * 240  # the finder's input has about this area, and the frame's aspect ratio
MIN_REFINER_LOGIT = -2.5  # for a second refiner pass
_CONVERGED_SIDES = 0.1
_CONFIDENT_LOGIT = 2.0  # a confident quad that moved less skips it
_MIN_FINDER_LOGIT = -1.4
MAX_CANDIDATES = 8
_NO_IMAGES = np.empty((0, 8, 8, 48), np.float32)
_NO_PATCHES = np.empty((0, PATCH_PX // 2 + 1, PATCH_PX // 2 + 1, 16), np.float32)


@dataclass(frozen=True, slots=True)
class ConfidenceCalibration:
    """Fitted on held-out images."""

    weights: tuple[float, ...] = (0.0, 0.5, 0.5, 0.0)  # from evidence to log odds
    bias: float = 0.0
    sigma_scale: float = 1.7  # from the refiner's spread to a standard deviation


@dataclass(frozen=True, slots=True)
class Candidates:
    quads: np.ndarray  # (n, 4, 2) in the frame's pixels
    evidence: np.ndarray  # (n, 4): finder logit, both refiner logits, mean log spread
    spreads_px: np.ndarray  # (n, 4)


class CornerDetector:
    min_confidence = 0.5

    def __init__(self, model: Model) -> None:
        self._model = model
        self.label = model.label
        stored = json.loads(model.metadata.get("calibration", "{}"))
        self._calibration = parse_dataclass(ConfidenceCalibration, stored, model.label)
        # Warm-up frames never reach the refiner, and a GPU prepares each batch size separately.
        blank = Pyramid(np.zeros((PATCH_PX, PATCH_PX, 3), np.uint8))
        for count in range(1, MAX_CANDIDATES + 1):
            self._run_refiner(blank, np.zeros((count, 4, 2)))

    def detect(
        self, image: np.ndarray, camera: Camera | None = None, min_confidence: float | None = None
    ) -> list[Detection]:
        return self._select_detections(self.find_candidates(image), image, min_confidence)

    def refine(
        self, image: np.ndarray, quads_px: np.ndarray, min_confidence: float | None = None
    ) -> list[Detection]:
        """Detect only the gates near predicted outlines, which is faster than `detect`.

        Args:
            image: RGB uint8 (height, width, 3).
            quads_px: Clockwise corners (n, 4, 2), each within about 0.3 sides of the true one.
            min_confidence: Overrides the detector's default threshold.

        Returns:
            The detections, most confident first. A quad without a gate gives none.
        """
        quads = np.ascontiguousarray(quads_px, float).reshape(-1, 4, 2)
        quads = quads[np.isfinite(quads).all(axis=(1, 2))][:MAX_CANDIDATES]
        candidates = self._refine_quads(Pyramid(image), quads, np.zeros(len(quads)))
        return self._select_detections(candidates, image, min_confidence)

    def find_candidates(self, image: np.ndarray) -> Candidates:
        pyramid = Pyramid(image)
        return self._refine_quads(pyramid, *self.run_finder(pyramid, *image.shape[1::-1]))

    def _select_detections(
        self, candidates: Candidates, image: np.ndarray, min_confidence: float | None
    ) -> list[Detection]:
        threshold = self.min_confidence if min_confidence is None else min_confidence
        calibration = self._calibration
        log_odds = candidates.evidence @ calibration.weights + calibration.bias
        confidences = 1 / (1 + np.exp(-log_odds))
        quads = candidates.quads
        sigmas_px = candidates.spreads_px * calibration.sigma_scale
        visible = is_in_frame(quads, *image.shape[1::-1])
        return [
            Detection(
                float(confidences[i]), quads[i, order], sigmas_px[i, order], visible[i, order]
            )
            for i, order in select_distinct(quads, confidences, float(threshold))
        ]

    def _refine_quads(self, pyramid: Pyramid, quads: np.ndarray, logits: np.ndarray) -> Candidates:
        quads, first = self._run_refiner(pyramid, quads)
        is_likely = first[:, 0] > MIN_REFINER_LOGIT
        quads = quads[is_likely]
        last = first[is_likely]
        has_moved = np.abs(last[:, 1:9]).max(axis=1) > _CONVERGED_SIDES
        is_repeated = has_moved | (last[:, 0] < _CONFIDENT_LOGIT)
        quads[is_repeated], last[is_repeated] = self._run_refiner(pyramid, quads[is_repeated])
        log_spreads = last[:, 9:]
        evidence = [logits[is_likely], first[is_likely, 0], last[:, 0], log_spreads.sum(1) / 4]
        spreads_px = np.exp(log_spreads) * measure_sides_px(quads)[:, None]
        return Candidates(quads, np.array(evidence).T, spreads_px)

    def run_finder(
        self, pyramid: Pyramid, width: int, height: int
    ) -> tuple[np.ndarray, np.ndarray]:
        scale = math.sqrt(WORKING_PIXELS / (width * height))
        size = tuple(min(max(round(side * scale / 16), 2), 64) * 16 for side in (width, height))
        level, shrink = pyramid.get_level(int(math.log2(max(1.15 / scale, 1))))
        working_image = level if level.shape[1::-1] == size else cv2.resize(level, size)
        cell_outputs = self._model.run(standardise_image(working_image)[None], _NO_PATCHES)[0].T
        quads, logits = propose_quads(
            cell_outputs, get_cells(*size), _MIN_FINDER_LOGIT, MAX_CANDIDATES
        )
        stretch = shrink * level.shape[1] / size[0], shrink * level.shape[0] / size[1]
        return (quads + 0.5) * stretch - 0.5, logits

    def _run_refiner(self, pyramid: Pyramid, quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not len(quads):
            return quads, np.empty((0, 13), np.float32)
        outputs = self._model.run(_NO_IMAGES, pack_patches(pyramid.sample_patches(quads)))[1]
        return move_quads(quads, outputs), outputs
