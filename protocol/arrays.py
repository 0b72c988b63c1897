"""Extra cameras, depth and user arrays. They follow the main image in a frame's payload."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from holeshot.protocol.errors import InputError, ProtocolError
from holeshot.protocol.messages import MAX_NAME_CHARS, Frame

MAX_ARRAY_COUNT = 64
MAX_DIMENSION_COUNT = 8
_ALIGNMENT_BYTES = 16
_DTYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in (
        *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
        *("float16", "float32", "float64"),
    )
}

ArrayRole = Literal["image", "depth", "extra"]


@dataclass(frozen=True, slots=True)
class ArrayRef:
    """A little-endian array in C order, at `offset` bytes after the end of the main image."""

    role: ArrayRole
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int

    def __post_init__(self) -> None:
        label = f"the {self.role} array {self.name[:MAX_NAME_CHARS]!r}"
        if len(self.name) > MAX_NAME_CHARS:
            raise InputError(f"{label}: a name has at most {MAX_NAME_CHARS} characters")
        if self.dtype not in _DTYPES:
            raise InputError(f"{label} has dtype {self.dtype}; use {', '.join(_DTYPES)}")
        sizes = (*self.shape, self.offset)
        if len(self.shape) > MAX_DIMENSION_COUNT or not all(0 <= size < 2**31 for size in sizes):
            raise InputError(f"{label} has the invalid shape {self.shape} or offset {self.offset}")
        if math.prod(size or 1 for size in self.shape) >= 2**31:
            raise InputError(f"{label} has the shape {self.shape}, which is too large")
        if self.role == "image" and (self.dtype != "uint8" or self.shape[2:] != (3,)):
            raise InputError(
                f"{label} is {self.dtype} {self.shape}; expected uint8 (height, width, 3)"
            )
        if self.role == "depth" and (self.dtype != "float32" or len(self.shape) != 2):
            raise InputError(
                f"depth_m is {self.dtype} {self.shape}; expected float32 (height, width) in metres"
            )
        if self.role != "extra" and 0 in self.shape:
            raise InputError(f"{label} is empty")

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * _DTYPES[self.dtype].itemsize


def pack_arrays(frame: Frame, image_bytes: int) -> tuple[tuple[ArrayRef, ...], list[memoryview]]:
    """Return references to the frame's arrays, and the buffers to send after its image.

    Contiguous arrays of a supported type are not copied.

    Raises:
        InputError: If an array has an unsupported type or shape, or there are too many.
    """
    entries: list[tuple[ArrayRole, str, np.ndarray]] = []
    entries += (("image", name, np.asarray(array)) for name, array in frame.images.items())
    if frame.depth_m is not None:
        depth_m = np.asarray(frame.depth_m)
        is_float = depth_m.dtype.kind == "f"  # integers are usually millimetres, so are refused
        entries.append(("depth", "", np.asarray(depth_m, np.float32) if is_float else depth_m))
    entries += (("extra", name, np.asarray(array)) for name, array in frame.extras.items())
    if len(entries) > MAX_ARRAY_COUNT:
        raise InputError(f"a frame has at most {MAX_ARRAY_COUNT} arrays, not {len(entries)}")
    refs = []
    buffers = []
    offset = 0
    for role, name, array in entries:
        if padding := -(image_bytes + offset) % _ALIGNMENT_BYTES:
            buffers.append(memoryview(bytes(padding)))
        ref = ArrayRef(role, str(name), array.dtype.name, array.shape, offset + padding)
        contiguous = np.ascontiguousarray(array, _DTYPES[ref.dtype])
        buffers.append(contiguous.reshape(-1).view(np.uint8).data)
        refs.append(ref)
        offset = ref.end
    return tuple(refs), buffers


def split_payload(refs: Sequence[ArrayRef], payload: memoryview) -> tuple[memoryview, memoryview]:
    """Return the main image's bytes and the arrays' bytes.

    Raises:
        ProtocolError: If the payload is too short for the arrays.
    """
    array_bytes = max((ref.end for ref in refs), default=0)
    if len(refs) > MAX_ARRAY_COUNT or array_bytes > len(payload):
        raise ProtocolError(
            f"{len(refs)} arrays of {array_bytes} bytes exceed the payload of {len(payload)} "
            f"bytes, or the limit of {MAX_ARRAY_COUNT} arrays"
        )
    image_bytes = len(payload) - array_bytes
    return payload[:image_bytes], payload[image_bytes:]


def unpack_arrays(
    refs: Sequence[ArrayRef], data: memoryview
) -> tuple[dict[str, np.ndarray], np.ndarray | None, dict[str, np.ndarray]]:
    """Return `images`, `depth_m` and `extras` as views of `data`, the arrays' bytes."""
    by_role: dict[str, dict[str, np.ndarray]] = {"image": {}, "depth": {}, "extra": {}}
    for ref in refs:
        flat = np.frombuffer(data[ref.offset : ref.end], _DTYPES[ref.dtype])
        by_role[ref.role][ref.name] = flat.reshape(ref.shape)
    return by_role["image"], next(iter(by_role["depth"].values()), None), by_role["extra"]
