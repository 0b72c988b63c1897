"""Each calibration tool's layout, converted to OpenCV's keys.

Keys are normalised: in lower case, without spaces, underscores or hyphens.
"""

import re
from collections.abc import Iterable
from typing import Any

from holeshot.protocol import Camera, InputError

Table = dict[str, Any]

SUPPORTED_MODELS_HINT = "calibrate as radial-tangential or as equidistant"
_RADTAN_KEYS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_FISHEYE_KEYS = ("k1", "k2", "k3", "k4")
FISHEYE_MODELS = (
    "fisheye",
    "equidistant",
    "equi",
    "opencvfisheye",
    "kannalabrandt",
    "kannalabrandt8",
    "kb4",
)
PINHOLE_MODELS = (
    "pinhole",
    "plumbbob",
    "rationalpolynomial",
    "radtan",
    "radialtangential",
    "none",
    "opencvstandard",
    "rectified",
    "pinholeradtan8",
)
_AIRSIM_DEFAULTS = {"width": 256, "height": 144, "fovdegrees": 90}


def convert_to_opencv_keys(content: object) -> Table:
    """Return the first camera of a parsed file, with OpenCV's normalised keys."""
    table = normalise_keys(content)
    if "cam0" in table:  # Kalibr
        return normalise_keys(table["cam0"])
    if "fisheyeparams" in table:
        return _convert_gyroflow(table)
    if "camera.fx" in table or "camera1.fx" in table:
        return _convert_orb_slam(table)
    if "modeltype" in table:
        return _convert_vins(table)
    if "value0" in table:
        return _convert_basalt(normalise_keys(table["value0"]))
    if "settingsversion" in table:
        return _convert_airsim(table)
    return table


def _convert_gyroflow(table: Table) -> Table:
    stretches = table.get("inputhorizontalstretch") or 1, table.get("inputverticalstretch") or 1
    if table.get("digitallens") or stretches != (1, 1):
        raise InputError("a digital lens or a stretch is not supported; film in a plain mode")
    parameters = normalise_keys(table["fisheyeparams"])
    matrix = get_numbers(parameters, ["cameramatrix"]) or []
    size = get_image_size(table)
    if len(matrix) == 9:  # as in get_camera_matrix_internal of Gyroflow's lens_profile.rs
        if size and not table.get("asymmetrical"):
            matrix[2], matrix[5] = size[0] / 2, size[1] / 2
        if table.get("crop"):
            crop = _get_number(table, "crop")
            matrix[0], matrix[4] = matrix[0] / crop, matrix[4] / crop
    return {
        **parameters,
        "cameramatrix": matrix,
        "resolution": size and list(size),
        "distortionmodel": table.get("distortionmodel") or "fisheye",
    }


def _convert_orb_slam(table: Table) -> Table:
    camera = {
        key.removeprefix(prefix): value
        for prefix in ("camera.", "camera1.")
        for key, value in table.items()
        if key.startswith(prefix)
    }
    return camera | _convert_named_parameters(camera, camera.get("type", "pinhole"))


def _convert_vins(table: Table) -> Table:
    model = table["modeltype"]
    parameters = normalise_keys(table.get("projectionparameters"))
    parameters |= normalise_keys(table.get("distortionparameters"))
    if normalise_name(model) == "kannalabrandt":  # its k2 to k5 are OpenCV's k1 to k4
        names = {"fx": "mu", "fy": "mv", "cx": "u0", "cy": "v0"}
        names |= {"k1": "k2", "k2": "k3", "k3": "k4", "k4": "k5"}
        parameters = {name: _get_number(parameters, key) for name, key in names.items()}
    return table | _convert_named_parameters(parameters, model)


def _convert_basalt(table: Table) -> Table:
    match table.get("intrinsics"), table.get("resolution"):
        case [{"camera_type": model, "intrinsics": parameters}, *_], [size, *_]:
            converted = _convert_named_parameters(normalise_keys(parameters), model)
            return converted | {"resolution": size}
    raise InputError("its value0 needs the intrinsics and the resolution of a Basalt calibration")


def _convert_named_parameters(parameters: Table, model: object) -> Table:
    is_fisheye = normalise_name(model) in FISHEYE_MODELS
    if not is_fisheye and normalise_name(model) not in PINHOLE_MODELS:
        raise InputError(f"the lens model {model} is not supported; {SUPPORTED_MODELS_HINT}")
    keys = _FISHEYE_KEYS if is_fisheye else _RADTAN_KEYS
    return {
        "cameramatrix": [_get_number(parameters, key) for key in ("fx", "fy", "cx", "cy")],
        "distortioncoefficients": [parameters.get(key, 0) for key in keys],
        "distortionmodel": model,
    }


def _convert_airsim(table: Table) -> Table:
    """Use the scene camera that the vehicles declare, or else CameraDefaults."""
    defaults = _AIRSIM_DEFAULTS | _get_airsim_scene_settings(table.get("cameradefaults"))
    cameras = [
        defaults | _get_airsim_scene_settings(camera)
        for vehicle in normalise_keys(table.get("vehicles")).values()
        for camera in normalise_keys(normalise_keys(vehicle).get("cameras")).values()
    ]
    modes = {
        tuple(_get_number(settings, key) for key in _AIRSIM_DEFAULTS)
        for settings in cameras or [defaults]
    }
    if len(modes) > 1:
        raise InputError(
            "its cameras differ in size or FOV_Degrees; give the field of view of the one that "
            "made these images, as in --camera 90"
        )
    width, height, fov_deg = modes.pop()
    camera = Camera.from_fov(int(width), int(height), fov_deg)
    return {
        "cameramatrix": [camera.fx, camera.fy, camera.cx, camera.cy],
        "distortionmodel": "none",
        "resolution": [width, height],
    }


def _get_airsim_scene_settings(camera: object) -> Table:
    entries = normalise_keys(camera).get("capturesettings")
    tables = map(normalise_keys, entries if isinstance(entries, list) else [])
    return next((table for table in tables if table.get("imagetype", 0) == 0), {})


def get_image_size(table: Table) -> tuple[int, int] | None:
    """Return (width, height) from any of the usual keys, or None if the table has none."""
    size_keys = ("resolution", "cameraresolution", "calibdimension", "imagesize", "size", "dim")
    nested: Table = next((table[key] for key in size_keys if isinstance(table.get(key), dict)), {})
    for candidate in table, normalise_keys(nested):
        width = get_numbers(candidate, ("imagewidth", "width", "w"))
        height = get_numbers(candidate, ("imageheight", "height", "h"))
        if width or height:
            size: list[float] | None = (width or []) + (height or [])
            break
    else:
        size = get_numbers(table, size_keys)
    if size is not None and (len(size) != 2 or not all(side.is_integer() for side in size)):
        raise InputError(f"its image size must be two integers, width then height, not {size}")
    return (int(size[0]), int(size[1])) if size else None


def get_numbers(table: Table, keys: Iterable[str]) -> list[float] | None:
    """Return the number, list, rows or OpenCV matrix under the first present key, flattened."""
    key = next((key for key in keys if table.get(key) is not None), None)
    if key is None:
        return None
    value = normalise_keys(table[key]).get("data") if isinstance(table[key], dict) else table[key]
    rows: list[Any] = value if isinstance(value, list) else [value]
    try:
        return [
            float(item) for row in rows[:99] for item in (row if isinstance(row, list) else [row])
        ]
    except TypeError, ValueError, OverflowError:
        raise InputError(f"its {key} must hold numbers") from None


def _get_number(table: Table, key: str) -> float:
    match get_numbers(table, [key]):
        case [number]:
            return number
    raise InputError(f"its {key} is missing, or is not one number")


def normalise_keys(content: object) -> Table:
    if not isinstance(content, dict):
        return {}
    return {normalise_name(key): value for key, value in content.items()}


def normalise_name(name: object) -> str:
    return "" if isinstance(name, list | dict) else re.sub(r"[\s_-]", "", str(name)).lower()
