"""Fits a vehicle file to the controls, IMU samples and odometry of a recording."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import bilinear, lfilter

from holeshot.bridge.recording.reader import Step
from holeshot.protocol import Hello, InputError
from holeshot.protocol.rotations import invert_quaternion, rotate_vector
from holeshot.protocol.units import GRAVITY_MPS2

_GRID_STEP_S = 0.001
_SETTLING_S = 0.3  # samples are used once rates have been flown for this long
_MIN_DURATION_S = 2.0
_MAX_RELATIVE_ERROR = 0.15  # a larger standard error leaves the key out
_MAX_DRAG_ERROR = {"rotor_drag_per_s": 0.02, "body_drag_per_m": 0.001}  # also good near zero
_ERROR_INFLATION = 3.0  # for residuals that are correlated from one sample to the next


@dataclass(frozen=True, slots=True)
class VehicleFit:
    estimates: dict[str, tuple[float, float]]  # by key: the value and its standard error
    duration_s: float
    accel_residual_mps2: float  # root mean square

    def is_determined(self, key: str) -> bool:
        value, error = self.estimates.get(key, (0.0, np.inf))
        return error <= max(_MAX_RELATIVE_ERROR * value, _MAX_DRAG_ERROR.get(key, 0.0))


@dataclass(frozen=True, slots=True)
class _FlightData:
    grid_s: np.ndarray
    commands: np.ndarray  # thrust and body rates, on `grid_s`
    times_s: np.ndarray  # of the IMU samples that follow a flown command
    gyro_radps: np.ndarray
    accel_mps2: np.ndarray
    velocity_mps: np.ndarray | None  # in body axes

    def apply_lag(self, values: np.ndarray, time_constant_s: float, delay_s: float) -> np.ndarray:
        """Return `values` on `grid_s` after a first-order lag and a delay, at `times_s`."""
        gain = -np.expm1(-_GRID_STEP_S / time_constant_s)
        filtered = lfilter([gain], [1, gain - 1], values - values[0]) + values[0]
        return np.interp(self.times_s - delay_s, self.grid_s, filtered)


def fit_vehicle(hello: Hello, steps: Iterable[Step]) -> VehicleFit:
    """Estimate thrust, lags and, if the odometry has velocities, drag.

    Raises:
        InputError: If the flight has under 2 s of IMU samples while rates were flown.
    """
    data = _collect_data(hello, list(steps))
    estimates, residual_mps2 = _fit_forces(data, hello.vehicle.max_thrust_mps2)
    estimates["response_s"] = _fit_response(data, hello.vehicle.max_rates_radps)
    duration_s = len(data.times_s) * float(np.median(np.diff(data.times_s)))
    return VehicleFit(estimates, duration_s, residual_mps2)


def format_fit(fit: VehicleFit, hello: Hello) -> str:
    """Return a vehicle file with the determined keys, and the limits that `hello` declared."""
    lines = [
        f"# Fitted to {fit.duration_s:.1f} s of flight; the accelerometer's residual is "
        f"{fit.accel_residual_mps2:.2f} m/s^2."
    ]
    for key in "thrust_to_weight", "motor_lag_s", "response_s", *_MAX_DRAG_ERROR:
        if fit.is_determined(key):
            value, error = fit.estimates[key]
            lines.append(f"{key} = {round(value, 4)}  # standard error {error:.1g}")
        else:
            lines.append(f"# {key} is not determined by this flight")
    vehicle = hello.vehicle
    lines += ["", "# As the flight's Hello declared them."]
    lines.append(f"max_rates_radps = {list(vehicle.max_rates_radps)}")
    for key in "stick_tilt_rad", "stick_climb_mps", "stick_yaw_radps", "radius_m":
        lines.append(f"{key} = {getattr(vehicle, key)}")
    return "\n".join([*lines, ""])


def _collect_data(hello: Hello, steps: list[Step]) -> _FlightData:
    samples = {sample.time_s: sample for step in steps for sample in step.header.imu}
    if len(samples) < 2:
        raise InputError("the recording has no IMU samples, which the fit needs")
    imu = np.array([(t, *s.gyro_radps, *s.accel_mps2) for t, s in sorted(samples.items())])
    # A sample is the mean over the interval that it ends.
    times_s = imu[:, 0] - np.median(np.diff(imu[:, 0])) / 2
    grid_s, commands, is_flown = _resample_commands(hello, steps, times_s)
    unflown_s = np.append(grid_s[0], grid_s[~is_flown])
    since_unflown_s = times_s - unflown_s[np.searchsorted(unflown_s, times_s, "right") - 1]
    is_used = (since_unflown_s > _SETTLING_S) & np.isfinite(imu).all(axis=1)
    if is_used.sum() * np.median(np.diff(times_s)) < _MIN_DURATION_S:
        raise InputError(
            f"the recording has under {_MIN_DURATION_S:g} s flown by thrust and body rates; "
            "record a policy that gives rates, such as corners"
        )
    times_s = times_s[is_used]
    velocity_mps = _resample_body_velocity(steps, times_s)
    return _FlightData(grid_s, commands, times_s, imu[is_used, 1:4], imu[is_used, 4:], velocity_mps)


def _resample_commands(
    hello: Hello, steps: list[Step], times_s: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a uniform time grid, the command at each time, and whether it was flown as rates."""
    if times_s[-1] - times_s[0] > 3600:
        raise InputError("the IMU's timestamps span more than an hour; record a shorter flight")
    rows = [(-np.inf, 0.0, 0.0, 0.0, 0.0, 0.0)]
    for step in steps:
        if reply := step.reply:
            header = step.header
            applied_s = header.captured_s + (0.0 if hello.lockstep else reply.latency_s)
            applied_s = max(applied_s, header.imu[-1].time_s if header.imu else 0.0, rows[-1][0])
            is_flown = reply.control.kind == "rates" and reply.status != "failsafe"
            is_flown &= not header.overridden
            values = reply.control.values if is_flown else (0.0,) * 4
            rows.append((applied_s, *values, is_flown))
    table = np.array(rows)
    grid_s = np.arange(times_s[0], times_s[-1] + _GRID_STEP_S, _GRID_STEP_S)
    held = table[np.searchsorted(table[:, 0], grid_s + _GRID_STEP_S / 2) - 1]
    return grid_s, held[:, 1:5], held[:, 5] > 0


def _resample_body_velocity(steps: list[Step], times_s: np.ndarray) -> np.ndarray | None:
    rows = [
        (step.header.captured_s, *rotate_vector(body_from_world, odometry.velocity_mps))
        for step in steps
        if (odometry := step.header.odometry)
        for body_from_world in [invert_quaternion(odometry.world_from_body)]
    ]
    table = np.array([row for row in rows if np.isfinite(row).all()])
    if len(table) < len(steps) / 2:
        return None
    return np.column_stack([np.interp(times_s, table[:, 0], column) for column in table.T[1:]])


def _fit_forces(
    data: _FlightData, declared_thrust_mps2: float
) -> tuple[dict[str, tuple[float, float]], float]:
    """Fit the built-in quad's force model, in which drag grows with the rotors' speed."""
    velocity_mps = data.velocity_mps
    commanded_speeds = np.sqrt(data.commands[:, 0])

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        thrust_to_weight, lag_s, delay_s, *drag = parameters
        speeds = data.apply_lag(commanded_speeds, lag_s, delay_s)
        residuals = -data.accel_mps2
        residuals[:, 2] += thrust_to_weight * GRAVITY_MPS2 * speeds**2
        if velocity_mps is None:
            return residuals[:, 2]
        drag_per_s = drag[0] * speeds * np.sqrt(thrust_to_weight)
        drag_per_s += drag[1] * np.linalg.norm(velocity_mps, axis=1)
        return (residuals - drag_per_s[:, None] * velocity_mps).ravel()

    ranges = {
        "thrust_to_weight": (0.5, declared_thrust_mps2 / GRAVITY_MPS2, 51.0),
        "motor_lag_s": (0.005, 0.03, 0.5),
        "delay_s": (-0.01, 0.005, 0.2),
    }
    if velocity_mps is not None:
        ranges |= {"rotor_drag_per_s": (0.0, 0.2, 10.0), "body_drag_per_m": (0.0, 0.005, 1.0)}
    values, covariance, residual_mps2 = _solve(compute_residuals, ranges.values())
    errors = np.sqrt(covariance.diagonal())
    pairs = zip(values.tolist(), errors.tolist(), strict=True)
    return dict(zip(ranges, pairs, strict=True)), residual_mps2


def _fit_response(data: _FlightData, max_rates_radps: tuple[float, ...]) -> tuple[float, float]:
    """Return the mean lag of the roll and pitch rates, and its standard error."""
    limits_radps = np.array(max_rates_radps[:2])
    commands_radps = np.clip(data.commands[:, 1:3], -limits_radps, limits_radps)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        lag_s, delay_s, damping_ratio = parameters
        denominator = [(lag_s / (2 * damping_ratio)) ** 2, lag_s, 1]  # second order, of mean lag_s
        filtered = lfilter(*bilinear([1], denominator, 1 / _GRID_STEP_S), commands_radps, axis=0)
        predicted = [np.interp(data.times_s - delay_s, data.grid_s, axis) for axis in filtered.T]
        return (np.column_stack(predicted) - data.gyro_radps[:, :2]).ravel()

    ranges = (0.004, 0.03, 0.5), (-0.01, 0.005, 0.2), (0.2, 0.8, 3.0)
    values, covariance, _ = _solve(compute_residuals, ranges)
    return float(values[:2].sum()), float(np.sqrt(abs(covariance[:2, :2].sum())))


def _solve(
    compute_residuals: Callable[[np.ndarray], np.ndarray],
    ranges: Iterable[tuple[float, float, float]],
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the parameters, their covariance and the RMS residual. A range is (low, start, high).

    The loss is robust, because the model does not hold on the ground or in a crash.
    """
    low, start, high = np.transpose(list(ranges))
    result = least_squares(
        compute_residuals, start, bounds=(low, high), loss="soft_l1", x_scale=start
    )
    variance = float(np.mean(result.fun**2))
    # The ranges act as a weak prior, so that an unobservable parameter gets a large error.
    information = result.jac.T @ result.jac / (_ERROR_INFLATION**2 * variance + 1e-12)
    return result.x, np.linalg.inv(information + np.diag((high - low) ** -2.0)), variance**0.5
