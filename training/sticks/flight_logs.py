"""Flight logs: the true state in each frame, and the sticks that were then applied."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from holeshot.bridge.recording.reader import Recording, Step
from holeshot.protocol import Control, Hello, InputError, Odometry, Reply
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import Track, list_track_names
from holeshot.training.sticks.evaluation import NullEnvironment, load_stadium_track
from holeshot.training.sticks.manual_flight import PILOT_PREFIX
from holeshot.training.sticks.pilots import ScriptedPilot, get_pilot_profile

LogEntry = tuple[Odometry, Control]


@dataclass(frozen=True, slots=True)
class FlightLog:
    track: Track
    entries: list[LogEntry]


def fly_scripted_log(track: Track, pilot: str, laps: int, seed: int) -> FlightLog:
    simulator = Simulator(track, Rules(laps, seed, may_skip=3), environment_factory=NullEnvironment)
    scripted_pilot = ScriptedPilot(track, get_pilot_profile(pilot), seed)
    entries = []
    while not simulator.done:
        true_state = simulator.quad.get_true_state()
        entries.append((true_state, control := scripted_pilot.fly(true_state, 1 / simulator.fps)))
        simulator.apply(Reply(0, control, "ok"))
        simulator.advance(1 / simulator.fps)
    return FlightLog(track, entries)


def repeat_log(log: FlightLog, repeat_count: int, every: int) -> list[FlightLog]:
    """Return copies of `log`, offset so that keeping one frame in `every` selects other frames."""
    return [
        FlightLog(log.track, log.entries[index * every // repeat_count :])
        for index in range(repeat_count)
    ]


def read_flight_log(path: Path, tracks: Iterable[Track] = ()) -> FlightLog:
    """Read a recording of `holeshot pilot --record` or `holeshot race --record`.

    A track that is not built in must be in `tracks`.
    """
    with Recording(path) as recording:
        start_record = recording.start_record
        steps = list(recording.steps())
        trajectory = recording.true_trajectory
        for problem in recording.problems:
            print(f"{path}: {problem}", file=sys.stderr)
    track = _find_flown_track(path, start_record.hello, tracks)
    if start_record.policy.startswith(PILOT_PREFIX):
        true_states = [step.header.odometry for step in steps]
    elif trajectory:
        true_states = [trajectory.get_state(step.header.captured_s) for step in steps]
    elif start_record.hello.lockstep and not start_record.in_flight:
        true_states = list(_replay_controls(track, start_record.hello, steps))
    else:
        raise InputError(
            f"{path} does not contain the true poses; record with `holeshot pilot` or "
            "`holeshot race`, or use its own images with `holeshot dataset recordings`"
        )
    entries = [
        (true_state, step.reply.control)
        for true_state, step in zip(true_states, steps, strict=False)
        if true_state
        and step.reply
        and step.reply.status == "ok"
        and step.reply.control.kind == "sticks"
    ]
    if not entries:
        raise InputError(f"{path} has no frame that was flown by sticks")
    return FlightLog(track, entries)


def _replay_controls(track: Track, hello: Hello, steps: list[Step]) -> Iterable[Odometry]:
    """Yield true states. Odometry drifts, but in lockstep equal controls give equal flights."""
    simulator = Simulator(
        track, Rules(1000, odometry=hello.odometry, may_skip=3), environment_factory=NullEnvironment
    )
    vehicle = replace(hello.vehicle, body_drag_per_m=simulator.vehicle.body_drag_per_m)
    if vehicle != simulator.vehicle or (steps and steps[0].header.captured_s < 0):
        raise InputError(
            "the flight has no true poses, and cannot be simulated again: it used --vehicle or "
            "--conditions realistic. Record it with `holeshot race --record`"
        )
    for index, step in enumerate(steps):
        if not step.reply or step.header.id != steps[0].header.id + index or simulator.done:
            return
        yield simulator.quad.get_true_state()
        simulator.apply(step.reply)
        simulator.advance(1 / hello.fps)


def _find_flown_track(path: Path, hello: Hello, tracks: Iterable[Track]) -> Track:
    is_builtin = hello.name in list_track_names() or hello.name.startswith("drawn-")
    start = hello.course and hello.course.start
    for track in [*tracks, *([load_stadium_track(hello.name)] if is_builtin else [])]:
        same_start = start and math.dist(start.position_m, track.start.position_m) < 1e-3
        if same_start and track.name[:100] == hello.name:
            return track
    raise InputError(f"{path} was flown on the track {hello.name!r}; give its file with --track")
