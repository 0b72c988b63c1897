"""Loading a detector by name or from a model file."""

from collections.abc import Callable
from pathlib import Path

from holeshot.policies.gates.detectors.corners import CornerDetector
from holeshot.policies.gates.detectors.detection import Detector
from holeshot.policies.gates.detectors.pencilnet import FixedLensDetector, PencilNetDetector
from holeshot.policies.inference.onnx_model import MODELS_DIRECTORY, Model, load_model
from holeshot.protocol import InputError

FORMATS = {"corners": "1", "pencilnet": "2"}  # the latest, of inputs, outputs and metadata
_DETECTORS: dict[tuple[str, str], Callable[[Model], Detector]] = {
    ("corners", "1"): CornerDetector,
    ("pencilnet", "1"): FixedLensDetector,
    ("pencilnet", "2"): PencilNetDetector,
}


def get_model_path(name: str | Path) -> Path:
    if name in FORMATS:
        return MODELS_DIRECTORY / f"{name}.onnx"
    if Path(name).suffix.lower() != ".onnx":
        raise InputError(f"there is no detector {name}; use {', '.join(FORMATS)} or a .onnx file")
    return Path(name)


def load_detector(name: str | Path) -> Detector:
    """Load a gate detector.

    Args:
        name: `corners`, `pencilnet`, or a .onnx file that `holeshot train` wrote for either.

    Returns:
        A detector that threads may share.

    Raises:
        InputError: The file is missing, is not a gate detector, or has a newer format.
        PolicyError: onnxruntime cannot load the file.
    """
    model = load_model(get_model_path(name))
    kind = model.metadata.get("holeshot.policy", "")
    if kind not in FORMATS:
        raise InputError(f"{name} is not a gate detector; `holeshot train corners` makes one")
    create_detector = _DETECTORS.get((kind, model.metadata.get("format", "1")))
    if create_detector is None:
        raise InputError(f"{name} is from a newer holeshot; upgrade to use it")
    return create_detector(model)
