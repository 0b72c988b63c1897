"""Inspection of an ONNX graph without running it."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from holeshot.policies.inference.interface import AffineMap
from holeshot.protocol import PolicyError

if TYPE_CHECKING:
    import onnx

_LAYOUT_OPERATORS = {"Cast", "Transpose", "Reshape", "Identity", "Squeeze", "Unsqueeze", "Flatten"}
_LAYOUT_OPERATORS |= {"Resize", "Slice", "Gather"}
_AFFINE_OPERATORS = {"Add", "Sub", "Mul", "Div"}


def list_model_files(path: Path) -> list[Path]:
    return [path, *(path.parent / location for location in list_external_data(path))]


def list_external_data(path: Path) -> list[str]:
    """Return the locations of the model's external tensors, as written in it, sorted."""
    stat = path.stat()
    return _list_external_data(path, stat.st_mtime_ns, stat.st_size)


@functools.lru_cache(maxsize=256)
def _list_external_data(path: Path, _modified_ns: int, _size: int) -> list[str]:
    if not _contains_bytes(path, b"location"):  # spares a single-file model the parsing
        return []
    entries = (entry for tensor in _walk_tensors(_load(path)) for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def _contains_bytes(path: Path, pattern: bytes) -> bool:
    """Read in blocks, so that other threads can run during the search of a large file."""
    tail = b""
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            if pattern in tail + block:
                return True
            tail = block[-len(pattern) :]
    return False


def find_input_scaling(path: Path, input_name: str) -> AffineMap:
    """Follow the input through layout changes and arithmetic with constants."""
    import onnx

    graph = _load(path).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Constant" and node.attribute[0].name in ("value_float", "value_int"):
            value = onnx.helper.get_attribute_value(node.attribute[0])
            constants[node.output[0]] = onnx.helper.make_tensor("", 1, [], [value])
        elif node.op_type in ("Cast", "CastLike", "Identity") and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
    scaling = AffineMap()
    name = input_name
    for node in graph.node:  # in topological order
        if name not in node.input:
            continue
        if node.op_type in _AFFINE_OPERATORS:
            is_left = node.input[0] == name
            operand = constants.get(node.input[1 if is_left else 0])
            if operand is None or not (is_left or node.op_type in ("Add", "Mul")):
                continue
            values = onnx.numpy_helper.to_array(operand, str(path.parent))
            scaling = scaling.apply(node.op_type.lower(), float(values.mean()))
        elif node.op_type not in _LAYOUT_OPERATORS or node.input[0] != name:
            continue
        name = node.output[0]
    return scaling


def _load(path: Path) -> onnx.ModelProto:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load(path, "protobuf", load_external_data=False)
    except DecodeError as error:
        raise PolicyError(f"{path} is not a model that onnxruntime loads: {error}") from None


def _walk_tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Yield every tensor, including those of attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for descriptor, value in message.ListFields():
        if descriptor.message_type is not None:
            for child in value if descriptor.is_repeated else [value]:
                yield from _walk_tensors(child)
