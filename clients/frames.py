"""Validation and copying of a caller's frames."""

from dataclasses import replace

import numpy as np

from holeshot.protocol import Frame, InputError
from holeshot.protocol.arrays import pack_arrays
from holeshot.protocol.framing import MAX_PAYLOAD_BYTES
from holeshot.protocol.headers import require_image_size


def has_extra_arrays(frame: Frame) -> bool:
    return bool(frame.images or frame.extras) or frame.depth_m is not None


def check_frame(frame: Frame) -> None:
    """Raise InputError if the frame's image or other arrays cannot be sent."""
    image = frame.image
    if not isinstance(image, np.ndarray):
        raise InputError(f"an image must be a numpy array, not {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
        raise InputError(
            f"an image must be RGB as uint8 (height, width, 3), not {image.dtype} {image.shape}"
            + ("; drop alpha with image[..., :3]" if image.shape[2:] == (4,) else "")
        )
    require_image_size(image.shape[1], image.shape[0])
    if has_extra_arrays(frame):
        size = image.nbytes + sum(map(len, pack_arrays(frame, image.nbytes)[1]))
        if size > MAX_PAYLOAD_BYTES:
            raise InputError(
                f"a frame's arrays have {size} bytes; the limit is {MAX_PAYLOAD_BYTES}"
            )


def copy_frame_arrays(frame: Frame) -> Frame:
    return replace(
        frame,
        image=frame.image.copy(),
        images={name: np.array(image) for name, image in frame.images.items()},
        depth_m=None if frame.depth_m is None else np.array(frame.depth_m),
        extras={name: np.array(array) for name, array in frame.extras.items()},
    )
