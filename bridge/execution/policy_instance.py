"""Calls one policy instance and validates its outputs: in the bridge, a subprocess or replay."""

import contextlib
import inspect
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from holeshot.bridge.execution.policy_validation import (
    MAX_CAUSE_CHARS,
    require_compatible,
    truncate_message,
    validate_action,
    validate_declarations,
)
from holeshot.bridge.flights.events import PolicyOutput
from holeshot.policies import Insight, Policy
from holeshot.policies.model_policy import ModelPolicy
from holeshot.policies.registry import PolicySpec
from holeshot.protocol import (
    Camera,
    Course,
    Frame,
    Gate,
    Hello,
    HoleshotError,
    ImuSample,
    Odometry,
    PolicyError,
    Pose,
)
from holeshot.protocol.messages import CONTROL_KINDS, ControlKind
from holeshot.protocol.units import GRAVITY_MPS2

WARMUP_FRAME_COUNT = 2
_BLANK_FRAME_COST_FACTOR = 1.35  # real frames cost `sticks` and `corners` about 1.3 times as much
MAX_STATE_BYTES = 64 << 20
_MAX_LOAD_ERROR_CHARS = 8000  # the error for an ambiguous model includes a manifest
PROBE_HELLO = Hello(  # offers every input
    camera=Camera.from_fov(320, 240, 120, "fisheye"),
    course=Course((Gate((5, 0, 1.5), 0), Gate((10, 2, 1.5), 0)), start=Pose((0, 0, 1))),
    odometry=True,
    imu=True,
    controls=CONTROL_KINDS,
)


@dataclass(frozen=True, slots=True)
class InstanceInfo:
    model: str | None = None
    control_kind: ControlKind | None = None  # declared, or seen during the warm-up
    warmup_fault: str | None = None
    frame_cost_s: float = 0.0  # estimated from the warm-up
    is_batched: bool = False


class PolicyInstance:
    """Whatever the policy raises, methods raise PolicyError with the cause and its location."""

    def __init__(
        self, spec: PolicySpec, hello: Hello, template: PolicyInstance | None = None
    ) -> None:
        """`template` is a warm instance of `spec` in this process, whose loaded code is shared."""
        self.model: str | None = None
        self._spec = spec
        self._hello = hello
        self._factory: Callable[[], Policy] | None = template._factory if template else None
        self._is_warm = template is not None
        self._warmup_fault: str | None = template._warmup_fault if template else None
        self._control_kind: ControlKind | None = template._control_kind if template else None
        self._frame_cost_s = 0.0
        self._has_insight_failed = False

    def prepare(self, airborne: bool = False) -> InstanceInfo:
        """Warm up if this is the first call, and start a new instance."""
        if not self._is_warm:
            self._warmup_fault = self.warm_up()
        self.start(airborne)
        policy = self._policy
        has_act_batch = inspect.getattr_static(policy, "act_batch") is not vars(Policy)["act_batch"]
        return InstanceInfo(
            model=self.model,
            control_kind=self._control_kind,
            warmup_fault=self._warmup_fault,
            frame_cost_s=self._frame_cost_s,
            is_batched=has_act_batch and bool(policy.is_batchable),
        )

    def warm_up(self) -> str | None:
        """Run a temporary instance on blank frames. Return its fault, if it had one."""
        self.start()
        self._is_warm = True
        # A built-in policy shares its process with other flights; a plug-in may use threads.
        get_cpu_time_s = time.thread_time if self._spec.is_builtin else time.process_time
        try:
            for frame in generate_blank_frames(self._hello):
                started_s = get_cpu_time_s()
                output = self.act(frame)
                self._frame_cost_s = _BLANK_FRAME_COST_FACTOR * (get_cpu_time_s() - started_s)
                if output.failsafe_cause is None:
                    self._control_kind = output.control.kind
        except PolicyError as fault:
            return str(fault)
        return None

    def start(self, airborne: bool = False) -> None:
        """Create and start a new instance. `airborne` sets that field of its Hello."""
        policy = self._create_policy()
        hello = replace(self._hello, airborne=True) if airborne else self._hello
        require_compatible(policy, self._spec.name, hello)
        with self._wrap_errors("failed to start"):
            policy.hello = hello
            policy.start(hello)
            self.model = None if policy.model is None else truncate_message(str(policy.model))
        self._policy = policy
        self._control_kind = policy.gives or self._control_kind

    def probe(self) -> str | None:
        """Load the policy and return its model label. A model file also runs on blank frames.

        A class does not: it may fail on a synthetic flight and still fly real ones.
        """
        is_model = isinstance(policy := self._create_policy(), ModelPolicy)
        if is_model and (fault := self.warm_up()):
            raise PolicyError(fault)
        return None if policy.model is None else truncate_message(str(policy.model))

    def _create_policy(self) -> Policy:
        with self._wrap_errors("failed to load"):
            self._factory = self._factory or self._spec.load()
            policy = self._factory()
        validate_declarations(policy, self._spec.name)
        return policy

    def export_state(self) -> bytes | None:
        with self._wrap_errors("failed to export its state"):
            state = self._policy.export_state()
            if state is None:
                return None
            if not isinstance(state, dict):
                raise PolicyError(f"export_state returned {type(state).__name__}, not a dict")
            encoded = msgspec.msgpack.encode(state, enc_hook=_convert_array)
            if len(encoded) > MAX_STATE_BYTES:
                raise PolicyError(f"{len(encoded)} bytes is over the limit of {MAX_STATE_BYTES}")
            return encoded

    def import_state(self, state: bytes | None) -> None:
        with self._wrap_errors("refused the previous policy's state"):
            self._policy.import_state(None if state is None else msgspec.msgpack.decode(state))

    def act(self, frame: Frame) -> PolicyOutput:
        try:
            return validate_action(self._policy.act(frame), self._policy, self._hello, frame)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # sys.exit() in a policy is a fault like any other
            raise self._make_policy_error("failed", error) from None

    @staticmethod
    def act_batch(
        instances: Sequence[PolicyInstance], frames: Sequence[Frame]
    ) -> list[PolicyOutput | PolicyError]:
        """Return each instance's output or fault. One flight's frame cannot fail another's."""
        policies = [instance._policy for instance in instances]
        try:
            with instances[0]._wrap_errors("failed"):
                controls = list(type(policies[0]).act_batch(policies, frames))
                if len(controls) != len(frames):
                    raise PolicyError(
                        f"act_batch returned {len(controls)} controls for {len(frames)} frames"
                    )
        except PolicyError as error:
            if len(instances) == 1:
                return [error]
            pairs = zip(instances, frames, strict=True)
            return [PolicyInstance.act_batch([each], [frame])[0] for each, frame in pairs]
        outcomes: list[PolicyOutput | PolicyError] = []
        for instance, control, frame in zip(instances, controls, frames, strict=True):
            try:
                outcomes.append(validate_action(control, instance._policy, instance._hello, frame))
            except Exception as error:
                outcomes.append(instance._make_policy_error("failed", error))
        return outcomes

    def get_insight(self) -> Insight | None:
        """Return the policy's insight. The first failure raises; later ones return None."""
        try:
            with self._wrap_errors("failed in insight(), which does not affect its controls"):
                insight = self._policy.insight()
                if insight is None or self._spec.is_builtin:
                    return insight
                if not isinstance(insight, Insight):
                    raise PolicyError(f"it returned {type(insight).__name__}, not an Insight")
                encoded = msgspec.msgpack.encode(insight, enc_hook=_convert_array)
                return msgspec.msgpack.decode(encoded, type=Insight)
        except PolicyError:
            if self._has_insight_failed:
                return None
            self._has_insight_failed = True
            raise

    @contextlib.contextmanager
    def _wrap_errors(self, operation: str) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise self._make_policy_error(operation, error) from None

    def _make_policy_error(self, operation: str, error: BaseException) -> PolicyError:
        cause = (
            str(error) if isinstance(error, HoleshotError) else f"{type(error).__name__}: {error}"
        )
        location = ""
        for call in traceback.extract_tb(error.__traceback__):
            if call.filename == str(self._spec.file):
                location = f" ({Path(call.filename).name}, line {call.lineno})"
        max_chars = MAX_CAUSE_CHARS if self._factory else _MAX_LOAD_ERROR_CHARS
        cause = truncate_message(cause, max_chars)
        return PolicyError(f"{self._spec.name} {operation}: {cause}{location}")


def _convert_array(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not plain data")


def generate_blank_frames(hello: Hello) -> Iterator[Frame]:
    height, width = (hello.camera.height, hello.camera.width) if hello.camera else (180, 320)
    start = (hello.course and hello.course.start) or Pose((0, 0, 1))
    odometry = Odometry(start.position_m, (0, 0, 0), (0, 0, 0, 1)) if hello.odometry else None
    for index in range(WARMUP_FRAME_COUNT):
        time_s = index / hello.fps
        imu = (ImuSample(time_s, (0, 0, 0), (0, 0, GRAVITY_MPS2)),) if hello.imu else ()
        yield Frame(np.zeros((height, width, 3), np.uint8), time_s, odometry, imu)
