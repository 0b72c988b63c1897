"""Data association: matches detections to gates, rejects outliers and detects moved gates."""

import math

import numpy as np

from holeshot.policies.gates.estimation import kalman
from holeshot.policies.gates.estimation.gate_measurement import (
    BIAS_FRACTION,
    get_gate_offset,
    linearize_measurement,
)
from holeshot.policies.gates.estimation.kalman import ATTITUDE, GATES, MOUNTING, POSITION
from holeshot.policies.gates.vectors import (
    ZERO,
    add,
    compiled,
    compiled_helper,
    dot,
    get_quaternion,
    get_vector,
    norm,
    rotate_vector,
    scale_vector,
    set_vector,
    subtract,
)
from holeshot.protocol.units import Quaternion, Vector

# Per-gate tracking state other than the pose.
TRACKING_RECORD = np.dtype(
    [
        ("size_m", float),
        ("pitch_rad", float),
        ("fit_index", int),  # the column of the measurements that assumes its shape, or -1
        ("search_radius_m", float),  # maximum distance of a relocation
        ("update_count", int),
        ("close_update_count", int),
        ("last_seen_s", float),
        ("outlier_score", float),  # increases while it is detected only at another position
        ("candidate_m", float, 3),  # last measured position, accepted or not
        ("candidate_s", float),
    ]
)
_MAX_CHI_SQUARED = 16.0  # with four degrees of freedom
_MAX_RELOCATED_CHI_SQUARED = 11.0
_MIN_COST_MARGIN = 2.0
_RELOCATION_SCORE = 4.5
_RELOCATED_YAW_SIGMA_RAD = 0.2
# The state entries that a measurement depends on, except for its gate's four.
_SHARED_INDICES = np.r_[POSITION : POSITION + 3, ATTITUDE : ATTITUDE + 3, MOUNTING:GATES]
_REDUCED_GATE = len(_SHARED_INDICES)
_REDUCED_SIZE = _REDUCED_GATE + 4


@compiled
def associate_and_update(
    state: np.ndarray,
    covariance: np.ndarray,
    attitude: np.ndarray,
    records: np.ndarray,
    measurements: np.ndarray,
    now_s: float,
) -> None:
    """Match each row of `measurements` to a gate of `records`, and update the filter.

    A row is one detection, with a column for each assumed shape. Detections that match no gate
    are then tried as gates that have moved.
    """
    rows = np.empty((4, len(state) + 1))
    is_matched = np.zeros(len(records))
    is_used = np.zeros(len(measurements))
    for attempt in range(2 * len(measurements)):
        index = attempt % len(measurements)
        is_relocating = attempt >= len(measurements)
        if is_used[index]:
            continue
        q = get_quaternion(attitude)
        best_slot = int(np.int64(-1))  # a literal would compile the helpers twice
        best_cost = second_cost = np.inf
        to_gate_m = ZERO
        for slot in range(len(records)):
            record = records[slot]
            if record["fit_index"] < 0 or (is_matched[slot] and not is_relocating):
                continue
            may_move = is_relocating and not is_matched[slot]
            extra_sigma_m = record["search_radius_m"] / 2.5 if may_move else 0.0
            measurement = measurements[index, record["fit_index"]]
            cost, offset_m = _compute_match_cost(
                state, covariance, q, measurement, slot, record, extra_sigma_m, rows
            )
            second_cost = min(second_cost, max(cost, best_cost))
            if cost < best_cost:
                best_cost = cost
                best_slot = slot
                to_gate_m = offset_m
        if best_slot < 0:
            continue
        is_used[index] = 1.0
        is_ambiguous = second_cost - best_cost < _MIN_COST_MARGIN and not is_relocating
        if is_matched[best_slot] or is_ambiguous:
            continue
        is_matched[best_slot] = 1.0
        record = records[best_slot]
        view_cosine, range_in_sizes = _get_view_geometry(state, best_slot, record)
        # An oblique view cannot update a known gate; only a frontal one can relocate it.
        is_frontal = view_cosine > 0.55 and 1.5 < range_in_sizes < 12
        if record["update_count"] and not (is_frontal if is_relocating else view_cosine > 0.3):
            continue
        position_m = add(get_vector(state, POSITION), to_gate_m)
        is_repeated = _update_candidate(record, position_m, norm(to_gate_m), now_s)
        if is_relocating:
            _count_outlier(covariance, record, best_slot, is_repeated)
        elif is_repeated or record["update_count"]:
            measurement = measurements[index, record["fit_index"]]
            linearize_measurement(state, q, measurement, best_slot, record, to_gate_m, rows)
            kalman.update_filter(state, covariance, attitude, rows, BIAS_FRACTION)
            record["update_count"] += 1
            record["close_update_count"] += view_cosine > 0.6 and range_in_sizes < 7
            record["last_seen_s"] = now_s
            record["outlier_score"] = max(record["outlier_score"] - 0.5, 0.0)
    for slot in range(len(records)):
        records[slot]["outlier_score"] *= 0.97


@compiled_helper
def _compute_match_cost(
    state: np.ndarray,
    covariance: np.ndarray,
    q: Quaternion,
    measurement: np.void,
    slot: int,
    record: np.void,
    extra_sigma_m: float,
    rows: np.ndarray,
) -> tuple[float, Vector]:
    """Return -2 log likelihood of the match or infinity, and the updated drone-to-gate vector."""
    gate = GATES + 4 * slot
    expected = get_gate_offset(state, slot)
    measured = scale_vector(
        record["size_m"], rotate_vector(q, get_vector(measurement["centre"], 0))
    )
    extra_variance = extra_sigma_m * extra_sigma_m
    variance = 3 * extra_variance
    for i in range(3):
        variance += covariance[gate + i, gate + i] + covariance[i, i] - 2 * covariance[i, gate + i]
    max_distance_m = 3 * math.sqrt(abs(variance)) + 0.5 * norm(measured)
    if not measurement["is_valid"] or norm(subtract(measured, expected)) > max_distance_m:
        return np.inf, expected
    linearize_measurement(state, q, measurement, slot, record, measured, rows)
    reduced_covariance = np.empty((_REDUCED_SIZE, _REDUCED_SIZE))
    reduced_rows = np.empty((4, _REDUCED_SIZE + 1))
    correction = np.empty(_REDUCED_SIZE)
    for i in range(_REDUCED_SIZE):
        source = _SHARED_INDICES[i] if i < _REDUCED_GATE else gate + i - _REDUCED_GATE
        for k in range(4):
            reduced_rows[k, i] = rows[k, source]
            reduced_rows[k, _REDUCED_SIZE] = rows[k, len(state)]
            reduced_covariance[i, _REDUCED_GATE + k] = covariance[source, gate + k]
        for k in range(_REDUCED_GATE):
            reduced_covariance[i, k] = covariance[source, _SHARED_INDICES[k]]
    if extra_sigma_m > 0:
        _inflate_gate(reduced_covariance, _REDUCED_GATE, extra_sigma_m)
    chi_squared, log_determinant = kalman.update_covariance(
        reduced_covariance, reduced_rows, correction, BIAS_FRACTION
    )
    shift_m = subtract(get_vector(correction, _REDUCED_GATE), get_vector(correction, POSITION))
    is_match = chi_squared < (_MAX_RELOCATED_CHI_SQUARED if extra_sigma_m else _MAX_CHI_SQUARED)
    return chi_squared + log_determinant if is_match else np.inf, add(expected, shift_m)


@compiled_helper
def _inflate_gate(covariance: np.ndarray, gate: int, sigma_m: float) -> None:
    for i in range(gate, gate + 3):
        covariance[i, i] += sigma_m * sigma_m
    covariance[gate + 3, gate + 3] += _RELOCATED_YAW_SIGMA_RAD * _RELOCATED_YAW_SIGMA_RAD


@compiled_helper
def _get_view_geometry(state: np.ndarray, slot: int, record: np.void) -> tuple[float, float]:
    """Return the cosine of the viewing angle, and the range in gate sizes."""
    to_gate_m = get_gate_offset(state, slot)
    yaw_rad = state[GATES + 4 * slot + 3]
    horizontal = math.cos(record["pitch_rad"])
    normal = (
        horizontal * math.cos(yaw_rad),
        horizontal * math.sin(yaw_rad),
        -math.sin(record["pitch_rad"]),
    )
    return abs(dot(to_gate_m, normal)) / norm(to_gate_m), norm(to_gate_m) / record["size_m"]


@compiled_helper
def _update_candidate(record: np.void, position_m: Vector, distance_m: float, now_s: float) -> bool:
    """Store the candidate position, and return whether it repeats the previous one."""
    moved_m = norm(subtract(position_m, get_vector(record["candidate_m"], 0)))
    is_recent = now_s - record["candidate_s"] < 0.25
    set_vector(record["candidate_m"], 0, position_m)
    record["candidate_s"] = now_s
    return is_recent and moved_m < 0.3 * record["size_m"] + 0.15 * distance_m


@compiled_helper
def _count_outlier(covariance: np.ndarray, record: np.void, slot: int, is_repeated: bool) -> None:
    """Count an outlier. Several at one position inflate the gate's covariance."""
    record["outlier_score"] = record["outlier_score"] + 1 if is_repeated else 1.0
    if record["outlier_score"] > _RELOCATION_SCORE:
        record["outlier_score"] = 0.0
        record["update_count"] = record["close_update_count"] = 0
        _inflate_gate(covariance, GATES + 4 * slot, record["search_radius_m"] / 2.5)
