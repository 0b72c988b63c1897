"""A report's sections. Each yields nothing if its inputs have no matching data."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

import numpy as np

from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.records import STAGES
from holeshot.bridge.recording.video_export import draw_overlay
from holeshot.evaluation.report import figures
from holeshot.evaluation.report.markup import Markup, render_figure, render_table, render_tag
from holeshot.evaluation.report.runs import (
    Evaluation,
    RecordedRun,
    RunSummary,
    select_finite,
    sum_latency_ms,
)

if TYPE_CHECKING:
    from holeshot.evaluation.report.features import FeatureMaps

_NONE = "\N{EN DASH}"
_STILLS = 6
_STILL_PX = 640
_HEADINGS = (
    *("policy", "finished", "gates", "best lap, s", "mean lap, s", "top speed, m/s"),
    *("latency p50, ms", "p99, ms", "not ok"),
)


def _group_by[T](items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _format_statistic(
    summarise: Callable[[list[float]], float], values: Iterable[Any], digits: int
) -> str:
    known = [value for value in values if value is not None]
    return f"{summarise(known):.{digits}f}" if known else _NONE


def _format_percentage(part: int, whole: int) -> str:
    """Round to 0% or 100% only if exact."""
    if not whole:
        return _NONE
    return (
        f"{part // whole:.0%}"
        if part in (0, whole)
        else f"{min(max(part / whole, 1e-3), 0.999):.1%}"
    )


def _get_valid_laps(runs: Iterable[RunSummary]) -> list[float]:
    """Exclude unfinished runs: their results do not say which lap skipped a gate."""
    return [lap for run in runs if run.finished is not False for lap in run.lap_times_s]


def render_results(runs: Sequence[RunSummary]) -> Iterator[Markup]:
    for track, track_runs in _group_by(runs, lambda run: run.track).items():
        runs_by_policy = _group_by(track_runs, lambda run: run.policy)
        slowest = max(min(_get_valid_laps(item), default=0) for item in runs_by_policy.values())
        yield render_tag("h3", track)
        yield render_table(
            _HEADINGS,
            (_build_result_row(name, item, slowest) for name, item in runs_by_policy.items()),
        )
        reasons = Counter((run.policy, run.reason) for run in track_runs if run.reason)
        for (policy, reason), count in reasons.most_common(5):
            yield render_tag("p", f"{policy}: {reason}", f" ({count} runs)" * (count > 1))


def _build_result_row(name: str, runs: list[RunSummary], slowest_s: float) -> list[object]:
    laps = _get_valid_laps(runs)
    with_result = [run for run in runs if run.finished is not None]
    timed = [run for run in runs if run.late_frames is not None]
    width = f"width: {100 * min(laps, default=0) / (slowest_s or 1):.0f}%"
    return [
        name,
        f"{sum(bool(run.finished) for run in with_result)} of {len(with_result)}"
        if with_result
        else _NONE,
        _format_percentage(
            sum(run.gates_passed for run in runs), sum(run.gates_total for run in runs)
        ),
        render_tag(
            "span",
            render_tag("span", render_tag("i", style=width), class_="bar"),
            _format_statistic(min, laps, 2),
        ),
        _format_statistic(fmean, laps, 2),
        _format_statistic(max, (run.top_speed_mps for run in runs), 1),
        _format_statistic(median, (run.latency_ms and run.latency_ms.p50 for run in runs), 2),
        _format_statistic(max, (run.latency_ms and run.latency_ms.p99 for run in runs), 2),
        _format_percentage(
            sum(run.late_frames or 0 for run in timed), sum(run.frames for run in timed)
        ),
    ]


def render_other_results(evaluations: Sequence[Evaluation]) -> Iterator[Markup]:
    for evaluation in evaluations:
        for lines in _group_by(evaluation.others, lambda line: repr(list(line))).values():
            yield render_tag("h3", evaluation.path.name)
            yield render_table(
                list(lines[0]), (list(map(_format_cell, line.values())) for line in lines)
            )


def _format_cell(value: object) -> object:
    return _NONE if value is None else f"{value:.4g}" if isinstance(value, float) else value


def _format_label(recorded: RecordedRun) -> str:
    return f"{recorded.run.policy} on {recorded.run.track} ({recorded.path.name})"


def render_paths(flights: Sequence[RecordedRun]) -> Iterator[Markup]:
    """Flights on one track share a speed scale."""
    with_position = (
        item for item in flights if select_finite(item.rows["x"] + item.rows["y"]).size > 1
    )
    rendered = []
    for track_runs in _group_by(with_position, lambda item: item.run.track).values():
        max_speed_mps = max(item.run.top_speed_mps or 1 for item in track_runs)
        for item in track_runs:
            suffix = "; the gates are priors" if item.gates and not item.gates_are_true else ""
            rendered.append(
                render_figure(figures.draw_path(item, max_speed_mps), _format_label(item) + suffix)
            )
    if rendered:
        yield render_tag("div", *rendered, class_="paths")


def render_gate_times(flights: Sequence[RecordedRun]) -> Iterator[Markup]:
    timed = (item for item in flights if item.leg_times_s)
    for track, track_runs in _group_by(timed, lambda item: item.run.track).items():
        leg_times_s: dict[str, dict[int, list[float]]] = {}
        for item in track_runs:
            for gate, times_s in item.leg_times_s.items():
                leg_times_s.setdefault(item.run.policy, {}).setdefault(gate, []).extend(times_s)
        yield render_figure(
            figures.draw_gate_times(leg_times_s), f"{track}: each pass, and the median"
        )


def render_latency(flights: Sequence[RecordedRun]) -> Iterator[Markup]:
    if timed := [item for item in flights if item.run.latency_ms]:
        headings = ("median / p99, ms", *STAGES, "total", "budget")
        yield render_table(headings, map(_build_latency_row, timed))
    for item in timed:
        yield render_figure(figures.draw_latency(item), _format_label(item))


def _build_latency_row(recorded: RecordedRun) -> list[str]:
    series = [*(recorded.rows[stage] for stage in STAGES), sum_latency_ms(recorded.rows)]
    times = (
        "{:.2f} / {:.2f}".format(*np.percentile(select_finite(item), (50, 99))) for item in series
    )
    return [
        _format_label(recorded),
        *times,
        f"{recorded.budget_ms:.1f}" if recorded.budget_ms else "lockstep",
    ]


def render_ending(recorded: RecordedRun, recording: Recording) -> Iterator[Markup]:
    """Show the last second of a flight that is not known to have finished."""
    if recorded.run.finished or not recorded.rows.size:
        return
    rows = recorded.rows[recorded.rows["time"] >= recorded.rows["time"][-1] - 1]
    yield render_tag(
        "h3", f"{_format_label(recorded)}: {recorded.run.reason or 'no result was recorded'}"
    )
    times_s = rows["time"][np.unique(np.linspace(0, len(rows) - 1, _STILLS).round().astype(int))]
    stills = [render_still(recording, at_s, f"{at_s - rows['time'][-1]:.2f} s") for at_s in times_s]
    yield render_tag("div", *stills, class_="stills")
    yield render_figure(figures.draw_last_second(rows), "")


def render_still(recording: Recording, time_s: float, caption: str) -> Markup:
    step = recording.get_step_at(time_s)
    if step is None or (image := recording.read_image(step.time_s, step.header)) is None:
        return render_tag("p", f"{caption}: this frame's pixels are not in the file")
    size = _STILL_PX, min(max(round(_STILL_PX * image.shape[0] / image.shape[1]), 100), 1200)
    cause = f": {step.reply.cause}" if step.reply and step.reply.cause else ""
    return render_figure(draw_overlay(image, step, recording.hello.vehicle, size), caption + cause)


def render_feature_maps(features: FeatureMaps, recording: Recording) -> Iterator[Markup]:
    yield render_tag("h3", f"{features.policy} ({features.model})")
    caption = f"{recording.path.name} at {features.time_s:.2f} s"
    yield render_tag("div", render_still(recording, features.time_s, caption), class_="stills")
    for layer in features.layers:
        yield render_figure(layer.sheet, layer.title)
