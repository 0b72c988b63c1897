"""The user's lens: a calibration file as its tool saved it, or a field of view."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from holeshot.connectors.cameras.calibration_formats import (
    FISHEYE_MODELS,
    PINHOLE_MODELS,
    SUPPORTED_MODELS_HINT,
    Table,
    convert_to_opencv_keys,
    get_image_size,
    get_numbers,
    normalise_name,
)
from holeshot.connectors.cameras.calibration_parser import parse_calibration_file
from holeshot.protocol import Camera, InputError
from holeshot.protocol.camera import Lens

# Takes the arguments of CameraCalibration.get_camera.
CameraFactory = Callable[[int, int, tuple[int, int] | None], Camera]

_TII_SIZE = 640, 480  # its files state no size
_MAX_TANGENTIAL = 0.02  # no working lens is decentred enough for a larger p1 or p2
_MATRIX_KEYS = ("cameramatrix", "intrinsicmatrix", "mtx", "k", "intrinsics")
_DISTORTION_KEYS = (
    "distortioncoefficients",
    "distortioncoeffs",
    "distcoeffs",
    "distcoeff",
    "distcoefs",
    "dist",
    "distortion",
    "d",
)
_LENS_BY_MODEL: dict[str, Lens] = {
    **dict.fromkeys(PINHOLE_MODELS, "pinhole"),
    **dict.fromkeys(FISHEYE_MODELS, "fisheye"),
}


@dataclass(frozen=True, slots=True)
class CameraCalibration:
    name: str
    lens: Lens
    fov_deg: float | None = None
    camera: Camera | None = None
    has_size: bool = True  # if False, the width and height of `camera` are placeholders
    default_size: tuple[int, int] | None = None

    def get_camera(
        self, width: int, height: int, stored_size: tuple[int, int] | None = None
    ) -> Camera:
        """Return the camera of square-pixel images of this size.

        Args:
            stored_size: The size before a video's non-square pixels were resampled. A
                calibration may have been made at either size.

        Raises:
            InputError: If the calibration has another aspect ratio, or its size is unknown.
        """
        try:
            if self.camera is None:
                return Camera.from_fov(width, height, self.fov_deg or 0, self.lens)
            sizes = [(width, height), *([stored_size] if stored_size else [])]
            camera = self.camera if self.has_size else self._infer_size(self.camera, sizes)
            aspect = camera.width / camera.height
            size = min(sizes, key=lambda size: abs(size[0] / size[1] - aspect))
            return camera.scale_to_size(*size).stretch_to_size(width, height)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def _infer_size(self, camera: Camera, sizes: list[tuple[int, int]]) -> Camera:
        """Choose the size whose centre is near the principal point."""

        def get_offset(size: tuple[int, int]) -> float:
            return max(abs(camera.cx / size[0] - 0.5), abs(camera.cy / size[1] - 0.5))

        frame_size = min(sizes, key=get_offset)
        for size, tolerance in (frame_size, 0.04), (self.default_size, 0.1), (frame_size, 0.08):
            if size and get_offset(size) < tolerance:
                return replace(camera, width=size[0], height=size[1])
        raise InputError(
            f"it has no image size, and its principal point ({camera.cx:.0f}, {camera.cy:.0f}) "
            f"is not the centre of a {frame_size[0]}x{frame_size[1]} frame; add image_width and "
            "image_height to it"
        )


def read_calibration(spec: str | Path) -> CameraCalibration:
    """Read a `--camera` value.

    Args:
        spec: A file, or a horizontal field of view in degrees. `fisheye:` or `pinhole:` may
            precede either.

    Raises:
        InputError: If the file is unreadable or ambiguous, or its lens model is unsupported.
    """
    prefix, _, rest = str(spec).partition(":")
    has_prefix = prefix.lower() in ("pinhole", "fisheye")
    requested_lens = _LENS_BY_MODEL[prefix.lower()] if has_prefix else None
    name = rest if has_prefix else str(spec)
    if re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", name):
        lens = requested_lens or "pinhole"
        calibration = CameraCalibration(f"--camera {spec}", lens, float(name))
        calibration.get_camera(2, 2)  # validates the field of view
        return calibration
    try:
        table = convert_to_opencv_keys(parse_calibration_file(Path(name)))
        return _build_calibration(table, name, requested_lens)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _build_calibration(table: Table, name: str, requested_lens: Lens | None) -> CameraCalibration:
    if normalise_name(model := table.get("cameramodel", "pinhole")) != "pinhole":
        raise InputError(f"the camera model {model} is not supported; {SUPPORTED_MODELS_HINT}")
    fx, fy, cx, cy = _get_intrinsics(get_numbers(table, _MATRIX_KEYS))
    distortion = get_numbers(table, _DISTORTION_KEYS)
    lens = _get_lens(table, distortion, requested_lens)
    size = get_image_size(table)
    coefficients = _validate_coefficients(lens, distortion or [])
    camera = Camera(*size or (1, 1), fx, fy, cx, cy, lens, coefficients)
    if size and not (0 < cx < size[0] and 0 < cy < size[1]):
        raise InputError(
            f"its principal point ({cx:.0f}, {cy:.0f}) is outside its {size[0]}x{size[1]} image"
        )
    default_size = _TII_SIZE if "mtx" in table else None
    return CameraCalibration(name, lens, None, camera, bool(size), default_size)


def _get_intrinsics(matrix: list[float] | None) -> list[float]:
    match matrix:
        case [fx, fy, cx, cy]:
            return [fx, fy, cx, cy]
        case [fx, skew, cx, 0, fy, cy, 0, 0, 1] if abs(skew) <= 0.005 * abs(fx):
            return [fx, fy, cx, cy]
        case None:
            raise InputError(
                "it has no camera matrix in a layout of OpenCV, ROS, Kalibr, Gyroflow, ORB-SLAM, "
                "VINS, Basalt, AirSim or TII"
            )
    raise InputError("its camera matrix must be [fx 0 cx, 0 fy cy, 0 0 1], row by row")


def _get_lens(table: Table, distortion: list[float] | None, requested_lens: Lens | None) -> Lens:
    model = table.get("distortionmodel") or table.get("model")
    if model is None and "fisheyemodel" in table:  # OpenCV's sample program
        model = "pinhole" if normalise_name(table["fisheyemodel"]) in ("0", "false") else "fisheye"
    if distortion is None and normalise_name(model or "") != "none":
        raise InputError("it has no distortion_coefficients; write five zeros if the lens has none")
    if model is None:
        return requested_lens or _infer_lens(distortion or [])
    lens = _LENS_BY_MODEL.get(normalise_name(model))
    if lens is None:
        raise InputError(f"the lens model {model} is not supported; {SUPPORTED_MODELS_HINT}")
    if requested_lens not in (None, lens):
        raise InputError(f"its lens model is {model}, not {requested_lens}")
    return lens


def _infer_lens(distortion: list[float]) -> Lens:
    if len(distortion) != 4:
        return "pinhole"
    if max(map(abs, distortion[2:])) > _MAX_TANGENTIAL:
        return "fisheye"
    raise InputError(
        "it names no lens model, and four coefficients fit both a fish-eye and a pinhole; "
        "choose with --camera fisheye:FILE or --camera pinhole:FILE"
    )


def _validate_coefficients(lens: Lens, distortion: list[float]) -> tuple[float, ...]:
    max_count = 4 if lens == "fisheye" else 8
    valid_counts = (4, 5) if lens == "fisheye" else (0, 4, 5, 8, 12, 14)
    if len(distortion) not in valid_counts or any(distortion[max_count:]):
        expected = "4" if lens == "fisheye" else "4, 5 or 8"
        raise InputError(
            f"a {lens} lens with {len(distortion)} coefficients is not supported; it takes "
            f"{expected}"
        )
    return tuple(distortion[:max_count])
