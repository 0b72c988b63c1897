"""A track seen from above, for the editor, `holeshot track` and reports."""

import itertools
import math
from dataclasses import dataclass

from holeshot.protocol import Gate, Pose
from holeshot.protocol.course import Pole
from holeshot.simulators.builtin.airframes import find_airframe
from holeshot.simulators.builtin.stadium.layout import LANE_M, get_centerline, get_cone_positions_m
from holeshot.simulators.collisions import require_flyable
from holeshot.simulators.tracks import Track

Points = list[list[float]]


@dataclass(frozen=True)
class TrackTopView:
    gates: tuple[Gate, ...]
    start: Pose
    poles: tuple[Pole, ...]
    line_m: Points  # the centre line, or straight legs from gate to gate
    cones_m: Points
    length_m: float  # of a lap

    @classmethod
    def from_track(cls, track: Track) -> TrackTopView:
        if track.path:
            line = get_centerline(track.path)
            points = line.points_m[::4].round(2).tolist()
            sides = (
                get_cone_positions_m(line, side * LANE_M / 2).round(2).tolist() for side in (1, -1)
            )
            cones = list(itertools.chain(*sides))
            return cls(track.gates, track.start, (), points + points[:1], cones, line.length_m)
        positions_m = [gate.position_m for gate in track.gates]
        route = (
            [track.start.position_m, *positions_m, track.end_m]
            if track.end_m
            else positions_m + positions_m[:1]
        )
        length_m = sum(itertools.starmap(math.dist, itertools.pairwise(route)))
        return cls(
            track.gates, track.start, track.poles, [[x, y] for x, y, _ in route], [], length_m
        )


def validate_track(track: Track) -> None:
    """Raise InputError if `race` would refuse `track`."""
    require_flyable(track, find_airframe(track.quad).vehicle)
