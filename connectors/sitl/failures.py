"""The failures of docs/real-vehicles.md: how to inject each one, and how it must end."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from holeshot.connectors.autopilots.handover import Phase
from holeshot.connectors.common.state_buffer import get_cos_tilt
from holeshot.connectors.sitl.flight import SitlFlight
from holeshot.connectors.sitl.simulation import SitlError

_ACCELERATION_TIMEOUT_S = 3.0
_MAX_ATTEMPTS = 10
_OBSERVATION_S = 2.5
_INTERRUPTION_S = 0.5
_MAX_HOVER_SPEED_MPS = 0.5
_MAX_TILT_RAD = 0.35
_MAX_HEIGHT_CHANGE_M = 1.0
_MAX_SINK_RATE_MPS = 2.5


@dataclass(frozen=True, slots=True)
class Failure:
    inject: Callable[[SitlFlight], AbstractContextManager[None]]  # leaving it repairs the failure
    final_phase: Phase
    timeout_s: float = 0.6  # for the policy to lose control
    holds_height: bool = True  # False if the firmware's own failsafe lands or returns home


@contextlib.contextmanager
def _set_flag(target: object, name: str) -> Iterator[None]:
    setattr(target, name, True)
    try:
        yield
    finally:
        setattr(target, name, False)


@contextlib.contextmanager
def _toggle(set_state: Callable[[bool], None], failed_state: bool) -> Iterator[None]:
    set_state(failed_state)
    try:
        yield
    finally:
        set_state(not failed_state)


@contextlib.contextmanager
def _interrupt_uplink(flight: SitlFlight) -> Iterator[None]:
    with _set_flag(flight.simulation.connector_port, "is_uplink_cut"):
        time.sleep(_INTERRUPTION_S)
    yield


@contextlib.contextmanager
def _stall(flight: SitlFlight) -> Iterator[None]:
    flight.vehicle.stall(_INTERRUPTION_S)
    yield


@contextlib.contextmanager
def _cut_link(flight: SitlFlight) -> Iterator[None]:
    """To the firmware, this is the same as the death of holeshot's process."""
    port = flight.simulation.connector_port
    with _set_flag(port, "is_uplink_cut"), _set_flag(port, "is_downlink_cut"):
        yield


@contextlib.contextmanager
def _stop(flight: SitlFlight) -> Iterator[None]:
    flight.vehicle.stopped = True  # as the handler of SIGINT does
    yield


FAILURES = {
    "policy": Failure(lambda flight: _set_flag(flight.vehicle, "is_policy_failing"), "hover"),
    "bridge": Failure(lambda flight: _set_flag(flight.vehicle, "is_bridge_lost"), "hover"),
    "camera": Failure(lambda flight: _set_flag(flight.camera, "is_stopped"), "hover"),
    "frozen-image": Failure(lambda flight: _set_flag(flight.camera, "is_frozen"), "hover"),
    "ctrl-c": Failure(_stop, "hover"),
    # An estimator flies on by dead reckoning for some seconds before it reports the loss.
    "position": Failure(
        lambda flight: _toggle(flight.simulation.set_position_source, False), "silent", 15.0, False
    ),
    "radio": Failure(
        lambda flight: _toggle(flight.simulation.set_radio, False), "silent", 5.0, False
    ),
    "angle-mode": Failure(lambda flight: _toggle(flight.simulation.set_angle_mode, True), "silent"),
    "telemetry": Failure(
        lambda flight: _set_flag(flight.simulation.connector_port, "is_downlink_cut"), "silent"
    ),
    "uplink": Failure(_interrupt_uplink, "silent", 0.1),
    "stall": Failure(_stall, "silent", 0.1),
    "death": Failure(_cut_link, "silent"),
}


@dataclass(frozen=True, slots=True)
class FailureResult:
    """The field names are the keys of `holeshot sitl --fail --json`."""

    failure: str
    passed: bool
    reason: str | None  # why it did not pass
    status: str  # the connector's status line at the end
    speed_mps: float  # at the injection
    final_speed_mps: float
    height_change_m: float


def inject_failure(flight: SitlFlight, name: str) -> FailureResult:
    """Hand over, inject the failure once the vehicle moves, and judge the true state after it."""
    failure = FAILURES[name]
    simulation = flight.simulation
    target_mps = min(0.6 * (flight.race.course.speed_mps or math.inf), 2.0)

    def get_speed_mps() -> float:
        return math.hypot(*simulation.get_true_state().velocity_mps)

    for _ in range(_MAX_ATTEMPTS):  # a missed deadline may end the policy's control first
        flight.hand_over()
        simulation.wait_until(
            lambda: get_speed_mps() > target_mps or flight.phase != "policy",
            _ACCELERATION_TIMEOUT_S,
        )
        if flight.phase == "policy":
            break
    else:
        raise SitlError(f"the policy cannot keep control: {flight.vehicle.get_status()}")
    speed_mps = get_speed_mps()
    with failure.inject(flight):
        has_reacted = simulation.wait_until(lambda: flight.phase != "policy", failure.timeout_s)
        height_m = simulation.get_true_state().position_m[2]
        has_resumed = simulation.wait_until(lambda: flight.phase == "policy", _OBSERVATION_S)
        state = simulation.get_true_state()
        phase = flight.phase
        status = flight.vehicle.get_status()
    final_speed_mps = math.hypot(*state.velocity_mps)
    height_change_m = state.position_m[2] - height_m
    tilt_rad = math.acos(min(get_cos_tilt(state), 1.0))
    checks = {
        f"the policy was still in control after {failure.timeout_s:g} s": has_reacted,
        "the policy resumed without a handover": not has_resumed,
        f"the phase is {phase}, not {failure.final_phase}": phase == failure.final_phase,
        f"it still moves at {final_speed_mps:.1f} m/s": (
            phase != "hover" or final_speed_mps < _MAX_HOVER_SPEED_MPS
        ),
        f"it is tilted by {math.degrees(tilt_rad):.0f} degrees": tilt_rad < _MAX_TILT_RAD,
        f"its height changed by {height_change_m:+.1f} m": (
            not failure.holds_height or abs(height_change_m) < _MAX_HEIGHT_CHANGE_M
        ),
        f"it sinks at {-state.velocity_mps[2]:.1f} m/s": (
            state.velocity_mps[2] > -_MAX_SINK_RATE_MPS
        ),
    }
    reason = next((message for message, has_passed in checks.items() if not has_passed), None)
    measurements = (round(value, 2) for value in (speed_mps, final_speed_mps, height_change_m))
    return FailureResult(name, reason is None, reason, status, *measurements)
