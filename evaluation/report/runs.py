"""Run summaries, read from a recording or from a line of `--json` output."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.records import STAGES, RaceResultRecord, SwapRecord
from holeshot.bridge.web_ui import serializers
from holeshot.protocol import Gate, InputError
from holeshot.protocol.codec import parse_dataclass

MAX_EVALUATION_BYTES = 64 << 20
_SWAP_SEPARATOR = " → "
_SPACE = re.compile(r"\s*")
_NON_CONDITION_KEYS = {"seed", "model", "duration_s"}
_ROW = np.dtype([(name, float) for name in serializers.COLUMNS])


@dataclass(frozen=True)
class Latency:
    p50: float
    p99: float


@dataclass(frozen=True)
class RunSummary:
    finished: bool | None  # None if the recording has no race result
    gates_passed: int
    gates_total: int
    policy: str = "unnamed"
    track: str = "unnamed"
    reason: str | None = None
    time_s: float | None = None
    lap_times_s: tuple[float, ...] = ()
    gate_times_s: tuple[float, ...] = ()
    top_speed_mps: float | None = None
    frames: int = 0
    late_frames: int | None = None
    latency_ms: Latency | None = None


@dataclass(frozen=True)
class RecordedRun:
    """A run with its recording. `rows` has one row per frame, with the web UI's columns."""

    run: RunSummary
    path: Path
    rows: np.ndarray
    gates: tuple[Gate, ...]
    gates_are_true: bool  # otherwise they are priors
    budget_ms: float | None
    leg_times_s: dict[int, list[float]]  # by gate number: times from the previous gate


RunWithConditions = tuple[RunSummary, dict[str, Any]]


@dataclass
class Evaluation:
    path: Path
    runs: list[RunWithConditions] = field(default_factory=list)
    others: list[dict[str, Any]] = field(default_factory=list)  # lines that are not races


def read_recorded_run(recording: Recording) -> RecordedRun:
    hello = recording.hello
    start_record = recording.start_record
    row_values = (
        serializers.build_row(s.time_s, s.header, s.reply, hello)
        for s in recording.steps(replies_only=True)
    )
    rows = np.fromiter(map(tuple, row_values), _ROW)
    result: RaceResultRecord | None = recording.get_last_record(RaceResultRecord)
    priors = hello.course.gates if hello.course else ()
    passed_s = _find_gate_times_s(rows, result, not start_record.in_flight)
    policies = [
        start_record.policy,
        *(swap.policy for _, swap in recording.read_records(SwapRecord)),
    ]
    totals = select_finite(sum_latency_ms(rows))
    speeds = select_finite(rows["speed"])
    run = RunSummary(
        finished=result.finished if result else None,
        gates_passed=result.gates_passed if result else max(passed_s, default=0),
        gates_total=len(priors) * hello.course.laps if hello.course else 0,
        policy=_SWAP_SEPARATOR.join(dict.fromkeys(policies)),
        track=(result and result.track) or hello.name or "unnamed",
        lap_times_s=_compute_lap_times_s(passed_s, len(priors)),
        top_speed_mps=speeds.max() if speeds.size else None,
        frames=len(rows),
        late_frames=int(np.count_nonzero(rows["status"])),
        latency_ms=Latency(*np.percentile(totals, (50, 99))) if totals.any() else None,
    )
    if result:
        reported = ("gates_total", "reason", "time_s", "lap_times_s", "gate_times_s")
        run = replace(run, **{name: getattr(result, name) for name in reported})
    gates = (result and result.gates) or priors
    leg_times_s: dict[int, list[float]] = {}
    for count, time_s in passed_s.items():
        if gates and count - 1 in passed_s:
            leg_times_s.setdefault((count - 1) % len(gates) + 1, []).append(
                time_s - passed_s[count - 1]
            )
    budget_ms = None if hello.lockstep else 1000 * start_record.budget_s
    return RecordedRun(
        run, recording.path, rows, gates, gates is not priors, budget_ms, leg_times_s
    )


def _find_gate_times_s(
    rows: np.ndarray, result: RaceResultRecord | None, from_start: bool
) -> dict[int, float]:
    """Return the first frame time of each gate count."""
    counted_rows = rows[np.isfinite(rows["gate"])]
    counts, first_indices = np.unique(counted_rows["gate"].astype(int), return_index=True)
    passed_s = dict(zip(counts.tolist(), counted_rows["time"][first_indices].tolist(), strict=True))
    if passed_s and not from_start:
        del passed_s[min(passed_s)]
    if passed_s and result and result.finished:  # the race ends before a frame has the final count
        passed_s.setdefault(result.gates_total, float(rows["time"][-1]))
    return passed_s


def _compute_lap_times_s(passed_s: dict[int, float], gate_count: int) -> tuple[float, ...]:
    ends = (
        count
        for count in passed_s
        if gate_count and not count % gate_count and count - gate_count in passed_s
    )
    return tuple(passed_s[end] - passed_s[end - gate_count] for end in ends)


def sum_latency_ms(rows: np.ndarray) -> np.ndarray:
    return np.sum([rows[stage] for stage in STAGES], axis=0)


def select_finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def read_evaluation(path: Path) -> Evaluation:
    evaluation = Evaluation(path)
    summary_keys = {item.name for item in fields(RunSummary)}
    for location, line in _read_objects(path):
        if not {"gates_passed", "gates_total", "finished"} & line.keys():
            evaluation.others.append(line)
            continue
        run = parse_dataclass(RunSummary, line, f"{path}, {location}")
        if not all(map(math.isfinite, run.lap_times_s)):
            raise InputError(f"{path}, {location}: a lap time is not finite")
        others = line.keys() - summary_keys - _NON_CONDITION_KEYS
        conditions = {key: line[key] for key in others if not isinstance(line[key], list | dict)}
        evaluation.runs.append((run, conditions))
    return evaluation


def _read_objects(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Read concatenated JSON objects, as `--json` prints them, or a list of them."""
    hint = "give a recording (.mcap), or what `race --json` or `eval ... --json` printed"
    if path.stat().st_size > MAX_EVALUATION_BYTES:
        raise InputError(f"{path} is over {MAX_EVALUATION_BYTES >> 20} MB; {hint}")
    objects = []
    offset = 0
    line = 1
    counted_rows = 0
    try:
        text = path.read_text(encoding="utf-8-sig")
        while (offset := _SPACE.match(text, offset).end()) < len(text):  # type: ignore[union-attr]
            line = line + text.count("\n", counted_rows, offset)
            counted_rows = offset
            value, offset = json.JSONDecoder().raw_decode(text, offset)
            objects += [
                (f"line {line}", item) for item in (value if type(value) is list else [value])
            ]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; {hint}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}); {hint}") from None
    if not objects or not all(isinstance(value, dict) for _, value in objects):
        raise InputError(f"{path} holds no results; {hint}")
    return objects


def merge_runs(
    recorded: Sequence[RunSummary], printed: Sequence[RunWithConditions]
) -> list[RunWithConditions]:
    """Return each run once. A recorded run takes the conditions of the line that repeats it."""
    remaining = list(printed)
    merged = []
    for run in recorded:
        index = next((i for i, (line, _) in enumerate(remaining) if _is_same_run(run, line)), None)
        merged.append((run, {} if index is None else remaining.pop(index)[1]))
    return merged + remaining


def _is_same_run(recorded: RunSummary, line: RunSummary) -> bool:
    def get_outcome(run: RunSummary) -> tuple[object, ...]:
        # A version 1 recording has no gate times, and a line's times are rounded.
        gate_times_s = run.gate_times_s if recorded.gate_times_s else ()
        times_s = [
            round(time_s, 3) for time_s in (run.time_s or 0, *run.lap_times_s, *gate_times_s)
        ]
        return run.track, run.finished, run.gates_passed, run.reason, times_s

    is_same_policy = line.policy in recorded.policy.split(_SWAP_SEPARATOR)
    return is_same_policy and get_outcome(recorded) == get_outcome(line)


def label_by_conditions(runs: Sequence[RunWithConditions]) -> list[RunSummary]:
    """Append each varying condition to the policy name, so that such runs are not averaged."""
    values: dict[str, set[str]] = {}
    for _, conditions in runs:
        for key, value in conditions.items():
            values.setdefault(key, set()).add(repr(value))
    varying_keys = sorted(key for key, seen in values.items() if len(seen) > 1)
    return [
        replace(
            run,
            policy=", ".join(
                [run.policy, *(f"{k} {conditions[k]}" for k in varying_keys if k in conditions)]
            ),
        )
        for run, conditions in runs
    ]
