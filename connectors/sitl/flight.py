"""One flight of the real-vehicle connector through a bridge, with a scripted pilot."""

import contextlib
import gc
import math
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from holeshot.clients import fly
from holeshot.connectors.autopilots.vehicle import RealVehicle, RealVehicleConfig
from holeshot.connectors.sitl.camera import SimulatedCamera
from holeshot.connectors.sitl.simulation import Simulation, SitlError
from holeshot.protocol import Camera, Pose, Reply, Vehicle
from holeshot.protocol.rotations import quaternion_to_euler
from holeshot.simulators.builtin.environments import find_environment
from holeshot.simulators.race import RaceState, Rules
from holeshot.simulators.tracks import Track

_MIN_START_HEIGHT_M = 1.0
_APPROACH_TIMEOUT_S = 40.0
_POLICY_TIMEOUT_S = 120.0  # a policy's first start compiles
_HANDOVER_TIMEOUT_S = 3.0
_HANDOVER_ATTEMPTS = 10
# PX4 refuses Offboard until it has setpoints, and leaves it if a stick has just moved.
_SETTLE_S = 0.4
_YAW_SWEEP_RAD = 0.5
_YAW_SWEEP_S = 0.6
_MAX_YAW_SWEEPS = 40


@dataclass(frozen=True, slots=True)
class SitlConfig:
    url: str
    policy: str
    track: Track
    rules: Rules
    camera: Camera | None  # None takes the environment's own
    fps: float
    camera_delay_s: float  # of the simulated camera; the connector is not told it
    budget_s: float | None


class FaultyVehicle(RealVehicle):
    """The real connector, with faults injected where replies and time enter it."""

    is_policy_failing = False
    is_bridge_lost = False

    def apply(self, reply: Reply) -> None:
        if self.is_policy_failing:
            reply = replace(reply, status="failsafe", cause="the policy failed")
        if not self.is_bridge_lost:
            super().apply(reply)

    def stall(self, duration_s: float) -> None:
        with self._lock:
            time.sleep(duration_s)


class SitlFlight(contextlib.ExitStack):
    """Construction takes off, flies to the start and connects. Closing gives the pilot control.

    `known_delay_s` is the camera delay that an earlier flight measured, or None to measure it.
    """

    def __init__(
        self, simulation: Simulation, config: SitlConfig, known_delay_s: float | None
    ) -> None:
        super().__init__()
        self.simulation = simulation
        self.skipped = Counter[str]()
        self.race = RaceState(config.track, config.rules, Vehicle())
        x, y, z = config.track.start.position_m
        self._start = Pose((x, y, max(z, _MIN_START_HEIGHT_M)), config.track.start.yaw_rad)
        try:
            self._start_camera(config)
            self._fly_to_start(tolerance_m=2.0)
            self._connect(config, known_delay_s)
            self._measure_camera_delay()
            self._fly_to_start(tolerance_m=0.4)
        except BaseException:
            self.close()
            raise

    def _start_camera(self, config: SitlConfig) -> None:
        rules = config.rules
        create_environment = find_environment(config.track.environment)
        self._environment = create_environment(config.track, config.camera, rules.seed, rules.light)
        self.camera = SimulatedCamera(
            self.simulation, self._environment, config.fps, config.camera_delay_s
        )
        self.callback(self.camera.close)

    def _fly_to_start(self, tolerance_m: float) -> None:
        simulation = self.simulation
        simulation.goal = self._start
        simulation.set_handover(False)

        def has_arrived() -> bool:
            if not simulation.is_armed:  # at first, or after a failsafe has landed the vehicle
                simulation.arm()
            state = simulation.get_true_state()
            yaw_rad = quaternion_to_euler(state.world_from_body)[2]
            errors = (
                math.dist(state.position_m, self._start.position_m),
                math.hypot(*state.velocity_mps),
                2 * abs(math.remainder(yaw_rad - self._start.yaw_rad, math.tau)),
            )
            return max(errors) < tolerance_m and state.position_m[2] > _MIN_START_HEIGHT_M / 2

        if not simulation.wait_until(has_arrived, _APPROACH_TIMEOUT_S):
            position = ", ".join(f"{value:.1f}" for value in simulation.get_true_state().position_m)
            raise SitlError(
                f"the scripted pilot did not reach the start in {_APPROACH_TIMEOUT_S:g} s, and is "
                f"at ({position}) m; restart the SITL"
            )

    def _connect(self, config: SitlConfig, known_delay_s: float | None) -> None:
        autopilot = self.simulation.connect_autopilot(self.skipped)
        vehicle_config = RealVehicleConfig(
            self._environment.camera, known_delay_s, self.race.course
        )
        self.vehicle = FaultyVehicle(autopilot, self.camera, vehicle_config, self.skipped)
        self.vehicle.worker.start()
        executor = self.enter_context(ThreadPoolExecutor(1))
        self.callback(self._disconnect)
        self._reply_count = 0
        self.tally = executor.submit(
            fly,
            self.vehicle,
            config.url,
            policy=config.policy,
            budget_s=config.budget_s,
            on_reply=self._handle_reply,
        )
        self.simulation.wait_until(
            lambda: self._reply_count or self.tally.done(), _POLICY_TIMEOUT_S
        )
        self.raise_if_failed()
        gc.freeze()  # a full collection over the imported modules takes 100 ms: a failsafe

    def _handle_reply(self, reply: Reply) -> None:
        self._reply_count += 1
        self.race.handle_reply(reply)

    def _measure_camera_delay(self) -> None:
        for index in range(_MAX_YAW_SWEEPS):
            if self.vehicle.camera_delay_s is not None:
                return
            yaw_rad = self._start.yaw_rad + (-1) ** index * _YAW_SWEEP_RAD
            self.simulation.goal = replace(self._start, yaw_rad=yaw_rad)
            time.sleep(_YAW_SWEEP_S)
        raise SitlError(f"the camera delay was not measured: {self.vehicle.get_status()}")

    def raise_if_failed(self) -> None:
        if self.tally.done():
            self.tally.result()

    @property
    def phase(self) -> str:
        return self.vehicle.handover.phase

    def hand_over(self) -> None:
        """Centre the sticks, and switch on once the connector is ready. Retries a refusal."""
        simulation = self.simulation
        handover = self.vehicle.handover
        simulation.goal = None
        for _ in range(_HANDOVER_ATTEMPTS):
            self.raise_if_failed()
            simulation.set_handover(False)
            if not simulation.wait_until(lambda: handover.is_ready, _HANDOVER_TIMEOUT_S):
                continue
            time.sleep(_SETTLE_S)
            simulation.set_handover(True)
            simulation.wait_until(lambda: self.phase != "pilot", _HANDOVER_TIMEOUT_S)
            if self.phase == "policy":
                return
        raise SitlError(f"the handover failed: {self.vehicle.get_status()}")

    def _disconnect(self) -> None:
        self.simulation.set_handover(False)
        self.simulation.goal = self._start
        self.vehicle.close()
