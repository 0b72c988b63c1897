"""The figures of reports and of `holeshot track draw`."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import IO, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from holeshot.bridge.recording.records import STAGES
from holeshot.evaluation.report.runs import RecordedRun, select_finite, sum_latency_ms
from holeshot.protocol import Gate
from holeshot.simulators.tracks.top_view import TrackTopView

_GATE = "#ff7a1a"
_FOREGROUND = "#1b2330"
_RED = "#d92d2d"
_STAGE_COLORS = ("#8d9ab0", "#4f8cff", "#b07cf0", "#20b8b0", _GATE)
_MAX_POINTS = 1500
_ARROW = {
    "arrowstyle": "-|>",
    "color": _FOREGROUND,
    "shrinkA": 0,
    "shrinkB": 0,
    "mutation_scale": 7,
}
_STYLE: Any = {
    "text.parse_math": False,  # names stay text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8d9ab0",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ecf2",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextlib.contextmanager
def _create_figure(
    out: IO[bytes], size: tuple[float, float], kind: str = "png"
) -> Iterator[Figure]:
    """Suppress missing-glyph warnings; such characters are drawn as boxes."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(size, dpi=160)
        yield figure
        figure.savefig(out, format=kind)


def _draw_gates(axes: Axes, gates: Sequence[Gate]) -> None:
    numbers: dict[tuple[float, float], list[str]] = {}
    for number, gate in enumerate(gates, 1):
        x, y, _ = gate.position_m
        half = gate.size_m / 2
        cos, sin = math.cos(gate.yaw_rad), math.sin(gate.yaw_rad)
        axes.plot(
            [x - half * sin, x + half * sin],
            [y + half * cos, y - half * cos],
            c=_FOREGROUND,
            lw=2.5,
        )
        axes.annotate("", (x + half * cos, y + half * sin), (x, y), arrowprops=_ARROW)
        numbers.setdefault((x, y), []).append(str(number))
    for position, labels in numbers.items():
        label = ", ".join(labels[:4]) + "…" * (len(labels) > 4)
        axes.annotate(
            label, position, (7, 7), textcoords="offset points", size=8, color=_FOREGROUND
        )
    axes.set(xlabel="x, m", ylabel="y, m")
    axes.set_aspect("equal", "datalim")
    axes.margins(0.1)


def draw_track(out: IO[bytes], kind: str, name: str, plan: TrackTopView) -> None:
    with _create_figure(out, (7.5, 5.5), kind) as figure:
        axes = figure.subplots()
        axes.plot(*np.transpose(plan.line_m), "--", color="#8d9ab0", linewidth=1)
        axes.plot(*np.reshape(plan.cones_m, (-1, 2)).T, ".", color=_GATE, markersize=3)
        axes.plot(*np.reshape([pole.top_m for pole in plan.poles], (-1, 3)).T[:2], "o", c="#8d9ab0")
        pointer = (3, 0, math.degrees(plan.start.yaw_rad) - 90)
        axes.plot(
            *plan.start.position_m[:2], marker=pointer, ms=10, c="#12a05c", ls="", label="start"
        )
        _draw_gates(axes, plan.gates)
        axes.legend()
        axes.set_title(f"{name}: {len(plan.gates)} gates, {plan.length_m:.0f} m")


def draw_path(recorded: RecordedRun, max_speed_mps: float) -> bytes:
    rows = recorded.rows[np.isfinite(recorded.rows["x"] + recorded.rows["y"])]
    sampled = rows[:: len(rows) // (4 * _MAX_POINTS) + 1]
    points = np.column_stack([sampled["x"], sampled["y"]])
    with _create_figure(out := io.BytesIO(), (5, 3.8)) as figure:
        axes = figure.subplots()
        legs = list(np.stack([points[:-1], points[1:]], axis=1))
        trail = LineCollection(
            legs, array=sampled["speed"][1:], cmap="turbo", lw=2, capstyle="round"
        )
        trail.set_clim(0, max_speed_mps)
        axes.add_collection(trail)
        _draw_gates(axes, recorded.gates)
        if recorded.run.finished is False:
            axes.plot(rows["x"][-1], rows["y"][-1], "X", color=_RED, markersize=10, mec="white")
        axes.autoscale_view()
        figure.colorbar(trail, label="speed, m/s", aspect=30)
    return out.getvalue()


def draw_gate_times(leg_times_s: dict[str, dict[int, list[float]]]) -> bytes:
    """Plot each policy's time to each gate."""
    with _create_figure(out := io.BytesIO(), (9, 2.8)) as figure:
        axes = figure.subplots()
        lines = []
        for legs in leg_times_s.values():
            gates = sorted(legs)
            lines += axes.plot(gates, [np.median(legs[gate]) for gate in gates], "o-", ms=4)
            samples = [(gate, time_s) for gate in gates for time_s in legs[gate]]
            axes.plot(*np.transpose(samples), ".", color=lines[-1].get_color(), alpha=0.35)
        axes.set(xlabel="gate", ylabel="s from the gate before", ylim=(0, 1.1 * axes.get_ylim()[1]))
        axes.locator_params("x", integer=True)
        figure.legend(lines, [name[:40] for name in leg_times_s], loc="outside right upper")
    return out.getvalue()


def draw_latency(recorded: RecordedRun) -> bytes:
    """Plot stage latencies; with more frames than pixels, the slowest frame of each bin."""
    rows = recorded.rows[np.isfinite(sum_latency_ms(recorded.rows))]
    totals = sum_latency_ms(rows)
    stride = len(rows) // _MAX_POINTS + 1
    bins = np.pad(totals, (0, -len(rows) % stride), constant_values=-np.inf).reshape(-1, stride)
    sampled = rows[bins.argmax(axis=1) + np.arange(0, len(rows), stride)]
    max_ms = max(1.3 * np.percentile(totals, 99), 1.15 * (recorded.budget_ms or 0), 0.1)
    with _create_figure(out := io.BytesIO(), (9, 2.3)) as figure:
        axes, histogram = figure.subplots(1, 2, sharey=True, width_ratios=(6, 1))
        stages = [sampled[stage] for stage in STAGES]
        axes.stackplot(sampled["time"], stages, labels=STAGES, colors=_STAGE_COLORS, linewidth=0)
        if recorded.budget_ms:
            axes.axhline(
                recorded.budget_ms, color=_RED, linestyle="--", linewidth=1, label="budget"
            )
        if (missed := recorded.rows["time"][recorded.rows["status"] > 0]).size:
            axes.plot(
                missed, np.full(missed.size, max_ms), "|", c=_RED, clip_on=False, label="not ok"
            )
        axes.set(xlabel="time, s", ylabel="ms", ylim=(0, max_ms))
        axes.margins(x=0)
        histogram.hist(
            select_finite(totals).clip(0, max_ms),
            40,
            (0, max_ms),
            orientation="horizontal",
            fc=_FOREGROUND,
        )
        histogram.set_xlabel("frames")
        figure.legend(loc="outside right upper")
    return out.getvalue()


def draw_last_second(rows: np.ndarray) -> bytes:
    time_s = rows["time"] - rows["time"][-1]
    with _create_figure(out := io.BytesIO(), (9, 2.1)) as figure:
        sticks, speed, height = figure.subplots(1, 3, sharex=True, width_ratios=(2, 1, 1))
        for axis in ("throttle", "roll", "pitch", "yaw"):
            sticks.plot(time_s, rows[axis], label=axis)
        sticks.set(ylabel="share of full scale", ylim=(-1.05, 1.05))
        speed.plot(time_s, rows["speed"], color=_FOREGROUND)
        speed.set_ylabel("speed, m/s")
        height.plot(time_s, rows["z"], color=_FOREGROUND)
        height.set_ylabel("height, m")
        if (missed := time_s[rows["status"] > 0]).size:
            sticks.plot(missed, np.ones(missed.size), "|", color=_RED, label="not ok")
        for axes in sticks, speed, height:
            axes.set_xlabel("s before the end")
            axes.locator_params("x", nbins=4)
        figure.legend(loc="outside left upper")
    return out.getvalue()
