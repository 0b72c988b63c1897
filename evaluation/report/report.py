"""Builds a report from recordings and evaluations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.records import SUFFIX
from holeshot.evaluation.report import sections
from holeshot.evaluation.report.features import compute_feature_maps
from holeshot.evaluation.report.markup import Markup, render_document, render_tag
from holeshot.evaluation.report.runs import (
    Evaluation,
    RecordedRun,
    label_by_conditions,
    merge_runs,
    read_evaluation,
    read_recorded_run,
)
from holeshot.protocol import HoleshotError, InputError

_RESULTS = (
    "Lap times leave out runs that did not finish. Latency is the median of the runs' medians, and "
    "the worst of their p99s."
)


def find_inputs(paths: Iterable[Path]) -> list[Path]:
    """Expand directories to their recordings, and remove duplicate files."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"there is no file {path}")
        entries = path.iterdir() if path.is_dir() else ()
        files = sorted(item for item in entries if item.suffix.lower() == SUFFIX)
        if path.is_dir() and not files:
            raise InputError(f"{path} holds no recordings ({SUFFIX})")
        found |= {file.resolve(): file for file in files or [path]}
    return list(found.values())


@dataclass
class Report:
    """`at_s` is the frame whose feature maps are shown; `policies` are as for a replay."""

    at_s: float | None = None
    policies: Sequence[str] = ()
    warnings: list[str] = field(default_factory=list)
    _flights: list[RecordedRun] = field(default_factory=list)
    _evaluations: list[Evaluation] = field(default_factory=list)
    _endings: list[Markup] = field(default_factory=list)
    _features: dict[object, list[Markup]] = field(default_factory=dict)  # by network

    def add(self, path: Path) -> None:
        if path.suffix.lower() != SUFFIX:
            self._evaluations.append(read_evaluation(path))
            return
        with Recording(path) as recording:
            self._flights.append(recorded := read_recorded_run(recording))
            self._endings += sections.render_ending(recorded, recording)
            self._add_features(recording)
            self.warnings += [f"{path.name}: {problem}" for problem in recording.problems]

    def _add_features(self, recording: Recording) -> None:
        start_record = recording.start_record
        network = tuple(self.policies) or (start_record.policy, start_record.model)
        if network in self._features or not (self.policies or start_record.model):
            return
        self._features[network] = []
        try:
            if features := compute_feature_maps(recording, self.at_s, self.policies):
                self._features[network] += sections.render_feature_maps(features, recording)
        except HoleshotError as error:
            if self.policies:
                raise
            self.warnings.append(f"no feature maps: {error}")

    def render_html(self, title: str) -> str:
        flights = self._flights
        evaluations = self._evaluations
        printed = [run for item in evaluations for run in item.runs]
        runs = label_by_conditions(merge_runs([item.run for item in flights], printed))
        parts: list[tuple[str, str, Iterable[Markup]]] = [
            ("Results", _RESULTS, sections.render_results(runs)),
            ("Other results", "As they were printed.", sections.render_other_results(evaluations)),
            (
                "Paths",
                "By the drone's own odometry, which may drift.",
                sections.render_paths(flights),
            ),
            ("Gate times", "To the nearest frame.", sections.render_gate_times(flights)),
            (
                "Latency",
                "From capture until the reply left the bridge.",
                sections.render_latency(flights),
            ),
            (
                "The last second",
                "Of each flight that is not known to have finished.",
                self._endings,
            ),
            (
                "Feature maps",
                "Each channel is scaled to its own range, from black to yellow.",
                [part for section in self._features.values() for part in section],
            ),
        ]
        counts = f"Runs: {len(runs)}, of which {len(flights)} recorded."
        body = [render_tag("p", counts)]
        if self.warnings:
            body.append(render_tag("ul", *(render_tag("li", warning) for warning in self.warnings)))
        for heading, note, content in parts:
            if content := list(content):
                body += [render_tag("h2", heading), render_tag("p", note), *content]
        return render_document(title, *body)
