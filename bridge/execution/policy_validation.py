"""Validates what a policy declares and returns. Each function raises PolicyError."""

import math
from collections.abc import Mapping
from typing import get_args

from holeshot.bridge.flights.events import PolicyOutput
from holeshot.policies import Failsafe, Policy
from holeshot.protocol import Control, Frame, Hello, PolicyError
from holeshot.protocol.chunks import truncate_chunk
from holeshot.protocol.deadline import get_failsafe_control
from holeshot.protocol.messages import CONTROL_KINDS, RequiredInput

MAX_CAUSE_CHARS = 500
MAX_SCALAR_COUNT = 32
_MAX_SCALAR_NAME_CHARS = 64


def validate_declarations(policy: Policy, name: str) -> None:
    inputs = get_args(RequiredInput)
    if not isinstance(policy.needs, tuple | list | set | frozenset):
        raise PolicyError(f"{name} has needs = {policy.needs!r}; write a tuple, as in ('imu',)")
    for need in policy.needs:
        if need not in inputs:
            raise PolicyError(f"{name} has {need!r} in needs; use {', '.join(inputs)}")
    if policy.gives is not None and policy.gives not in CONTROL_KINDS:
        raise PolicyError(f"{name} has gives = {policy.gives!r}; use {', '.join(CONTROL_KINDS)}")


def require_compatible(policy: Policy, name: str, hello: Hello) -> None:
    if hello.real_vehicle and policy.simulation_only:
        raise PolicyError(
            f"{name} is for simulation only, and this flight is a real vehicle; "
            "choose another policy"
        )
    if missing := [need for need in policy.needs if not hello.offers(need)]:
        raise PolicyError(
            f"{name} needs {' and '.join(missing)}, which this flight's Hello does not offer; "
            "add that, or choose another policy"
        )
    if policy.gives and policy.gives not in hello.controls:
        raise PolicyError(f"{name} gives {policy.gives}, which this vehicle does not take")


def validate_action(action: object, policy: Policy, hello: Hello, frame: Frame) -> PolicyOutput:
    """Combine what `act` returned with the attributes that it set."""
    if isinstance(action, Failsafe):
        output = PolicyOutput(get_failsafe_control(hello, frame.odometry))
        output.failsafe_cause = truncate_message(str(action.cause))
    elif isinstance(action, list | tuple) and action:
        controls = truncate_chunk(tuple(action), hello.fps)
        first, *rest = (_validate_control(control, hello) for control in controls)
        output = PolicyOutput(first, chunk=tuple(rest))
    else:
        output = PolicyOutput(_validate_control(action, hello))
    if policy.next_gate is not None:
        output.next_gate = int(policy.next_gate)
        if not 0 <= output.next_gate < 2**31:
            raise PolicyError(f"next_gate is {output.next_gate}")
    if policy.notice is not None:
        output.notice = truncate_message(str(policy.notice))
    if policy.scalars is not None:
        output.scalars = _validate_scalars(policy.scalars)
    return output


def _validate_control(control: object, hello: Hello) -> Control:
    if type(control) is not Control:
        raise PolicyError(f"act returned {type(control).__name__}, not a Control")
    if control.kind not in hello.controls:
        raise PolicyError(f"this vehicle does not take {control.kind}")
    if tuple(map(type, control.values)) == (float, float, float, float):
        return control
    first, x, y, z = map(float, control.values)
    return Control(control.kind, (first, x, y, z))


def _validate_scalars(scalars: object) -> dict[str, float]:
    """A value that is not finite is left out, so that a diverged statistic is not a fault."""
    if not isinstance(scalars, Mapping) or len(scalars) > MAX_SCALAR_COUNT:
        raise PolicyError(f"scalars must be a dict of at most {MAX_SCALAR_COUNT} numbers")
    return {
        truncate_message(str(name), _MAX_SCALAR_NAME_CHARS): number
        for name, value in scalars.items()
        if math.isfinite(number := float(value))
    }


def truncate_message(text: str, max_chars: int = MAX_CAUSE_CHARS) -> str:
    return text[:max_chars].encode(errors="replace").decode()
