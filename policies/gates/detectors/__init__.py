"""Gate detection: `load_detector(...).detect(image)`, then `locate` for a pose."""

from holeshot.policies.gates.detectors.detection import Detection, Detector, GatePoseEstimate
from holeshot.policies.gates.detectors.loader import load_detector
from holeshot.policies.gates.detectors.pose import locate

__all__ = ["Detection", "Detector", "GatePoseEstimate", "load_detector", "locate"]
