"""Calibration of the confidence and corner uncertainty of `corners`."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from holeshot.policies.gates.detectors.candidates import match_corners, select_distinct
from holeshot.policies.gates.detectors.corners import ConfidenceCalibration, CornerDetector
from holeshot.policies.gates.detectors.detection import is_in_frame
from holeshot.simulators.builtin.render import expose
from holeshot.training.gates.augmentation import degrade_image
from holeshot.training.gates.datasets import read_pixels
from holeshot.training.gates.labels import LabelledImage
from holeshot.training.gates.scoring import is_overlapping

_RAYLEIGH_90 = 2.146  # the 90th percentile of a planar Gaussian's radius, in sigmas


def fit_calibration(
    detector: CornerDetector, images: Sequence[LabelledImage]
) -> ConfidenceCalibration:
    """Fit confidence to the probability of overlapping a gate, by logistic regression."""
    rng = np.random.default_rng(0)
    evidence = []
    is_correct = []
    error_ratios = []
    for labelled in images:
        image = degrade_image(read_pixels(labelled), labelled.source, rng)
        if labelled.source != "photo" and rng.random() < 0.6:
            image = expose(image, rng.uniform(0.1, 1.0), rng)
        candidates = detector.find_candidates(image)
        for i, _ in select_distinct(candidates.quads, candidates.evidence[:, 2], -np.inf):
            quad = candidates.quads[i]
            gate = next(
                (gate for gate in labelled.gates if is_overlapping(quad, gate.corners_px)), None
            )
            if any(
                (each.is_ignored or each.is_round)
                and match_corners(quad, each.corners_px)[0] < each.side_px / 2
                for each in labelled.gates
            ):
                continue
            evidence.append([*candidates.evidence[i], 1.0])
            is_correct.append(gate is not None)
            if gate:
                expected = np.roll(
                    gate.corners_px, -match_corners(quad, gate.corners_px)[1], axis=0
                )
                ratios = np.linalg.norm(quad - expected, axis=1) / candidates.spreads_px[i]
                error_ratios += ratios[is_in_frame(quad, *image.shape[1::-1])].tolist()
    if not error_ratios or all(is_correct):
        return ConfidenceCalibration()
    *weights, bias = _fit_logistic(np.array(evidence), np.array(is_correct)).round(4).tolist()
    return ConfidenceCalibration(
        tuple(weights), bias, round(np.percentile(error_ratios, 90) / _RAYLEIGH_90, 3)
    )


def _fit_logistic(inputs: np.ndarray, is_correct: np.ndarray) -> np.ndarray:
    def compute_cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ weights
        log_loss = (np.logaddexp(0, logits) - is_correct * logits).sum()
        return log_loss + weights @ weights / 2, (expit(logits) - is_correct) @ inputs + weights

    return minimize(compute_cost, np.zeros(inputs.shape[1]), jac=True).x
