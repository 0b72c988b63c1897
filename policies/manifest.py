"""The policy manifest: a TOML file that declares what a model file or a class cannot."""

import math
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from holeshot.protocol import InputError
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.messages import ControlKind

MAX_MANIFEST_BYTES = 1 << 20
MAX_FRAME_STACK = 64
SOURCES = "image, images.NAME, depth, imu, odometry, state, extras.NAME or outputs.NAME"
_SOURCE_PATTERN = re.compile(r"image|depth|imu|odometry|state|(images|extras|outputs)\..+")


@dataclass(frozen=True, slots=True)
class InputSpec:
    source: str | None = None
    range: tuple[float, float] | None = None  # the values that pixels 0 and 255 become
    mean: tuple[float, ...] = ()  # subtracted after `range`: one value, or one per channel
    std: tuple[float, ...] = ()
    frame_stack: int = 1  # oldest first

    def __post_init__(self) -> None:
        if self.source is not None and not _SOURCE_PATTERN.fullmatch(self.source):
            raise InputError(f"source is {self.source!r}; use {SOURCES}")
        if not 1 <= self.frame_stack <= MAX_FRAME_STACK:
            raise InputError(f"frame_stack is {self.frame_stack}; use 1 to {MAX_FRAME_STACK}")
        if not all(map(math.isfinite, (*(self.range or ()), *self.mean, *self.std))):
            raise InputError("range, mean and std must be finite")
        if 0 in self.std:
            raise InputError("std must not contain 0")


@dataclass(frozen=True, slots=True)
class OutputSpec:
    name: str | None = None
    kind: ControlKind | None = None
    low: tuple[float, float, float, float] | None = None  # the control at an output of -1
    high: tuple[float, float, float, float] | None = None  # the control at an output of 1

    def __post_init__(self) -> None:
        if (self.low is None) != (self.high is None):
            raise InputError("low and high must be given together")


@dataclass(frozen=True, slots=True)
class Manifest:
    """Either `model_path` or `class_target` is set."""

    model_path: Path | None = None
    class_target: str | None = None  # file.py:Class with an absolute path, or module:Class
    args: dict[str, Any] = field(default_factory=dict)
    argument_paths: tuple[Path, ...] = ()  # the files that `args` names
    inputs: dict[str, InputSpec] = field(default_factory=dict)
    output: OutputSpec = OutputSpec()


def read_manifest(path: Path) -> Manifest:
    """Read and validate a manifest. Its paths are relative to its directory.

    Raises:
        InputError: With the file name and the invalid key.
    """
    try:
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise InputError(f"it is larger than {MAX_MANIFEST_BYTES >> 20} MB")
        return _build_manifest(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid UTF-8 TOML: {error}") from None


def _build_manifest(table: dict[str, Any], directory: Path) -> Manifest:
    if ("model" in table) == ("class" in table):
        raise InputError('write either model = "actor.onnx" or class = "policy.py:Mine"')
    types = {"class": str, "args": dict}
    if "model" in table:
        types = {"model": str, "inputs": dict, "output": dict}
    for key, value in table.items():
        if key not in types:
            raise InputError(f"the key {key!r} is unknown here; use {', '.join(types)}")
        if not isinstance(value, types[key]):
            raise InputError(f"{key} must be {'a string' if types[key] is str else 'a table'}")
    if "class" in table:
        return _build_class_manifest(table["class"], table.get("args", {}), directory)
    return Manifest(
        model_path=_resolve_file(directory, table["model"]),
        inputs={
            name: parse_dataclass(
                InputSpec, _wrap_scalars(entry), f"inputs.{name}", refuse="unknown"
            )
            for name, entry in table.get("inputs", {}).items()
        },
        output=parse_dataclass(OutputSpec, table.get("output", {}), "output", refuse="unknown"),
    )


def _build_class_manifest(target: str, args: dict[str, Any], directory: Path) -> Manifest:
    location, _, class_name = target.rpartition(":")
    if not location:
        raise InputError(f'class is {target!r}; write "policy.py:Mine" or "module:Mine"')
    if location.lower().endswith(".py"):
        target = f"{_resolve_file(directory, location)}:{class_name}"
    paths = {
        name: (directory / value).absolute()
        for name, value in args.items()
        if isinstance(value, str) and Path(value).suffix and (directory / value).is_file()
    }
    args = args | {name: str(path) for name, path in paths.items()}
    return Manifest(class_target=target, args=args, argument_paths=tuple(paths.values()))


def _resolve_file(directory: Path, name: str) -> Path:
    path = (directory / name).absolute()
    if not path.is_file():
        raise InputError(f"there is no file {name} relative to the manifest")
    return path


def _wrap_scalars(entry: Any) -> Any:
    """Accept `mean = 0.5` for `mean = [0.5]`."""
    if not isinstance(entry, dict):
        return entry
    return {
        key: [value] if key in ("mean", "std") and not isinstance(value, list) else value
        for key, value in entry.items()
    }
