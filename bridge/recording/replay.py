"""Runs policies on recorded frames and compares their outputs with the recorded ones."""

import base64
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from holeshot.bridge.control_axes import CONTROL_AXES, compute_differences
from holeshot.bridge.execution.policy_instance import PolicyInstance
from holeshot.bridge.flights.events import PolicyOutput
from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.records import PolicyResultRecord
from holeshot.policies.registry import BUILTIN_POLICIES, PolicySpec, Registry
from holeshot.protocol import Frame, InputError, PolicyError


@dataclass(frozen=True, slots=True)
class Comparison:
    time_s: float
    recorded: PolicyResultRecord
    output: PolicyOutput | None
    fault: str | None

    @property
    def differs(self) -> bool:
        output = self.output
        recorded = self.recorded
        return (
            not output
            or (output.control, output.next_gate) != (recorded.control, recorded.next_gate)
            or output.chunk != (recorded.chunk or ())
            or (output.failsafe_cause is None) != (recorded.failsafe_cause is None)
        )

    @property
    def differences(self) -> list[float] | None:
        """Absolute differences by axis, or None if the control kinds differ."""
        if self.output and self.recorded.control:
            return compute_differences(self.output.control, self.recorded.control)
        return None


@dataclass
class _InstanceInfo:
    policy: str
    has_successor: bool = False
    was_active: bool = False  # false for a shadow that was never promoted
    result_count: int = 0


class RecordingReplayer:
    """`options` are the values of --policy.

    One that names a recorded plug-in supplies its code. Any other is a comparison policy, which
    runs on every frame. A name in the recording can select only a built-in policy.
    """

    def __init__(self, recording: Recording, options: Sequence[str] = ()) -> None:
        self._recording = recording
        self._instances = _find_instances(recording)
        self.policies = list(dict.fromkeys(item.policy for item in self._instances.values()))
        self.result_count = sum(item.result_count for item in self._instances.values())
        self.lost_frame_count = 0  # results whose pixels are not in the file
        self.warnings: list[str] = []  # reasons why the recorded policy may differ
        self._registry = Registry(options)
        self.comparison_policy = self._select_comparison_policy()
        if recording.lossy:
            self.warnings.append("the frames were recorded as JPEG, not as the policy saw them")
        if recording.start_record.in_flight and not self.comparison_policy:
            self.warnings.append("the recording began in flight, so a policy's memory is lost")

    def _select_comparison_policy(self) -> PolicySpec | None:
        chosen = self._registry.declared
        candidates = [item for item in chosen if item.is_builtin or item.name not in self.policies]
        if len(candidates) > 1:
            raise InputError(
                f"compare one policy at a time, not {candidates[0].name} and {candidates[1].name}"
            )
        if candidates:
            return candidates[0]
        for name in self.policies:
            if name not in BUILTIN_POLICIES and all(name != source.name for source in chosen):
                raise InputError(
                    f"{self._recording.path} was flown by the plug-in {name!r}; name its code with "
                    "--policy NAME=file.py:Class or NAME=model.onnx, or another policy to compare"
                )
        return None

    def run(self, on_progress: Callable[[], None] = lambda: None) -> Iterator[Comparison]:
        instances: dict[int | None, PolicyInstance] = {}
        remaining = {
            instance_id: item.result_count for instance_id, item in self._instances.items()
        }
        for time_s, result in self._recording.read_records(PolicyResultRecord):
            if result.control is None or result.instance not in remaining:
                continue
            key = None if self.comparison_policy else result.instance
            if not (self.comparison_policy and result.shadow) and (
                frame := self._read_frame(time_s, result)
            ):
                policy = instances[key] = instances.get(key) or self._start_instance(result)
                if result.previous_instance_id and not self.comparison_policy:
                    self._import_state(
                        policy,
                        result,
                        instances.pop(result.previous_instance_id, None)
                        if result.imported_state is None
                        else None,
                    )
                comparison = _compare(policy, frame, time_s, result)
                if comparison.fault:
                    policy.start(airborne=True)
                if not result.shadow:
                    yield comparison
            remaining[result.instance] -= 1
            if (
                not remaining[result.instance]
                and not self._instances[result.instance].has_successor
            ):
                instances.pop(result.instance, None)
            on_progress()

    def _import_state(
        self, policy: PolicyInstance, result: PolicyResultRecord, previous: PolicyInstance | None
    ) -> None:
        """Import the recorded state, or for a file that lacks it, the state of `previous`."""
        try:
            if result.imported_state is not None:
                policy.import_state(base64.b64decode(result.imported_state) or None)
            elif previous:
                policy.import_state(previous.export_state())
        except (PolicyError, ValueError) as error:
            self.warnings.append(f"the state at a swap was not restored: {error}")

    def _read_frame(self, time_s: float, result: PolicyResultRecord) -> Frame | None:
        frame = self._recording.read_frame_at(time_s, result.header)
        self.lost_frame_count += frame is None
        return frame

    def _start_instance(self, result: PolicyResultRecord) -> PolicyInstance:
        policy = PolicyInstance(
            self.comparison_policy or self._registry.get_spec(result.policy), self._recording.hello
        )
        policy.prepare(result.airborne and not self.comparison_policy)
        if not self.comparison_policy and policy.model != result.model:
            warning = (
                f"{result.policy!r} flew the model {result.model!r} but now has {policy.model!r}"
            )
            self.warnings += [warning] * (warning not in self.warnings)
        return policy


def _find_instances(recording: Recording) -> dict[int, _InstanceInfo]:
    by_id: dict[int, _InstanceInfo] = {}
    for _, result in recording.read_records(PolicyResultRecord):
        if result.control:
            instance = by_id.setdefault(result.instance, _InstanceInfo(result.policy))
            instance.was_active |= not result.shadow
            instance.result_count += 1
            if (
                result.previous_instance_id
                and result.previous_instance_id in by_id
                and result.imported_state is None
            ):
                by_id[result.previous_instance_id].has_successor = True
    return {instance_id: instance for instance_id, instance in by_id.items() if instance.was_active}


def _compare(
    policy: PolicyInstance, frame: Frame, time_s: float, result: PolicyResultRecord
) -> Comparison:
    try:
        output = policy.act(frame)
    except PolicyError as fault:
        return Comparison(time_s, result, None, str(fault))
    with contextlib.suppress(PolicyError):
        output.insight = policy.get_insight()
    return Comparison(time_s, result, output, None)


@dataclass
class ReplaySummary:
    frames: int = 0
    differing: int = 0
    faults: int = 0
    first_fault: str | None = None
    first_differing: dict[str, Any] | None = None
    axis_names: list[str] = field(default_factory=list)  # of the differences, with units
    _compared_count: int = 0
    _sums: list[float] = field(default_factory=lambda: [0.0] * 4)
    _maxima: list[float] = field(default_factory=lambda: [0.0] * 4)

    def add_comparison(self, comparison: Comparison) -> None:
        self.frames += 1
        if comparison.differs:
            self.differing += 1
            location = {"frame": comparison.recorded.header.id, "time_s": comparison.time_s}
            self.first_differing = self.first_differing or location
        if comparison.fault:
            self.faults += 1
            self.first_fault = self.first_fault or comparison.fault
        if comparison.output and (differences := comparison.differences):
            axes = CONTROL_AXES[comparison.output.control.kind]
            self.axis_names = [axis.column_name for axis in axes]
            self._compared_count += 1
            self._sums = [a + b for a, b in zip(self._sums, differences, strict=True)]
            self._maxima = list(map(max, self._maxima, differences, strict=False))

    def to_json(self) -> dict[str, Any]:
        count = self._compared_count
        return {
            "frames": self.frames,
            "differing": self.differing,
            "faults": self.faults,
            "first_fault": self.first_fault,
            "first_differing": self.first_differing,
            "mean_difference": [total / count for total in self._sums] if count else None,
            "max_difference": self._maxima if count else None,
        }
