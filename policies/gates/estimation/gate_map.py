"""The joint estimate of the gates' poses and the drone's state.

Each gate starts from its prior. Its position and yaw are estimated; its shape, pitch and roll are
taken as given. The upcoming gates share one extended Kalman filter with the drone, so that
observing a gate again corrects the drone's drift.
"""

import math
from dataclasses import replace

import numpy as np

from holeshot.policies.gates.estimation import association, kalman
from holeshot.policies.gates.estimation.kalman import GATES, HEADING
from holeshot.policies.gates.planning.obstacle_costs import create_obstacles
from holeshot.policies.gates.snapshot import Stateful
from holeshot.policies.gates.vectors import (
    UP,
    compiled,
    compiled_helper,
    cross,
    get_vector,
    set_vector,
    subtract,
)
from holeshot.protocol import Course, Gate, rotations
from holeshot.protocol.units import Quaternion, Vector

MAX_ACTIVE_GATES = 20  # in the joint filter, whose cost is quadratic in this
GATE_SUMMARY = np.dtype(
    [
        ("pitch_rad", float),
        ("half_size_m", float),  # of the opening's shorter side
        ("clearance_m", float),  # `half_size_m` less the drone's radius
        ("sigma_m", float),  # of its position relative to the drone, in its own plane
        ("yaw_sigma_rad", float),
        ("uncertainty_ratio", float),
        ("unobserved", float),  # from 1 to 0 as it is seen from nearby
    ]
)
_DEFAULT_SEARCH_RADIUS_M = 2.5
_YAW_SIGMA_RAD_PER_M = 0.15


class GateMap(Stateful):
    """A `pass_index` counts gate passes over all laps, as `next_gate` does."""

    state_fields = (
        "state",
        "covariance",
        "attitude",
        "obstacles",
        "summaries",
        "active_gates",
        "records",
        "_poses",
        "_covariances",
    )

    def __init__(self, course: Course, radius_m: float) -> None:
        positions = list(dict.fromkeys(gate.position_m for gate in course.gates))
        self._gate_indices = [positions.index(gate.position_m) for gate in course.gates]
        self.priors = [course.gates[self._gate_indices.index(i)] for i in range(len(positions))]
        self._direction_signs = [
            math.copysign(1, gate.world_from_gate[:, 0] @ self.priors[i].world_from_gate[:, 0])
            for gate, i in zip(course.gates, self._gate_indices, strict=True)
        ]
        error_m = course.prior_error_m
        # Small gates are closer together.
        self._scale = min(1.0, *(gate.size_m for gate in self.priors))
        self._search_radius_m = max(_DEFAULT_SEARCH_RADIUS_M * self._scale, 2 * error_m)
        self._poses = np.array([(*gate.position_m, gate.yaw_rad) for gate in self.priors], float)
        half_sizes_m = np.array([min(gate.half_size_m) for gate in self.priors])
        pitches_rad = np.array([gate.pitch_rad for gate in self.priors], float)
        # The ground is at z = 0, unless a prior is too far below that.
        self.has_ground = bool(self._poses[:, 2].min() > -error_m)
        if self.has_ground:
            self._poses[:, 2] = np.maximum(self._poses[:, 2], half_sizes_m * np.cos(pitches_rad))
        sigmas = [0.5 * error_m + 0.02] * 3 + [min(_YAW_SIGMA_RAD_PER_M * error_m, 0.7) + 0.02]
        self._covariances = np.tile(np.diag(np.square(sigmas)), (len(positions), 1, 1))
        self._covariances[[gate.shape == "waypoint" for gate in self.priors]] = 0.0
        self.summaries = np.zeros(len(positions), GATE_SUMMARY)
        self.summaries["pitch_rad"] = pitches_rad
        self.summaries["half_size_m"] = half_sizes_m
        self.summaries["clearance_m"] = np.maximum(half_sizes_m - radius_m, 0.05)
        self.summaries["sigma_m"] = sigmas[0]
        self.summaries["yaw_sigma_rad"] = sigmas[3]
        self.summaries["unobserved"] = 1.0
        self._uncertainty_ratios = self.summaries["uncertainty_ratio"]
        self.active_gates = np.full(min(len(positions), MAX_ACTIVE_GATES), -1)  # by filter slot
        self.records = np.zeros(len(self.active_gates), association.TRACKING_RECORD)
        self.state = np.zeros(GATES + 4 * len(self.active_gates))
        self.covariance = np.zeros((len(self.state), len(self.state)))
        self.attitude = np.array([0.0, 0.0, 0.0, 1.0])
        self.obstacles = create_obstacles(self.priors, course, radius_m)
        self._positions_m = self.obstacles["position_m"]
        self._normals = self.obstacles["normal"]
        self.activate_gates(0)

    def activate_gates(self, pass_index: int) -> None:
        """Add the upcoming gates and the last passed gate to the joint filter."""
        upcoming = dict.fromkeys(
            self.get_gate_index(pass_index - 1 + k) for k in range(len(self._gate_indices))
        )
        required = list(upcoming)[: len(self.active_gates)]
        self.records["search_radius_m"] = self._search_radius_m
        for gate in required:
            if gate not in self.active_gates:
                free_slot = next(i for i, g in enumerate(self.active_gates) if g not in required)
                self._activate_gate(gate, free_slot)
        self.update_summaries()

    @property
    def height_sigma_m(self) -> float:
        """The standard deviation of the drone's height."""
        return math.sqrt(abs(self.covariance.item(kalman.POSITION + 2, kalman.POSITION + 2)))

    @property
    def has_lost_gate(self) -> bool:
        return bool(max(self.records["search_radius_m"].tolist()) > self._search_radius_m)

    def _get_slot(self, pass_index: int) -> int:
        return int(self.active_gates.tolist().index(self.get_gate_index(pass_index)))

    def _activate_gate(self, gate: int, slot: int) -> None:
        block = slice(GATES + 4 * slot, GATES + 4 * slot + 4)
        if self.active_gates[slot] >= 0:
            self._covariances[self.active_gates[slot]] = self.covariance[block, block]
        self.covariance[block] = self.covariance[:, block] = 0
        self.state[block] = self._poses[gate]
        self.covariance[block, block] = self._covariances[gate]
        self.active_gates[slot] = gate
        self.records[slot] = 0
        record = self.records[slot]
        record["size_m"] = self.priors[gate].size_m
        record["pitch_rad"] = self.priors[gate].pitch_rad
        record["search_radius_m"] = self._search_radius_m
        record["last_seen_s"] = record["candidate_s"] = -math.inf

    def update_summaries(self) -> None:
        _update_summaries(
            self.state, self.covariance, self.active_gates, self.records, self._poses,
            self.summaries, self.obstacles,
        )  # fmt: skip

    def get_gate_index(self, pass_index: int) -> int:
        """Return the gate's index in `priors`, `obstacles` and `summaries`."""
        return self._gate_indices[pass_index % len(self._gate_indices)]

    def get_position_m(self, pass_index: int) -> Vector:
        x, y, z = self._positions_m[self.get_gate_index(pass_index)].tolist()
        return x, y, z

    def get_normal(self, pass_index: int) -> Vector:
        """Return the direction of travel through the gate in this pass."""
        x, y, z = self._normals[self.get_gate_index(pass_index)].tolist()
        sign = self._direction_signs[pass_index % len(self._direction_signs)]
        return sign * x, sign * y, sign * z

    def get_pose(self, gate_index: int) -> tuple[Vector, Quaternion]:
        """Return a gate's centre and its world_from_gate rotation."""
        prior = self.priors[gate_index]
        x, y, z, yaw_rad = self._poses[gate_index].tolist()
        return (x, y, z), rotations.euler_to_quaternion(prior.roll_rad, prior.pitch_rad, yaw_rad)

    def get_up_axis(self, gate_index: int | None) -> tuple[Vector, float]:
        """Return a gate's own up axis and its sigma in radians; for None, the world's."""
        if gate_index is None:
            return UP, 0.0
        up = rotations.rotate_vector(self.get_pose(gate_index)[1], UP)
        return up, math.hypot(*up[:2]) * (self.summaries["yaw_sigma_rad"].item(gate_index) + 0.05)

    def get_prior(self, pass_index: int) -> Gate:
        return self.priors[self.get_gate_index(pass_index)]

    def get_size_m(self, pass_index: int) -> float:
        return self.get_prior(pass_index).size_m

    def is_waypoint(self, pass_index: int) -> bool:
        return self.get_prior(pass_index).shape == "waypoint"

    def get_uncertainty_ratio(self, pass_index: int) -> float:
        """Return the relative position sigma over half the clearance. Above 1 is unsafe."""
        return self._uncertainty_ratios.item(self.get_gate_index(pass_index))

    def get_last_seen_s(self, pass_index: int) -> float:
        return self.records["last_seen_s"].item(self._get_slot(pass_index))

    def mark_gate_lost(self, pass_index: int, search_radius_m: float) -> None:
        """Inflate the gate's covariance, and accept detections within `search_radius_m`."""
        slot = self._get_slot(pass_index)
        radius_m = max(search_radius_m * self._scale, self._search_radius_m)
        self.records["search_radius_m"][slot] = radius_m
        self.records["update_count"][slot] = 0
        if self.get_uncertainty_ratio(pass_index) < 2:
            indices = GATES + 4 * slot + np.arange(3)
            self.covariance[indices, indices] += (self.get_size_m(pass_index) / 2) ** 2
        self.update_summaries()

    def update_from_gate_pass(self, pass_index: int, position_m: Vector) -> None:
        """Update the filter with the fact that the drone, at `position_m`, is in this gate."""
        gate = GATES + 4 * self._get_slot(pass_index)
        weight = 3 / self.get_size_m(pass_index)
        rows = np.zeros((3, len(self.state) + 1))
        rows[:, gate : gate + 3] = weight * np.eye(3)
        rows[:, :3] = -weight * np.eye(3)
        rows[:, -1] = weight * (position_m - self.state[gate : gate + 3])
        kalman.update_filter(self.state, self.covariance, self.attitude, rows, 0.0)
        self.update_summaries()

    def move_gate(self, pass_index: int, position_m: Vector) -> None:
        gate = GATES + 4 * self._get_slot(pass_index)
        self.state[gate : gate + 3] = position_m
        self.update_summaries()

    def get_gates(self) -> tuple[Gate, ...]:
        return tuple(
            replace(gate, position_m=(x, y, z), yaw_rad=yaw)
            for gate, (x, y, z, yaw) in zip(self.priors, self._poses.tolist(), strict=True)
        )


@compiled
def _update_summaries(
    state: np.ndarray,
    covariance: np.ndarray,
    active_gates: np.ndarray,
    records: np.ndarray,
    poses: np.ndarray,
    summaries: np.ndarray,
    obstacles: np.ndarray,
) -> None:
    """Copy the gates' poses and uncertainties from the filter to the other arrays."""
    for slot in range(len(active_gates)):
        for i in range(4):
            poses[active_gates[slot], i] = state[GATES + 4 * slot + i]
    for index in range(len(poses)):
        obstacle = obstacles[index]
        cos, sin = math.cos(poses[index, 3]), math.sin(poses[index, 3])
        pitch_rad = summaries[index]["pitch_rad"]
        normal = cos * math.cos(pitch_rad), sin * math.cos(pitch_rad), -math.sin(pitch_rad)
        set_vector(obstacle["position_m"], 0, (poses[index, 0], poses[index, 1], poses[index, 2]))
        set_vector(obstacle["normal"], 0, normal)
        set_vector(obstacle["lateral"], 0, (-sin, cos, 0.0))
    for slot in range(len(active_gates)):
        gate = GATES + 4 * slot
        summary = summaries[active_gates[slot]]
        obstacle = obstacles[active_gates[slot]]
        lateral = get_vector(obstacle["lateral"], 0)
        vertical = cross(get_vector(obstacle["normal"], 0), lateral)
        variance = max(
            _get_relative_variance(state, covariance, gate, lateral),
            _get_relative_variance(state, covariance, gate, vertical),
        )
        summary["sigma_m"] = math.sqrt(max(variance, 0.0))
        # Distant and oblique measurements can be consistent and still biased.
        summary["unobserved"] = max(1 - records[slot]["close_update_count"] / 6, 0.0)
        yaw_variance = covariance[gate + 3, gate + 3] + covariance[HEADING, HEADING]
        summary["yaw_sigma_rad"] = math.sqrt(abs(yaw_variance - 2 * covariance[gate + 3, HEADING]))
    for index in range(len(poses)):
        obstacle = obstacles[index]
        summary = summaries[index]
        ratio = summary["sigma_m"] / (0.5 * summary["clearance_m"])
        summary["uncertainty_ratio"] = ratio if obstacle["is_solid"] else 0.0
        increase_m = min(1.7 * summary["sigma_m"], obstacle["max_margin_m"]) - obstacle["margin_m"]
        obstacle["half_depth_m"] += increase_m
        obstacle["half_width_m"] += increase_m
        obstacle["half_height_m"] += increase_m
        obstacle["margin_m"] += increase_m


@compiled_helper
def _get_relative_variance(
    state: np.ndarray, covariance: np.ndarray, gate: int, axis: Vector
) -> float:
    """Return the variance of the drone-to-gate vector along `axis`, given the drone's heading."""
    x, y, _ = subtract(get_vector(state, gate), get_vector(state, kalman.POSITION))
    slope = axis[0] * y - axis[1] * x
    variance = slope * slope * covariance[HEADING, HEADING]
    for i in range(3):
        variance += 2 * slope * axis[i] * (covariance[HEADING, gate + i] - covariance[HEADING, i])
        for j in range(3):
            relative = covariance[gate + i, gate + j] + covariance[i, j]
            variance += axis[i] * axis[j] * (relative - 2 * covariance[i, gate + j])
    return variance
