"""From a closed path to a track: its centre line, gates, cones and start."""

import functools
import math
import zlib

import numpy as np
from scipy.spatial import KDTree

from holeshot.protocol import Gate, InputError, Pose
from holeshot.simulators.builtin.stadium.centerline import Centerline, fit_spline
from holeshot.simulators.tracks.track import ClosedPath, Track

FIELD_M = (150.0, 110.0)  # with the origin at its centre
LANE_M = 5.0
CONE_SPACING_M = 3.0
GATE_SPACING_M = 35.0
MIN_RADIUS_M = 3.5  # below this, a gate's inner post is near the turn's centre
MIN_LENGTH_M = 60.0
MAX_LENGTH_M = 3000.0
_SAME_POINT_M = 0.5
_EDGE_ROUNDING_M = 4.0
_GATE_CLEARANCE_M = 5.5  # from any other segment of the centerline
_START_M = 3.0  # past the gate that ends a lap
_START_HEIGHT_M = 2.4


def create_stadium_track(name: str, path: ClosedPath) -> Track:
    """Create the track. Gate sizes and heights vary, and are seeded by `path`."""
    line = get_centerline(path)
    rng = np.random.default_rng(zlib.crc32(np.array(path, "<f8").tobytes()))
    gates = []
    for index in get_gate_indices(line):
        size_m, frame_m, base_height_m = (
            rng.uniform((3.0, 0.3, 0.0), (4.0, 0.5, 0.7)).round(2).tolist()
        )
        x, y = line.points_m[index].tolist()
        height_m = base_height_m + frame_m + size_m / 2
        gates.append(Gate((x, y, height_m), float(line.headings_rad[index]), size_m, frame_m))
    index = get_start_index(line)
    x, y = line.points_m[index].tolist()
    start = Pose((x, y, _START_HEIGHT_M), float(line.headings_rad[index]))
    return Track(name, tuple(gates), start, path=path, quad="250", environment="stadium")


@functools.lru_cache(maxsize=64)
def get_centerline(path: ClosedPath) -> Centerline:
    """Return the spline through `path`. Raises InputError if the path exceeds a limit."""
    line = fit_spline(_get_distinct_points(path))
    half_m = np.divide(FIELD_M, 2)
    if (np.abs(line.points_m) > half_m).any():  # the spline overshoots between two points
        line = Centerline(line.points_m.clip(-half_m, half_m)).smooth(_EDGE_ROUNDING_M)
    tightest_index = np.abs(line.curvatures).argmax()
    if (radius_m := 1 / max(abs(line.curvatures[tightest_index]), 1e-9)) < MIN_RADIUS_M:
        point = _describe_nearest_point(path, line.points_m[tightest_index])
        raise InputError(
            f"the path turns too tightly at {point}: a "
            f"radius of {math.floor(radius_m * 10) / 10} m, where a gate needs {MIN_RADIUS_M} m; "
            "widen the turn"
        )
    return line


@functools.lru_cache(maxsize=64)
def get_gate_indices(line: Centerline) -> tuple[int, ...]:
    """Return evenly spaced indices, each shifted clear of other lanes; the last is near 0."""
    count = max(round(line.length_m / GATE_SPACING_M), 4)
    max_offset = len(line) // count // 3
    index_offsets = np.array(sorted(range(-max_offset, max_offset), key=abs))
    is_clear = compute_clearances_m(line) > _GATE_CLEARANCE_M
    indices = []
    for number in range(1, count + 1):
        candidates = (number * len(line) // count + index_offsets) % len(line)
        indices += candidates[is_clear[candidates]][:1].tolist()
    if len(indices) < 3:
        x, y = line.points_m[is_clear.argmin()]
        raise InputError(
            f"the path runs along itself from [{x:.0f}, {y:.0f}] on, which leaves no room for "
            f"gates; keep its stretches {_GATE_CLEARANCE_M:g} m apart, or cross them"
        )
    return tuple(indices)


def get_start_index(line: Centerline) -> int:
    return (get_gate_indices(line)[-1] + round(_START_M / line.step_m)) % len(line)


def compute_clearances_m(line: Centerline, max_distance_m: float = 10.0) -> np.ndarray:
    """Return each point's distance to any other segment, capped at `max_distance_m`."""
    stride = 4
    tree = KDTree(line.points_m[::stride])
    gaps_m, neighbours = tree.query(line.points_m, 32, distance_upper_bound=max_distance_m)
    index_distances = np.abs(neighbours * stride - np.arange(len(line))[:, None])
    along_m = np.minimum(index_distances, len(line) - index_distances) * line.step_m
    return np.where(along_m > 2 + 1.6 * gaps_m, gaps_m, max_distance_m).min(axis=1)


def get_cone_positions_m(
    line: Centerline, left_m: float, spacing_m: float = CONE_SPACING_M
) -> np.ndarray:
    """Return evenly spaced positions on one lane edge, omitting those in a crossing lane."""
    edge = Centerline(line.get_offset_points_m(left_m))
    count = round(edge.length_m / spacing_m)
    cones = edge.points_m[np.arange(count) * len(edge) // count]
    return cones[KDTree(line.points_m).query(cones)[0] > 0.9 * abs(left_m)]


def _get_distinct_points(path: ClosedPath) -> np.ndarray:
    for number, point in enumerate(path, 1):
        if not (abs(point[0]) <= FIELD_M[0] / 2 and abs(point[1]) <= FIELD_M[1] / 2):
            raise InputError(
                f"{_describe_point(path, number)} is outside the field; keep x within "
                f"{FIELD_M[0] / 2:g} m and y within {FIELD_M[1] / 2:g} m of the origin"
            )
    distinct = list(path[:1])
    for point in path:
        if math.dist(point, distinct[-1]) > _SAME_POINT_M:
            distinct.append(point)
    while len(distinct) > 1 and math.dist(distinct[0], distinct[-1]) <= _SAME_POINT_M:
        distinct.pop()
    end_description = f"it ends at {_describe_point(path, len(path))}" if path else "it has none"
    if len(distinct) < 3:
        raise InputError(
            f"the path is too short: it needs three different points, and {end_description}"
        )
    length_m = sum(map(math.dist, distinct, distinct[1:] + distinct[:1], strict=False))
    if not MIN_LENGTH_M <= length_m <= MAX_LENGTH_M:
        raise InputError(
            f"the path is too {'short' if length_m < MIN_LENGTH_M else 'long'}: "
            f"{end_description} after {length_m:.0f} m, and a lap is {MIN_LENGTH_M:g} to "
            f"{MAX_LENGTH_M:g} m; redraw it"
        )
    return np.array(distinct, float)


def _describe_nearest_point(path: ClosedPath, position_m: np.ndarray) -> str:
    return _describe_point(path, int(np.hypot(*(np.array(path) - position_m).T).argmin()) + 1)


def _describe_point(path: ClosedPath, number: int) -> str:
    return "point {} [{:g}, {:g}]".format(number, *path[number - 1])
