"""Converts an openpi observation to a frame's header and payload."""

import contextlib
import reprlib
from collections.abc import Iterator
from typing import Any

import msgpack
import numpy as np

from holeshot.protocol import Frame, InputError
from holeshot.protocol.arrays import pack_arrays
from holeshot.protocol.headers import Encoding, FrameHeader

IMAGE_KEYS = ("image", "observation/image")
DEPTH_KEYS = ("depth_m", "observation/depth_m")
_ENCODINGS: dict[int, Encoding] = {1: "grey", 3: "rgb", 4: "rgba"}
_MAX_NESTING = 4
_MAX_LIST_ITEMS = 4096
_MAX_MAP_KEYS = 256
_NUMERIC_DTYPES = {np.dtype(order + code).str for code in "?bBhHiIqQefd" for order in "<>"}

type EncodedArray = dict[bytes, Any]


def decode_observation(
    request: bytes | str, frame_id: int, captured_s: float
) -> tuple[FrameHeader, memoryview]:
    """Raises InputError if there is no single main image, or an array is malformed."""
    observation = None
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        observation = msgpack.unpackb(
            request, max_array_len=_MAX_LIST_ITEMS, max_map_len=_MAX_MAP_KEYS
        )
    if type(observation) is not dict:
        raise InputError("an observation must be a msgpack map, in a binary message")
    arrays = dict(_find_arrays(observation, "", _MAX_NESTING))
    names = [name for name in IMAGE_KEYS if name in arrays][:1] or [
        name for name, array in arrays.items() if _has_three_axes(array)
    ]
    if len(names) != 1:
        raise InputError(
            f"put the camera's image, a numpy array, under {' or '.join(map(repr, IMAGE_KEYS))}; "
            f"this observation has {reprlib.repr(list(arrays or observation))}"
        )
    image = _decode_main_image(names[0], arrays.pop(names[0]))
    height, width, channel_count = image.shape
    header = FrameHeader(frame_id, width, height, _ENCODINGS[channel_count], captured_s)
    payload = image.data.cast("B")
    header.arrays, buffers = pack_arrays(_build_frame(image, arrays), len(payload))
    return header, memoryview(b"".join([payload, *buffers])) if buffers else payload


def _build_frame(image: np.ndarray, arrays: dict[str, EncodedArray]) -> Frame:
    images = {}
    extras = {}
    depth_m = None
    for name, encoded in arrays.items():
        if not _is_numeric(encoded):  # such as a prompt
            continue
        array = _decode_array(name, encoded)
        if name in DEPTH_KEYS:
            depth_m = array
        elif array.dtype == np.uint8 and array.ndim == 3 and 3 in array.shape[::2] and array.size:
            images[name] = array if array.shape[2] == 3 else array.transpose(1, 2, 0)
        else:
            extras[name] = array
    return Frame(image, images=images, depth_m=depth_m, extras=extras)


def _find_arrays(
    tree: dict[Any, Any], prefix: str, nesting: int
) -> Iterator[tuple[str, EncodedArray]]:
    for key, value in tree.items():
        if type(value) is dict and b"__ndarray__" in value:
            yield f"{prefix}{key}", value
        elif type(value) is dict and nesting:
            yield from _find_arrays(value, f"{prefix}{key}/", nesting - 1)


def _has_three_axes(array: EncodedArray) -> bool:
    shape = array.get(b"shape")
    return type(shape) is list and len(shape) == 3


def _is_numeric(array: EncodedArray) -> bool:
    dtype = array.get(b"dtype")
    return type(dtype) is str and dtype in _NUMERIC_DTYPES


def _decode_array(name: str, array: EncodedArray) -> np.ndarray:
    """Only raw bytes are read, so an array of objects cannot be unpickled."""
    try:
        return np.frombuffer(array[b"data"], array[b"dtype"]).reshape(array[b"shape"])
    except KeyError, ValueError, TypeError:
        raise InputError(f"the bytes of {reprlib.repr(name)} do not match its shape") from None


def _decode_main_image(name: str, array: EncodedArray) -> np.ndarray:
    if array.get(b"dtype") == "|u1" and _has_three_axes(array):
        image = _decode_array(name, array)
        if image.shape[2] in _ENCODINGS:
            return image
        if image.shape[0] == 3:  # as openpi's ALOHA example sends
            return np.ascontiguousarray(image.transpose(1, 2, 0))
    raise InputError(
        f"{reprlib.repr(name)} must be RGB as uint8 (height, width, 3), not "
        f"{reprlib.repr(array.get(b'dtype'))} {reprlib.repr(array.get(b'shape'))}; "
        "openpi_client.image_tools.convert_to_uint8 converts floats"
    )
