"""Runs one race through a bridge."""

import pkgutil
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from holeshot.clients import Client, fly
from holeshot.evaluation.race_reporter import RaceReporter
from holeshot.protocol import Reply
from holeshot.simulators.base import SimulatorBase
from holeshot.simulators.race import RaceState, Rules
from holeshot.simulators.tracks import Track
from holeshot.simulators.vehicle_setup import DEFAULT_SETUP, VehicleSetup

SIMULATORS = {
    "builtin": "holeshot.simulators.builtin.simulator:create_simulator",
    "mujoco": "holeshot.simulators.mujoco_simulator:MujocoSimulator",
    "pyflyt": "holeshot.simulators.pyflyt:PyFlytSimulator",
}


@dataclass(frozen=True, slots=True)
class RaceResult:
    policy: str
    track: str
    seed: int
    light: float
    finished: bool
    gates_passed: int
    gates_total: int
    time_s: float | None
    lap_times_s: list[float]
    gate_times_s: list[float]
    top_speed_mps: float
    frames: int
    late_frames: int
    latency_ms: dict[str, float]
    reason: str | None
    conditions: str = "ideal"

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "reason" or value}


def validate_race(track: Track, rules: Rules, setup: VehicleSetup = DEFAULT_SETUP) -> None:
    """Raise the InputError that creating the simulator would, before a bridge is started."""
    RaceState(track, rules, setup.load_airframe(track).vehicle)


def create_simulator(
    name: str, track: Track, rules: Rules, setup: VehicleSetup = DEFAULT_SETUP
) -> SimulatorBase:
    return pkgutil.resolve_name(SIMULATORS[name])(track, rules, setup)


def run_race(
    simulator: SimulatorBase,
    url: str,
    policy: str | None,
    on_reply: Callable[[Reply], None] | None = None,
    on_done: Callable[[Client], None] | None = None,
    **fly_options: Any,
) -> RaceResult:
    """Fly until the race ends. `fly_options` are passed to `fly`."""
    active_policy = policy or ""
    reporter = RaceReporter(simulator, url)

    def handle_reply(reply: Reply) -> None:
        nonlocal active_policy
        active_policy = reply.policy or active_policy
        reporter.add_reply(reply)
        if on_reply:
            on_reply(reply)

    def handle_done(client: Client) -> None:
        reporter.send_report(client)
        if on_done:
            on_done(client)

    tally = fly(
        simulator, url, policy=policy, on_reply=handle_reply, on_done=handle_done, **fly_options
    )
    race = simulator.race
    timing = simulator.race.timing
    return RaceResult(
        active_policy,
        race.track.name,
        race.rules.seed,
        race.rules.light,
        timing.finished,
        timing.gates_passed,
        timing.gates_total,
        None if timing.time_s is None else round(timing.time_s, 3),
        [round(lap_s, 3) for lap_s in timing.lap_times_s],
        [round(gate_s, 3) for gate_s in timing.gate_times_s],
        round(race.top_speed_mps, 2),
        tally.frames,
        tally.late_frames,
        tally.latency_ms(),
        None if timing.finished else race.reason,
        race.rules.conditions,
    )
