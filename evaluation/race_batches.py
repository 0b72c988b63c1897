"""Runs batches of races, and summarizes them by condition and failure cause."""

import collections
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import joblib
from rich.table import Table
from rich.text import Text

from holeshot.evaluation import race_statistics
from holeshot.evaluation.races import RaceResult, create_simulator, run_race
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import load_track_for_seed
from holeshot.simulators.vehicle_setup import DEFAULT_SETUP, VehicleSetup

_NUMERIC_HEADINGS = (
    *("light", "finished", "95% CI", "gates", "paper"),
    *("median s", "95% CI", "quartiles", "s a gate"),
)
_MAX_JOBS = 32  # one bridge serves them all
# The PencilNet paper's Table III: percent of gates crossed in real flight, by share of light.
_PAPER_SUCCESS_PERCENT = {
    "circle": {1.0: 100, 0.4: 90, 0.2: 60, 0.1: 10},
    "eight": {1.0: 100, 0.4: 75, 0.2: 40, 0.1: 10},
    "s-shape": {1.0: 90, 0.4: 60, 0.2: 10, 0.1: 10},
}


@dataclass(frozen=True, slots=True)
class RaceSpec:
    policy: str
    track: str
    rules: Rules
    setup: VehicleSetup = DEFAULT_SETUP


def run_races(
    specs: Sequence[RaceSpec], url: str, jobs: int
) -> Iterator[tuple[RaceSpec, RaceResult]]:
    """Run in lockstep, so that the results do not depend on `jobs`."""
    jobs = min(joblib.effective_n_jobs(jobs), len(specs), _MAX_JOBS)
    parallel = joblib.Parallel(n_jobs=jobs, return_as="generator")
    return parallel(joblib.delayed(_run_spec)(spec, url) for spec in specs)


def _run_spec(spec: RaceSpec, url: str) -> tuple[RaceSpec, RaceResult]:
    simulator = create_simulator(
        "builtin", load_track_for_seed(spec.track, spec.rules.seed), spec.rules, spec.setup
    )
    return spec, run_race(simulator, url, spec.policy, lockstep=True)


def build_table(completed: Iterable[tuple[RaceSpec, RaceResult]]) -> Table:
    groups = collections.defaultdict(list)
    for spec, result in completed:
        groups[spec.policy, spec.track, spec.rules.light].append(result)
    table = Table("policy", "track", box=None)
    for heading in _NUMERIC_HEADINGS:
        table.add_column(heading, justify="right", no_wrap=True)
    for (policy, track, light), results in groups.items():
        finished = [(item.time_s, item.gates_total) for item in results if item.time_s]
        times_s = [time_s for time_s, _ in finished]
        low, high = race_statistics.get_finish_rate_interval(len(finished), len(results))
        gate_fraction = sum(r.gates_passed for r in results) / sum(r.gates_total for r in results)
        paper = _PAPER_SUCCESS_PERCENT.get(track, {}).get(light) if policy == "pencilnet" else None
        table.add_row(
            Text(policy),
            Text(track),
            f"{light:.0%}",
            f"{len(finished)}/{len(results)}",
            f"{100 * low:.0f}-{high:.0%}",
            f"{gate_fraction:.0%}",
            f"{paper}%" if paper else "",
            _format_median(times_s),
            _format_interval(race_statistics.get_median_interval(times_s)),
            _format_interval(race_statistics.get_quartiles(times_s)),
            _format_median([time_s / gate_count for time_s, gate_count in finished]),
        )
    return table


def _format_median(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f}" if values else ""


def _format_interval(interval: race_statistics.Interval | None) -> str:
    return "{:.2f}-{:.2f}".format(*interval) if interval else ""


def count_failure_causes(results: Iterable[RaceResult]) -> list[tuple[str, int]]:
    """Count failure reasons with gate numbers removed, most frequent first."""
    reasons = (f"{result.policy}: {result.reason}" for result in results if result.reason)
    generic = (re.sub(r" (while heading for|before) [^(]*", " ", reason) for reason in reasons)
    causes = (re.sub(r"(gate|pole) \d+", r"a \1", reason).strip() for reason in generic)
    return collections.Counter(causes).most_common()
