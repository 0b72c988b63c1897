"""ONNX export with provenance metadata, and loading weights from an export."""

import io
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from holeshot.policies.inference.onnx_model import Model
from holeshot.protocol import HoleshotError, InputError

FLOAT_PREFIX = "float/"  # of the weights that a quantised model keeps for fine-tuning
_PARITY_TOLERANCE = 1e-3


def export_model(
    network: nn.Module,
    inputs: Mapping[str, np.ndarray],
    outputs: Sequence[str],
    path: Path,
    metadata: Mapping[str, str],
    free_axes: Mapping[str, Sequence[int]] | None = None,
) -> None:
    """Write the model, after checking that onnxruntime matches torch on `inputs`.

    `metadata` should hold the `command` that made it, with its seed.
    """
    examples = tuple(map(torch.from_numpy, inputs.values()))
    axes = {name: {i: f"{name}_{i}" for i in free} for name, free in (free_axes or {}).items()}
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            examples,
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=17,
            do_constant_folding=False,  # onnxruntime folds on loading; `load_weights` needs names
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    made_with = f"holeshot {version('holeshot')}, torch {torch.__version__}"
    onnx.helper.set_model_props(model, {**metadata, "made_with": made_with})
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        partial.write_bytes(model.SerializeToString())
        _check_parity(network, examples, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load_weights(network: nn.Module, path: Path) -> None:
    """Load the weights that `export_model` wrote for the same architecture.

    Training-only heads are not in the file, and are left unchanged.
    """
    arrays = read_weights(onnx.load(path, load_external_data=False))
    for name, tensor in network.state_dict().items():
        if not tensor.is_floating_point() or ("_head." in name and name not in arrays):
            continue
        if name not in arrays or arrays[name].shape != tensor.shape:
            raise InputError(f"{path} holds another network: it has no {name} of the right shape")
        tensor.copy_(torch.tensor(arrays[name]))


def read_weights(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    """Return the model's weights by their torch names."""
    arrays = {
        tensor.name.removeprefix(FLOAT_PREFIX): onnx.numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
        if not onnx.external_data_helper.uses_external_data(tensor)
    }
    for node in model.graph.node:  # equal tensors are stored once
        if node.op_type == "Identity" and node.input[0] in arrays:
            arrays[node.output[0]] = arrays[node.input[0]]
    return arrays


def _check_parity(network: nn.Module, examples: tuple[torch.Tensor, ...], path: Path) -> None:
    with torch.no_grad():
        expected = network(*examples)
    actual = Model(path, "cpu").run(*(example.numpy() for example in examples))
    for torch_output, onnx_output in zip(
        [expected] if torch.is_tensor(expected) else expected, actual, strict=True
    ):
        if not np.allclose(
            onnx_output, torch_output.numpy(), rtol=_PARITY_TOLERANCE, atol=_PARITY_TOLERANCE
        ):
            max_error = np.abs(onnx_output - torch_output.numpy()).max()
            raise HoleshotError(
                f"the exported model differs from the trained one by {max_error:.2g}"
            )
