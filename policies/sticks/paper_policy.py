"""The `sticks-paper` policy: the network of "Teaching UAVs to Race"."""

from holeshot.policies.inference.onnx_model import MODELS_DIRECTORY, load_model
from holeshot.policies.manifest import Manifest
from holeshot.policies.manifest_inference import complete_manifest
from holeshot.policies.model_policy import ModelPolicy


class SticksPaperPolicy(ModelPolicy):
    """Maps one RGB frame to four sticks, without state. It assumes the stadium's camera."""

    gives = "sticks"
    simulation_only = True

    def __init__(self) -> None:
        model = load_model(MODELS_DIRECTORY / "sticks-paper.onnx")
        super().__init__(model, complete_manifest(Manifest(model.path), model), model.label)
