"""Prometheus metrics: counted in each worker, and merged by the supervisor."""

import functools
import itertools
from collections.abc import Iterable, Iterator

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Metric, generate_latest

from holeshot.protocol import Reply

_BUCKETS_S = (0.00025, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.033, 0.05, 0.1)
_COUNT_BATCH_SIZE = 128
_CUMULATIVE_TYPES = ("counter", "histogram")
_ADDITIVE_GAUGES = (
    "holeshot_flights",
    "process_open_fds",
    "process_resident_memory_bytes",
    "process_virtual_memory_bytes",
)

# Name, documentation, type, and samples of name, labels and value.
type MetricFamily = tuple[str, str, str, list[tuple[str, dict[str, str], float]]]

FLIGHTS = Gauge("holeshot_flights", "Open flights")
REFUSALS = Counter("holeshot_refusals", "Connections refused or ended for a cause")
REJECTED_DATAGRAMS = Counter(
    "holeshot_rejected_datagrams", "Datagrams that were forged, replayed or malformed"
)
SWAPS = Counter("holeshot_swaps", "Completed policy swaps")
_REPLIES = Counter("holeshot_replies", "Replies sent", ["policy", "status"])
_LATENCY = Histogram(
    "holeshot_latency_seconds",
    "Time from capture until the reply was sent",
    ["policy"],
    buckets=_BUCKETS_S,
)
_POLICY = Histogram(
    "holeshot_policy_seconds", "Duration of the policy stage", ["policy"], buckets=_BUCKETS_S
)
_uncounted_replies: list[Reply] = []


@functools.cache
def _get_series(policy: str, status: str) -> tuple[Counter, Histogram, Histogram]:
    return _REPLIES.labels(policy, status), _LATENCY.labels(policy), _POLICY.labels(policy)


def record_reply(reply: Reply) -> None:
    """Replies are counted in batches, which is far cheaper when the CPU's caches are cold."""
    _uncounted_replies.append(reply)
    if len(_uncounted_replies) >= _COUNT_BATCH_SIZE:
        _count_replies()


def _count_replies() -> None:
    for reply in _uncounted_replies:
        replies, latency, policy = _get_series(reply.policy, reply.status)
        replies.inc()
        latency.observe(reply.latency_s)
        policy.observe(reply.stages_s.get("policy", 0.0))
    _uncounted_replies.clear()


def collect_families() -> list[MetricFamily]:
    """Return this process's metrics as built-in types."""
    _count_replies()
    return [
        (each.name, each.documentation, each.type, [sample[:3] for sample in each.samples])
        for each in REGISTRY.collect()
    ]


class MetricsMerger:
    """Combines the workers' metrics. Counts stay monotonic when a worker is replaced."""

    def __init__(self) -> None:
        self._latest_families: dict[int, list[MetricFamily]] = {}
        self._retired_families: list[MetricFamily] = []

    def retire_worker(self, worker_index: int) -> None:
        families = self._latest_families.pop(worker_index, [])
        counts = [family for family in families if family[2] in _CUMULATIVE_TYPES]
        self._retired_families = _merge_families(self._retired_families + counts)

    def merge(self, families_by_worker: dict[int, list[MetricFamily]]) -> bytes:
        """Return the text of `/metrics`."""
        self._latest_families |= families_by_worker
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        families = itertools.chain(self._retired_families, *self._latest_families.values())
        for name, documentation, metric_type, samples in _merge_families(families):
            metric = Metric(name, documentation, metric_type)
            for sample in samples:
                metric.add_sample(*sample)
            yield metric


def _merge_families(families: Iterable[MetricFamily]) -> list[MetricFamily]:
    """Sum counts and per-process gauges. Of any other sample, keep the first."""
    descriptions = {}
    values: dict[str, dict[tuple[str, frozenset[tuple[str, str]]], float]] = {}
    for name, documentation, metric_type, samples in families:
        descriptions[name] = documentation, metric_type
        is_additive = metric_type in _CUMULATIVE_TYPES or name in _ADDITIVE_GAUGES
        totals = values.setdefault(name, {})
        for sample_name, labels, value in samples:
            key = sample_name, frozenset(labels.items())
            if key not in totals:
                totals[key] = value
            elif is_additive and not sample_name.endswith("_created"):
                totals[key] += value
    return [
        (
            name,
            *descriptions[name],
            [(key[0], dict(key[1]), value) for key, value in totals.items()],
        )
        for name, totals in values.items()
    ]
