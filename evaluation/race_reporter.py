"""Sends a race's result and true trajectory to the bridge, for the web UI and recordings."""

import contextlib
import itertools
from typing import Any

from holeshot.bridge.recording.records import RaceResultRecord
from holeshot.clients import Client, request
from holeshot.protocol import HoleshotError, Odometry, Reply
from holeshot.protocol.codec import to_builtins
from holeshot.simulators.base import SimulatorBase
from holeshot.simulators.vehicle_file import format_airframe

_SAMPLES_PER_REQUEST = 250  # the bridge handles this many in about a millisecond


class RaceReporter:
    def __init__(self, simulator: SimulatorBase, url: str) -> None:
        self._simulator = simulator
        self._url = url
        self._ok_count = 0
        self._true_states: dict[float, Odometry] = {}
        self._sample_true_state()

    def add_reply(self, reply: Reply) -> None:
        self._ok_count += reply.status == "ok"
        self._sample_true_state()

    def _sample_true_state(self) -> None:
        self._true_states[self._simulator.time_s] = self._simulator.quad.get_true_state()

    def send_report(self, client: Client) -> None:
        """Call after the last reply. A bridge that is unreachable or too old is skipped."""
        frame_count = client.session.frame_count
        result = build_race_result(self._simulator, frame_count, frame_count - self._ok_count)
        target: dict[str, Any] = {"flight": client.flight, "bridge": client.session.bridge}
        with contextlib.suppress(HoleshotError):
            [status] = request(self._url, "result", **target, **to_builtins(result))
            samples = self._true_states.items() if status["recording"] else ()
            for batch in itertools.batched(samples, _SAMPLES_PER_REQUEST, strict=False):
                times_s, states = zip(*batch, strict=True)
                request(self._url, "truth", **target, times_s=times_s, states=states)


def build_race_result(
    simulator: SimulatorBase, frame_count: int | None = None, late_frame_count: int | None = None
) -> RaceResultRecord:
    """Times are rounded as in `race --json`."""
    race = simulator.race
    timing = race.timing
    return RaceResultRecord(
        finished=timing.finished,
        gates_passed=timing.gates_passed,
        gates_total=timing.gates_total,
        track=race.track.name,
        reason=race.reason,
        time_s=timing.time_s and round(timing.time_s, 3),
        lap_times_s=tuple(round(lap_s, 3) for lap_s in timing.lap_times_s),
        gates=timing.track.gates,
        gate_times_s=tuple(round(gate_s, 3) for gate_s in timing.gate_times_s),
        frames=frame_count,
        late_frames=late_frame_count,
        conditions=race.rules.conditions,
        vehicle_file=format_airframe(simulator.airframe) if simulator.airframe else None,
    )
