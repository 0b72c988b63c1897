"""The syntax of calibration files: OpenCV's storage, YAML, JSON, NumPy archives and ROS's INI."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from holeshot.protocol import InputError
from holeshot.simulators.config_files import load_yaml, read_config_file

_MAX_BYTES = 4 << 20  # OpenCV can store every detected corner
_MAX_ARRAY_BYTES = 4096  # larger arrays of an archive are views and corners, which are not read


def parse_calibration_file(path: Path) -> Any:
    """Return the file's content as dicts, lists, numbers and strings. Errors omit the path."""
    if not path.is_file():
        raise InputError("there is no such file; give a calibration, or a field of view such as 90")
    suffix = path.suffix.lower()
    if suffix in (".p", ".pkl", ".pickle"):
        raise InputError("a pickle can run code; save it with numpy.savez(mtx=..., dist=...)")
    if suffix == ".npy":
        raise InputError("it holds one array; save both with numpy.savez(mtx=..., dist=...)")
    if suffix == ".npz":
        return _parse_npz(path)
    return read_config_file(path, _parse_text, "YAML, JSON or XML", _MAX_BYTES)


def _parse_text(text: str) -> Any:
    start = text.lstrip()
    if re.search(r"(?im)^\s*camera matrix\s*$", text):
        return _parse_ros_ini(text)
    is_kalibr = re.search(r"(?im)^cam0:", text)  # standard YAML, even below OpenCV's header
    if not is_kalibr and (start.startswith(("<", "%YAML:")) or "opencv-matrix" in text):
        return _parse_opencv_storage(start)
    if start.startswith("{"):
        return json.loads(text)
    return load_yaml(text.replace("!!python/tuple", ""))


def _parse_opencv_storage(text: str) -> Any:
    storage = cv2.FileStorage()
    try:
        storage.open(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    except cv2.error as error:
        raise InputError(f"OpenCV cannot parse it: {str(error).strip()[-160:]}") from None
    return _convert_node(storage.root())


def _convert_node(node: cv2.FileNode) -> Any:
    if node.isMap():
        keys = node.keys()
        if len(set(keys)) < len(keys):
            duplicate = next(key for key in keys if keys.count(key) > 1)
            raise InputError(f"the key {duplicate} occurs twice")
        return {key: _convert_node(node.getNode(key)) for key in keys}
    if node.isSeq():  # at(index) takes linear time, and no value that is read is longer
        return [_convert_node(node.at(index)) for index in range(min(node.size(), 100))]
    if node.isString():
        return node.string().partition(" #")[0].strip()  # OpenCV keeps a trailing comment
    if node.isInt():
        return int(node.real())
    return node.real() if node.isReal() else None


def _parse_npz(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {}
            for member in archive.infolist()[:100]:
                if member.file_size <= _MAX_ARRAY_BYTES:
                    with archive.open(member) as file:
                        arrays[Path(member.filename).stem] = _read_small_array(file)
            return {name: values for name, values in arrays.items() if values is not None}
    except zipfile.BadZipFile as error:
        raise InputError(f"it is not a NumPy archive: {error}") from None


def _read_small_array(file: Any) -> Any:
    try:
        return np.lib.format.read_array(file, allow_pickle=False).squeeze().tolist()
    except ValueError, MemoryError:  # an object array, such as the views' poses
        return None


def _parse_ros_ini(text: str) -> dict[str, list[str]]:
    """Parse `ost.txt`: each key is a line, and its numbers follow. The first camera is used."""
    values: dict[str, list[str]] = {}
    numbers: list[str] = []
    for line in text.splitlines():
        line = line.partition("#")[0].strip()
        if re.match(r"[-+.0-9]", line):
            numbers += line.split()
        elif line:
            numbers = []
            values.setdefault(line, numbers)
    return values
