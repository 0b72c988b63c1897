"""Referee one race of a SITL flight from the simulation's true state."""

import time
from dataclasses import dataclass

from holeshot.connectors.common.workers import TICK_S, PollingThread
from holeshot.connectors.sitl.flight import SitlFlight

_MAX_INTERRUPTIONS = 10


@dataclass(frozen=True, slots=True)
class SitlRaceResult:
    """The field names are keys of `holeshot sitl --json`."""

    finished: bool
    gates_passed: int
    gates_total: int
    time_s: float | None
    reason: str | None  # why it was not finished
    interruptions: list[str]  # the cause of each hover or release before the end


def run_race(flight: SitlFlight) -> SitlRaceResult:
    """After an interruption the pilot takes over and hands over again, while the clock runs."""
    simulation = flight.simulation
    race = flight.race
    interruptions: list[str] = []
    flight.hand_over()
    start_s = time.perf_counter()

    def update_race() -> None:
        time.sleep(TICK_S)
        if not race.is_over:
            race.update(simulation.get_true_state().position_m, time.perf_counter() - start_s)

    referee = PollingThread(update_race)
    referee.start()
    try:
        while not race.is_over:
            referee.raise_if_failed()
            if not simulation.wait_until(lambda: race.is_over or flight.phase != "policy", 1.0):
                continue
            if not race.is_over:
                interruptions.append(flight.vehicle.handover.cause or "the firmware changed mode")
                if len(interruptions) == _MAX_INTERRUPTIONS:
                    race.reason = f"interrupted {_MAX_INTERRUPTIONS} times: {interruptions[-1]}"
                else:
                    flight.hand_over()
    finally:
        referee.stop()
    timing = race.timing
    return SitlRaceResult(
        timing.finished,
        timing.gates_passed,
        timing.gates_total,
        timing.time_s,
        race.reason,
        interruptions,
    )
