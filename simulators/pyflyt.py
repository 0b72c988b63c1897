"""Racing in PyFlyt: its Crazyflie, rate controller, gates, contacts and renderer."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import PyFlyt
from PyFlyt.core import Aviary

from holeshot.protocol import Camera, Control, InputError, Odometry, Vehicle
from holeshot.protocol.units import GRAVITY_MPS2, Vector
from holeshot.simulators.base import Environment, Physics, SimulatorBase
from holeshot.simulators.builtin.airframes import find_airframe
from holeshot.simulators.builtin.render import expose
from holeshot.simulators.race import RaceState, Rules
from holeshot.simulators.sensors import IMU_RATE_HZ
from holeshot.simulators.tracks import Track
from holeshot.simulators.vehicle_setup import DEFAULT_SETUP, VehicleSetup

_MODELS_DIRECTORY = Path(PyFlyt.__file__).parent / "models"
_GATE_OPENING_M, _GATE_FRAME_M = 0.4, 0.05  # of race_gate.urdf
_GATE_RGBA = (1.0, 0.0, 0.0, 1.0)  # the colour in PyFlyt's own gate task
_HOVER_THROTTLE = 0.3  # thrust is proportional to its square
_FPS = 30.0  # its renderer runs on the CPU
# Its camera is rigid only with no tilt.
_CAMERA = Camera.from_fov(320, 240, 110)


class PyFlytSimulator(SimulatorBase):
    has_fixed_step = True

    def __init__(self, track: Track, rules: Rules, setup: VehicleSetup = DEFAULT_SETUP) -> None:
        if setup != DEFAULT_SETUP or rules.conditions != "ideal":
            raise InputError("--vehicle, --camera, --tilt and --conditions need --sim builtin")
        if rules.move_gate_m or track.poles:
            raise InputError("PyFlyt races have no poles or moving gates; use --sim builtin")
        if not all(gate.is_upright_square for gate in track.gates):
            raise InputError("PyFlyt races have only upright square gates; use --sim mujoco")
        frame_ratio = _GATE_FRAME_M / _GATE_OPENING_M
        gates = tuple(replace(gate, frame_m=frame_ratio * gate.size_m) for gate in track.gates)
        track = replace(track, gates=gates)
        # Use the collision radius of the track's airframe, so that gates are no easier to pass.
        vehicle = Vehicle(
            max_thrust_mps2=GRAVITY_MPS2 / _HOVER_THROTTLE**2,
            max_rates_radps=(10.0, 10.0, 4.0),
            radius_m=find_airframe(track.quad).radius_m,
            response_s=0.03,
        )
        race = RaceState(track, rules, vehicle)
        world = _PyFlytWorld(race)
        super().__init__(race, vehicle, world, [world], _FPS)


class _PyFlytWorld(Physics, Environment):
    camera = _CAMERA

    def __init__(self, race: RaceState) -> None:
        start = race.track.start
        rules = race.rules
        self._race = race
        self._rng = np.random.default_rng([rules.seed, 6])
        options = {
            "control_hz": IMU_RATE_HZ,
            "use_camera": True,
            "camera_angle_degrees": 0,
            "camera_FOV_degrees": math.degrees(2 * math.atan(_CAMERA.height / 2 / _CAMERA.fy)),
            "camera_resolution": (_CAMERA.height, _CAMERA.width),
        }
        with _suppress_stdout():
            self._aviary = Aviary(
                np.array([start.position_m]),
                np.array([[0.0, 0.0, start.yaw_rad]]),
                "quadx",
                drone_options=options,
                np_random=np.random.default_rng([rules.seed, 7]),
            )
        self._drone = self._aviary.drones[0]
        self._drone.use_camera = False  # it would render at every step of the physics
        self._drone.motors.throttle[:] = _HOVER_THROTTLE
        self._gates = [
            self._add_gate(gate.position_m, gate.yaw_rad, gate.size_m)
            for gate in race.track.unique_gates
        ]
        self._aviary.register_all_new_bodies()
        self._aviary.set_mode(0)
        self.fly(Control.rates(_HOVER_THROTTLE**2), 0.0, np.zeros(6), 0.0)  # trigger compilation

    def _add_gate(self, position_m: Vector, yaw_rad: float, size_m: float) -> int:
        body = self._aviary.loadURDF(
            str(_MODELS_DIRECTORY / "race_gate.urdf"),
            basePosition=position_m,
            baseOrientation=self._aviary.getQuaternionFromEuler((0, 0, yaw_rad)),
            useFixedBase=True,
            globalScaling=size_m / _GATE_OPENING_M,
        )
        for link in range(self._aviary.getNumJoints(body)):
            self._aviary.changeVisualShape(body, link, rgbaColor=_GATE_RGBA)
        return body

    @property
    def position_m(self) -> Vector:
        return self._aviary.getBasePositionAndOrientation(self._drone.Id)[0]

    def get_true_state(self) -> Odometry:
        position, attitude = self._aviary.getBasePositionAndOrientation(self._drone.Id)
        p, q, r = self._drone.state[0].tolist()
        return Odometry(position, self._get_velocity_mps(), attitude, (p, q, r))

    def fly(self, rates: Control, dt_s: float, imu_integrals: np.ndarray, floor_m: float) -> None:
        thrust, *body_rates = rates.values
        before_mps = self._get_velocity_mps()
        self._aviary.set_setpoint(0, np.array([*body_rates, math.sqrt(thrust)]))
        self._aviary.step()
        delta_mps = np.subtract(self._get_velocity_mps(), before_mps)
        delta_mps[2] += GRAVITY_MPS2 * dt_s
        attitude = self._aviary.getMatrixFromQuaternion(self.get_true_state().world_from_body)
        imu_integrals[:3] += self._drone.state[0] * dt_s
        imu_integrals[3:] += delta_mps @ np.reshape(attitude, (3, 3))
        if self._aviary.contact_array[self._drone.Id, self._gates].any():
            self._race.reason = "touched a gate in PyFlyt"

    def draw(self, state: Odometry) -> np.ndarray:
        rgba = self._drone.camera.capture_image()[0]
        return expose(rgba[..., :3].astype(np.uint8), self._race.rules.light, self._rng)

    def _get_velocity_mps(self) -> Vector:
        return self._aviary.getBaseVelocity(self._drone.Id)[0]


@contextlib.contextmanager
def _suppress_stdout() -> Iterator[None]:
    """Discard what PyFlyt and Bullet print to file descriptor 1, which carries the results."""
    sys.stdout.flush()
    with open(os.devnull, "w") as null_file, os.fdopen(os.dup(1), "w") as saved_stdout:
        os.dup2(null_file.fileno(), 1)
        try:
            yield
        finally:
            sys.stdout.flush()
            os.dup2(saved_stdout.fileno(), 1)
