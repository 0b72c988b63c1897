"""Races without rendering: noisy projected corners replace the detector."""

import collections
import itertools
import math
from dataclasses import replace

import numpy as np

from holeshot.policies import Failsafe
from holeshot.policies.gates.detectors import Detection
from holeshot.policies.gates.pipeline import NavigationPipeline
from holeshot.protocol import Control, Reply, rotations
from holeshot.protocol.camera import RACING_CAMERA
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import Track, load_track

SQUARE = np.array([[0.5, 0.5], [-0.5, 0.5], [-0.5, -0.5], [0.5, -0.5]])  # left, up


class FakeDetector:
    """An environment whose image is a list of detections, with 10% misses and false positives."""

    def __init__(self, track, camera, seed, light):
        self.camera = camera or RACING_CAMERA
        self.random = np.random.default_rng(seed)
        self.gates = [gate for gate in track.unique_gates if light and gate.shape != "waypoint"]

    def draw(self, state):
        attitude = rotations.quaternion_to_matrix(state.world_from_body)
        gates = sorted(self.gates, key=lambda gate: math.dist(gate.position_m, state.position_m))
        detections = [self.project_gate(gate, state, attitude) for gate in gates[:4]]
        detections = [item for item in detections if item and self.random.random() > 0.1]
        if self.random.random() < 0.1:
            corners = self.random.uniform(30, 210, 2) - SQUARE * self.random.uniform(10, 50)
            detections.append(Detection(0.6, corners, np.ones(4), np.ones(4, bool)))
        return detections

    def project_gate(self, gate, state, attitude):
        camera = self.camera
        geometry = gate.geometry
        to_gate_m = rotations.subtract(gate.position_m, state.position_m)
        distance_m = math.hypot(*to_gate_m)
        view_cosine = rotations.dot(to_gate_m, geometry.forward) / distance_m
        if abs(view_cosine) < 0.4 or distance_m > 14 * gate.size_m:
            return None
        sides_m = math.copysign(2 * geometry.half_width_m, view_cosine), 2 * geometry.half_height_m
        points_m = (to_gate_m + SQUARE * sides_m @ (geometry.left, geometry.up)) @ attitude
        corners = camera.project(points_m @ camera.body_from_camera)
        if camera.readout_s:  # a rolling shutter exposes each row at another time
            times_s = camera.readout_s * (corners[:, 1:] / camera.height - 0.5).clip(-0.5, 0.5)
            p, q, r = state.rates_radps
            motion_mps = (
                points_m @ [[0, r, -q], [-r, 0, p], [q, -p, 0]] + state.velocity_mps @ attitude
            )
            corners = camera.project((points_m - times_s * motion_mps) @ camera.body_from_camera)
        is_visible = ((corners > 0) & (corners < (camera.width - 1, camera.height - 1))).all(axis=1)
        if is_visible.sum() < 3:
            return None
        sigma = (0.5 + 2 * gate.size_m / distance_m) * np.where(is_visible, 1, 4)
        corners += self.random.normal(size=(4, 2)) * sigma[:, None]
        return Detection(0.9, corners, sigma, is_visible)


class SimulatedFlight:
    FAILSAFE = Control.sticks()

    def __init__(self, track, airframe=None, **rules):
        track = track if isinstance(track, Track) else load_track(track)
        self.simulator = Simulator(
            track, Rules(**rules), airframe=airframe, environment_factory=FakeDetector
        )
        self.race = self.simulator.race
        self.hello = replace(self.simulator.hello(), lockstep=True)
        self.pipeline = NavigationPipeline(self.hello)
        self.controls = []

    def fly(self, until_s=math.inf, modify_frame=lambda frame: frame, status="ok", delay_frames=0):
        """`status` is that of every reply, or an endless iterator of them."""
        statuses = itertools.repeat(status) if isinstance(status, str) else status
        simulator = self.simulator
        in_transit = collections.deque()
        while not simulator.done and simulator.time_s < until_s:
            if frame := simulator.capture():
                in_transit.append(self.compute_reply(modify_frame(frame), next(statuses)))
            if len(in_transit) > delay_frames:
                simulator.apply(in_transit.popleft())
            simulator.advance(1 / 60)
        return self

    def compute_reply(self, frame, status):
        self.pipeline.advance(frame)
        control = self.pipeline.compute_control(frame, frame.image, self.simulator.camera)
        self.controls.append(control)
        if isinstance(control, Failsafe) or status == "failsafe":
            return Reply(0, self.FAILSAFE, "failsafe", cause=self.pipeline.notice)
        return Reply(0, control, status, cause=self.pipeline.notice)

    @property
    def speed_mps(self):
        return math.hypot(*self.simulator.quad.get_true_state().velocity_mps)

    @property
    def outcome(self):
        return "finished" if self.race.timing.finished else self.race.reason
