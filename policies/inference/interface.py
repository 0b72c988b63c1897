"""What a model file offers to a policy, whichever library runs it."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

DEVICE_VARIABLE = "HOLESHOT_DEVICE"  # so that plug-ins' processes inherit `--device`


@dataclass(frozen=True, slots=True)
class TensorInfo:
    name: str
    shape: tuple[int | None, ...]  # None is a dynamic axis
    dtype: np.dtype

    def create_zeros(self) -> np.ndarray:
        return np.zeros([size or 1 for size in self.shape], self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(str(size or '?') for size in self.shape)}]"


@dataclass(frozen=True, slots=True)
class AffineMap:
    """The `scale * x + offset` that a graph applies to an input before its first layer."""

    scale: float = 1.0
    offset: float = 0.0

    def apply(self, operation: str, operand: float) -> AffineMap:
        """Return this map followed by `operation`: add, sub, mul or div."""
        if operation in ("add", "sub"):
            return AffineMap(
                self.scale, self.offset + (operand if operation == "add" else -operand)
            )
        factor = operand if operation == "mul" else 1 / (operand or 1)
        return AffineMap(self.scale * factor, self.offset * factor)


class InferenceModel(Protocol):
    path: Path
    label: str
    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]

    def run(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Return every output, given one array per input."""

    def find_input_scaling(self, input_name: str) -> AffineMap: ...


def make_label(name: str, paths: Iterable[Path]) -> str:
    """Return `name` with a hash of the files' contents, which identifies weights in recordings."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return f"{name} sha256:{digest.hexdigest()[:16]}"
