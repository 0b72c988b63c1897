import contextlib

import pytest

from holeshot.bridge.admission import AdmissionController, FlightDemand, PolicyCost
from holeshot.protocol import RefusedError

PIXEL_COUNT = 320 * 180
HOVER = PolicyCost("hover", 0.00002, "inline")
CORNERS = PolicyCost("corners", 0.0034, "inline")


def create_demand(cost, lockstep=False):
    return FlightDemand(60, lockstep, PIXEL_COUNT, 3 * PIXEL_COUNT, cost)


def admit_burst(admission, cost, flight_count, worker_count, lockstep=False):
    """Return each admitted flight's worker. Every connection arrives at worker 0."""
    worker_indices = []
    for flight_id in range(flight_count):
        demand = create_demand(cost, lockstep)
        running = {0, *worker_indices}
        spare_index = len(running) if len(running) < worker_count else None
        index = admission.choose_worker(demand, 0, running, spare_index)
        with contextlib.suppress(RefusedError):
            admission.admit(flight_id, index, demand)
            worker_indices.append(index)
    return worker_indices


@pytest.mark.parametrize(("worker_count", "expected"), [(1, [0] * 3), (2, [0, 1] * 3)])
def test_burst_is_admitted_up_to_each_workers_capacity(worker_count, expected):
    assert admit_burst(AdmissionController(2, 64), CORNERS, 19, worker_count) == expected


def test_burst_of_cheap_flights_is_admitted_up_to_max_flights():
    admission = AdmissionController(2, 64)
    assert len(admit_burst(admission, HOVER, 70, 2)) == 64
    assert "--max-flights" in admission.get_rejection_reason([0, 1])
    admission.release(0)
    assert admission.get_rejection_reason([0, 1]) is None


def test_few_cheap_flights_start_no_second_worker():
    assert admit_burst(AdmissionController(2, 64), HOVER, 8, 2) == [0] * 8


def test_lockstep_flights_are_spread_and_never_refused_for_load():
    assert admit_burst(AdmissionController(2, 64), CORNERS, 20, 2, lockstep=True) == [0, 1] * 10


def test_plugin_processes_count_against_host():
    plugin = PolicyCost("plugin", 0.01, "process")
    assert len(admit_burst(AdmissionController(2, 64), plugin, 10, 2)) == 2
    assert len(admit_burst(AdmissionController(16, 64), plugin, 10, 16)) == 10


def test_batched_policy_is_limited_by_its_one_process():
    batched = PolicyCost("batched", 0.001, "batch")
    assert len(admit_burst(AdmissionController(16, 64), batched, 64, 16)) == 12


def test_only_flight_is_admitted_at_any_cost():
    assert admit_burst(AdmissionController(1, 64), PolicyCost("slow", 1.0, "process"), 2, 1) == [0]


def test_swap_and_shadow_are_refused_only_if_they_add_load_beyond_capacity():
    admission = AdmissionController(1, 64)
    admit_burst(admission, CORNERS, 3, 1)
    with pytest.raises(RefusedError, match="the bridge is full"):
        admission.reserve(0, "shadow", PolicyCost("plugin", 0.005, "process"))
    admission.update(1, create_demand(PolicyCost("corners", 0.02, "inline")))
    assert admission.get_rejection_reason([0])
    assert admission.reserve(0, "active", HOVER) == HOVER.frame_s


def test_cost_measured_in_flight_replaces_warmup_estimate():
    admission = AdmissionController(2, 64)
    for flight_id in (1, 2):
        admission.admit(flight_id, 0, create_demand(None))
    admission.update(1, create_demand(CORNERS))
    assert admission.reserve(2, "active", PolicyCost("corners", 0.001, "inline")) == 0.0034
