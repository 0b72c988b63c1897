"""Stick networks' results, as tables."""

import itertools
from collections.abc import Sequence

from holeshot.training.markdown import format_table
from holeshot.training.sticks.evaluation import EpisodeResult, get_gate_pass_rate, get_mean_lap_s


def group_by_track(results: Sequence[EpisodeResult]) -> list[list[EpisodeResult]]:
    return [list(runs) for _, runs in itertools.groupby(results, lambda run: run["track"])]


def format_lap_time(results: Sequence[EpisodeResult]) -> str:
    lap_s = get_mean_lap_s(results)
    return f"{lap_s:.2f}" if lap_s else "-"


def format_summary(results: Sequence[EpisodeResult]) -> str:
    """Return a row for each controller on each track, and one for all of its runs."""
    rows = [["policy", "track", "gates", "share", "clean runs", "lap, s", "top, km/h"]]
    for controller, controller_results in itertools.groupby(results, lambda run: run["policy"]):
        runs = list(controller_results)
        groups = {group[0]["track"]: group for group in group_by_track(runs)}
        for track, group in (groups | {"all": runs} if len(groups) > 1 else groups).items():
            passed, total = (
                sum(run[key] for run in group) for key in ("gates_passed", "gates_total")
            )
            clean = f"{sum(run['finished'] for run in group)}/{len(group)}"
            top = f"{3.6 * max(run['top_speed_mps'] for run in group):.0f}"
            pass_rate = f"{get_gate_pass_rate(group):.3f}"
            rows.append(
                [
                    controller,
                    track,
                    f"{passed}/{total}",
                    pass_rate,
                    clean,
                    format_lap_time(group),
                    top,
                ]
            )
    return format_table(rows)
