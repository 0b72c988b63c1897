"""Running a `torch.export` program. Loading one can run code, as importing a module does."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from holeshot.policies.inference.interface import DEVICE_VARIABLE, AffineMap, TensorInfo, make_label
from holeshot.protocol import PolicyError

try:
    import torch
    from torch.export.passes import move_to_device_pass
    from torch.utils import _pytree as pytree
except ModuleNotFoundError:
    raise PolicyError("a .pt2 file needs torch; run pip install torch, or export ONNX") from None

_LAYOUT_OPERATORS = {"to", "_to_copy", "permute", "transpose", "view", "reshape", "contiguous"}
_LAYOUT_OPERATORS |= {"clone", "squeeze", "unsqueeze", "flatten", "slice", "select"}


class TorchModel:
    """Inputs have the names of `forward`'s parameters.

    Outputs have the keys of a returned dict, or else the names output_0, output_1 and so on.
    """

    def __init__(self, path: Path, device: str) -> None:
        self.path = path
        self.label = make_label(path.name, [path])
        self._device = torch.device(device)
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise PolicyError(f"torch cannot use {device}; check the driver with nvidia-smi")
        torch.set_num_threads(1)
        try:
            program = move_to_device_pass(torch.export.load(path), self._device)
        except Exception as error:  # torch's errors share no base class
            raise PolicyError(f"{path} is not a file from torch.export.save: {error}") from None
        self._module = program.module()
        self._input_spec = program.call_spec.in_spec
        self._nodes = {node.name: node for node in program.graph.nodes}
        signature = program.graph_signature
        self._constants = {
            name: {**program.state_dict, **program.constants}[target]
            for mapping in (
                signature.inputs_to_buffers,
                signature.inputs_to_parameters,
                signature.inputs_to_lifted_tensor_constants,
            )
            for name, target in mapping.items()
        }
        self.inputs: Sequence[TensorInfo] = [
            self._describe_tensor(name, name) for name in signature.user_inputs
        ]
        returned = pytree.tree_unflatten(signature.user_outputs, program.call_spec.out_spec)
        self.outputs: Sequence[TensorInfo] = [
            self._describe_tensor(_name_output(keys, index), node_name)
            for index, (keys, node_name) in enumerate(pytree.tree_leaves_with_path(returned))
        ]

    def run(self, *arrays: np.ndarray) -> list[np.ndarray]:
        tensors = [torch.tensor(array, device=self._device) for array in arrays]
        args, kwargs = pytree.tree_unflatten(tensors, self._input_spec)
        with torch.inference_mode():
            results = self._module(*args, **kwargs)
        return [tensor.cpu().numpy() for tensor in pytree.tree_leaves(results)]

    def find_input_scaling(self, input_name: str) -> AffineMap:
        scaling = AffineMap()
        current = self._nodes[input_name]
        for node in self._nodes.values():  # in topological order
            if node.op != "call_function" or current not in node.args[:2]:
                continue
            operation = node.target.__name__.partition(".")[0].rstrip("_")
            is_left = node.args[0] is current
            if operation in ("add", "mul") or (is_left and operation in ("sub", "div")):
                operand = node.args[1 if is_left else 0]
                if isinstance(operand, torch.fx.Node):
                    if operand.name not in self._constants:
                        continue
                    operand = self._constants[operand.name].detach().float().mean()
                scaling = scaling.apply(operation, float(operand))
            elif operation not in _LAYOUT_OPERATORS:
                continue
            current = node
        return scaling

    def _describe_tensor(self, name: Any, node_name: Any) -> TensorInfo:
        value = self._nodes[node_name].meta.get("val") if node_name in self._nodes else None
        if not isinstance(value, torch.Tensor):
            raise PolicyError(f"{self.path.name} takes or returns {node_name!r}, not a tensor")
        shape = tuple(size if isinstance(size, int) else None for size in value.shape)
        return TensorInfo(name, shape, torch.empty(0, dtype=value.dtype).numpy().dtype)


def _name_output(keys: Sequence[Any], index: int) -> str:
    is_dict_value = len(keys) == 1 and isinstance(keys[0], pytree.MappingKey)
    return str(keys[0].key) if is_dict_value else f"output_{index}"


def load_torch_model(path: Path) -> TorchModel:
    """Return the cached program, which is loaded again when the file has changed."""
    return _load(path.resolve(), path.stat().st_mtime_ns, os.environ.get(DEVICE_VARIABLE, "cpu"))


@functools.lru_cache(maxsize=8)
def _load(path: Path, _modified_ns: int, device: str) -> TorchModel:
    return TorchModel(path, device)
