"""Vehicle files: the Hello's `vehicle` keys, and the physical parameters of an airframe."""

import math
import tomllib
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from holeshot.protocol import InputError, Vehicle
from holeshot.protocol.codec import parse_dataclass
from holeshot.protocol.units import GRAVITY_MPS2, Vector, require_within
from holeshot.simulators.airframe import RESPONSE_PER_MOTOR_LAG, Airframe
from holeshot.simulators.config_files import read_config_file

_MIN_THRUST_MPS2 = 10.0
_RADIUS_PER_ARM = 1.25


@dataclass(frozen=True)
class _VehicleFile:
    mass_kg: float | None = None
    thrust_to_weight: float | None = None
    arm_m: float | None = None
    inertia_kgm2: Vector | None = None
    torque_per_thrust_m: float | None = None
    motor_lag_s: float | None = None
    rotor_drag_per_s: float | None = None
    body_drag_per_m: float | None = None
    max_thrust_mps2: float | None = None
    max_rates_radps: Vector | None = None
    stick_tilt_rad: float | None = None
    stick_climb_mps: float | None = None
    stick_yaw_radps: float | None = None
    radius_m: float | None = None
    drag_per_s: float | None = None
    response_s: float | None = None


def load_vehicle(path: Path, default: Vehicle) -> Vehicle:
    """Return what a Hello declares for the vehicle file at `path`. Omitted keys keep `default`.

    Raises:
        InputError: If the file is invalid, or the vehicle cannot hover.
    """
    try:
        values = _read_values(path)
        declared = {field.name for field in fields(Vehicle)}
        return replace(default, **{key: values[key] for key in declared & values.keys()})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def load_airframe(path: Path | str, default: Airframe) -> Airframe:
    """Return the airframe in the vehicle file at `path`. Omitted keys keep or scale `default`.

    Raises:
        InputError: If the file is invalid, or the vehicle cannot hover or be controlled.
    """
    try:
        values = _read_values(Path(path))
        physical = {field.name for field in fields(Airframe)}
        airframe = replace(default, **{key: values[key] for key in physical & values.keys()})
        arm_ratio = airframe.arm_m / default.arm_m
        if "inertia_kgm2" not in values:
            scale = airframe.mass_kg / default.mass_kg * arm_ratio**2
            x, y, z = default.inertia_kgm2
            airframe = replace(airframe, inertia_kgm2=(x * scale, y * scale, z * scale))
        if "torque_per_thrust_m" not in values:
            torque_per_thrust_m = default.torque_per_thrust_m * arm_ratio
            airframe = replace(airframe, torque_per_thrust_m=torque_per_thrust_m)
        _validate_airframe(airframe)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return airframe


def format_airframe(airframe: Airframe) -> str:
    """Return the text of a vehicle file that `load_airframe` reads back."""
    values = {key: value for key, value in asdict(airframe).items() if value is not None}
    return "".join(
        f"{key} = {list(value) if isinstance(value, tuple) else value}\n"
        for key, value in values.items()
    )


def _read_values(path: Path) -> dict[str, Any]:
    """Return the file's values, with each quantity that has two keys under both."""
    try:
        data = read_config_file(path, tomllib.loads, "TOML")
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}") from None
    file = parse_dataclass(_VehicleFile, data, "the vehicle", refuse="unknown")
    values = {key: value for key, value in asdict(file).items() if value is not None}
    for key, low, high in (
        ("mass_kg", 0.005, 500),
        ("arm_m", 0.01, 5),
        ("motor_lag_s", 0.005, 0.5),
        ("torque_per_thrust_m", 0.001, 1),
        ("rotor_drag_per_s", 0, 10),
    ):
        require_within(key, values.get(key, low), low, high)
    for key, scale in ("thrust_to_weight", GRAVITY_MPS2), ("max_thrust_mps2", 1.0):
        if key in values and not values[key] * scale >= _MIN_THRUST_MPS2:
            minimum = _MIN_THRUST_MPS2 / scale
            raise InputError(
                f"{key} = {values[key]:g} cannot hover; it must be {minimum:.3g} or more"
            )
        require_within(key, values.get(key, 0), 0, 500 / scale)
    _link_keys(values, "thrust_to_weight", "max_thrust_mps2", GRAVITY_MPS2)
    _link_keys(values, "rotor_drag_per_s", "drag_per_s", 1.0)
    if "motor_lag_s" in values:
        values.setdefault("response_s", RESPONSE_PER_MOTOR_LAG * values["motor_lag_s"])
    elif "response_s" in values:
        values["motor_lag_s"] = values["response_s"] / RESPONSE_PER_MOTOR_LAG
    if "arm_m" in values:
        values.setdefault("radius_m", _RADIUS_PER_ARM * values["arm_m"])
    return values


def _link_keys(values: dict[str, Any], key: str, other_key: str, factor: float) -> None:
    """Fill in whichever key is missing, given `values[other_key] == factor * values[key]`."""
    if key in values:
        expected = factor * values[key]
        if not math.isclose(values.setdefault(other_key, expected), expected, rel_tol=0.02):
            raise InputError(
                f"{key} = {values[key]:g} means {other_key} = {expected:g}, not "
                f"{values[other_key]:g}; remove one of them"
            )
    elif other_key in values:
        values[key] = values[other_key] / factor


def _validate_airframe(airframe: Airframe) -> None:
    response_s = airframe.vehicle.response_s  # this also checks the declared values
    require_within("response_s", response_s, 0.006, 1)
    if not 0.5 <= response_s / airframe.motor_lag_s <= 10:
        raise InputError(
            f"response_s = {response_s:g} must be 0.5 to 10 times motor_lag_s = "
            f"{airframe.motor_lag_s:g}"
        )
    reference_kgm2 = airframe.mass_kg * airframe.arm_m**2
    if not all(0.01 <= inertia / reference_kgm2 <= 5 for inertia in airframe.inertia_kgm2):
        raise InputError(
            f"inertia_kgm2 = {list(airframe.inertia_kgm2)} does not fit mass_kg and arm_m; each "
            f"value must be from {0.01 * reference_kgm2:.2g} to {5 * reference_kgm2:.2g}"
        )
