"""Building a model's input tensors from a frame, as a manifest declares."""

import math
from collections import deque

import cv2
import numpy as np

from holeshot.policies.inference.interface import TensorInfo
from holeshot.policies.manifest import InputSpec
from holeshot.policies.manifest_inference import is_image_source
from holeshot.policies.resize import resize_image
from holeshot.protocol import Frame, Hello, PolicyError
from holeshot.protocol.observations import build_state_observation
from holeshot.protocol.units import GRAVITY_MPS2


class MissingInputError(Exception):
    """A frame lacks what a model input is built from."""


class InputBuilder:
    """Builds one input for one flight, and keeps its frame stack."""

    def __init__(self, tensor: TensorInfo, spec: InputSpec) -> None:
        self._tensor = tensor
        self._source = spec.source or ""
        self._key = self._source.partition(".")[2]
        self._stack: deque[np.ndarray] = deque(maxlen=spec.frame_stack)
        self._imu = np.array([0, 0, 0, 0, 0, GRAVITY_MPS2])
        self._is_spatial = is_image_source(self._source) or self._source == "depth"
        low, high = spec.range if spec.range and is_image_source(self._source) else (0, 255)
        mean, std = np.array(spec.mean or [0.0]), np.array(spec.std or [1.0])
        self._compute_dtype = np.float32 if tensor.dtype.itemsize <= 4 else np.float64
        self._scale = ((high - low) / 255 / std).astype(self._compute_dtype)
        self._offset = ((low - mean) / std).astype(self._compute_dtype)
        self._has_scale = bool((self._scale != 1).any())
        self._has_offset = bool(self._offset.any())
        if tensor.dtype.kind != "f" and (self._has_scale or self._has_offset):
            raise PolicyError(f"the input {tensor.name} is {tensor}, so it cannot be scaled")
        if self._is_spatial:
            self._read_layout(spec.frame_stack)

    def _read_layout(self, frame_stack: int) -> None:
        """Frames are stacked on the channel axis, or on an axis of their own before it."""
        shape = self._tensor.shape
        self._has_stack_axis = len(shape) == 5
        per_frame = (1,) if self._source == "depth" else (1, 3)
        valid_counts = [count * (1 if self._has_stack_axis else frame_stack) for count in per_frame]
        is_plane = self._source == "depth" and len(shape) == 2
        shape = (1, *shape) if is_plane else shape
        self._is_channels_first = len(shape) >= 3 and shape[-3] in valid_counts
        is_valid = 3 <= len(shape) <= 5 and self._is_channels_first != (shape[-1] in valid_counts)
        if not is_valid or (self._has_stack_axis and shape[1] not in (None, frame_stack)):
            raise PolicyError(
                f"the input {self._tensor.name} is {self._tensor}, whose layout is unclear with "
                f"frame_stack = {frame_stack}; expected (batch, channels, height, width) or "
                f"(batch, height, width, channels) with "
                f"{' or '.join(map(str, valid_counts))} channels"
            )
        sizes = list(shape[-3:])
        self._is_grey = sizes.pop(0 if self._is_channels_first else 2) == valid_counts[0]
        self._height, self._width = sizes  # None takes the frame's own size
        if self._is_channels_first:
            self._scale = self._scale[:, None, None]
            self._offset = self._offset[:, None, None]

    def build_tensor(self, frame: Frame, hello: Hello) -> np.ndarray:
        """Raises MissingInputError if the frame lacks the source."""
        array = self._get_source(frame, hello)
        array = self._normalise(self._convert_image(array) if self._is_spatial else array)
        if self._stack.maxlen != 1:
            array = self._stack_frames(array)
        shape = self._tensor.shape
        if self._is_spatial:
            return array.reshape((1, 1, *array.shape)[-len(shape) :])
        if array.ndim == len(shape) - 1 and None in shape[1:]:
            return array[None]
        sizes = [size or 1 for size in shape[:-1]] + [size or -1 for size in shape[-1:]]
        if -1 not in sizes and math.prod(sizes) != array.size:
            raise PolicyError(
                f"the input {self._tensor.name} is {self._tensor}, but {self._source} gives "
                f"{array.size} values"
            )
        return array.reshape(sizes)

    def _get_source(self, frame: Frame, hello: Hello) -> np.ndarray:
        source = self._source
        if source == "image":
            return frame.image
        if source == "imu":
            if frame.imu:
                rows = [(*sample.gyro_radps, *sample.accel_mps2) for sample in frame.imu]
                self._imu = np.mean(rows, axis=0)
            return self._imu
        if source == "depth":
            if frame.depth_m is None:
                raise MissingInputError("the frame has no depth_m")
            return frame.depth_m
        if source in ("odometry", "state"):
            odometry = frame.odometry
            if odometry is None:
                raise MissingInputError("the frame has no odometry")
            if source == "state":
                if frame.next_gate is None:
                    raise MissingInputError("the frame has no next_gate")
                return build_state_observation(hello, frame)
            return np.array(
                [
                    *odometry.position_m,
                    *odometry.velocity_mps,
                    *odometry.world_from_body,
                    *odometry.rates_radps,
                ]
            )
        arrays = frame.images if source.startswith("images.") else frame.extras
        if self._key not in arrays:
            raise MissingInputError(
                f"the frame has no {source}; it has {', '.join(arrays) or 'none'}"
            )
        return arrays[self._key]

    def _convert_image(self, image: np.ndarray) -> np.ndarray:
        size = (self._width or image.shape[1], self._height or image.shape[0])
        if size != image.shape[1::-1]:
            if self._source == "depth":  # averaging would invent surfaces at edges
                image = cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT)
            else:
                image = resize_image(image, *size)
        if image.ndim == 3 and self._is_grey:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        if image.ndim == 2:
            image = image[..., None]
        return image.transpose(2, 0, 1) if self._is_channels_first else image

    def _normalise(self, array: np.ndarray) -> np.ndarray:
        if not (self._has_scale or self._has_offset):
            return np.array(array, self._tensor.dtype, order="C")
        result: np.ndarray = np.array(array, self._compute_dtype, order="C")
        try:
            result *= self._scale
            if self._has_offset:
                result += self._offset
        except ValueError:
            raise PolicyError(
                f"mean and std of the input {self._tensor.name} have {self._offset.size} values, "
                f"which does not fit the shape {array.shape}"
            ) from None
        return result.astype(self._tensor.dtype, copy=False)

    def _stack_frames(self, array: np.ndarray) -> np.ndarray:
        """The first frame fills the stack, as in Gymnasium's FrameStackObservation."""
        self._stack.extend([array] * (1 if self._stack else self._stack.maxlen or 1))
        if self._is_spatial and not self._has_stack_axis:
            return np.concatenate(self._stack, 0 if self._is_channels_first else 2)
        return np.stack(self._stack)
