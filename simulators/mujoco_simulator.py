"""Racing in MuJoCo: its rigid-body dynamics, actuators, air drag, IMU, contacts and renderer."""

import math
import os
import sys
import weakref
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from holeshot.protocol import Camera, Control, Gate, HoleshotError, InputError, Odometry
from holeshot.protocol.rotations import euler_to_quaternion, multiply_quaternions
from holeshot.protocol.units import GRAVITY_MPS2, Quaternion, Vector
from holeshot.simulators.airframe import Airframe
from holeshot.simulators.base import (
    MAX_DEPTH_M,
    DepthEnvironment,
    Environment,
    Physics,
    SimulatorBase,
)
from holeshot.simulators.builtin.quad import ROTORS, design_rate_loop
from holeshot.simulators.builtin.render import expose
from holeshot.simulators.geometry import FRAME_DEPTH_M
from holeshot.simulators.race import RaceState, Rules
from holeshot.simulators.sensors import IMU_RATE_HZ
from holeshot.simulators.tracks import Track
from holeshot.simulators.vehicle_setup import DEFAULT_SETUP, VehicleSetup

_OPENGL_MESSAGE = "MuJoCo cannot render ({}); on Debian, install libegl1 libopengl0 libgl1-mesa-dri"

if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "egl")  # needs no display; MuJoCo reads it on import

try:
    import mujoco
except ModuleNotFoundError:
    raise
except (ImportError, AttributeError, OSError) as error:  # from PyOpenGL, if libEGL is missing
    raise HoleshotError(_OPENGL_MESSAGE.format(error)) from None

_CAMERA = Camera.from_fov(320, 240, 110, tilt_rad=math.radians(20))
_FPS = 60.0
_STEPS_PER_TICK = 4
_RING_SEGMENTS = 24
_PROP_COUNT = 24
_PROP_CLEARANCE_M = 6.0
_GATE_CONTACTS = 'contype="2" conaffinity="2"'
_NO_CONTACTS = 'contype="0" conaffinity="0"'


class MujocoSimulator(SimulatorBase):
    """A race in MuJoCo.

    Raises:
        InputError: If the rules or the camera need a feature of the built-in simulator.
    """

    has_fixed_step = True

    def __init__(self, track: Track, rules: Rules, setup: VehicleSetup = DEFAULT_SETUP) -> None:
        if rules.move_gate_m or rules.conditions != "ideal":
            raise InputError("--move-gate and --conditions need --sim builtin")
        camera = setup.get_camera(_CAMERA)
        if camera.lens != "pinhole" or any(camera.distortion):
            raise InputError("MuJoCo renders only a pinhole without distortion; give --camera FOV")
        self.airframe = airframe = setup.load_airframe(track)
        vehicle = replace(airframe.vehicle, drag_per_s=0.0, body_drag_per_m=0.0)
        race = RaceState(track, rules, vehicle)
        world = _MujocoWorld(race, airframe, camera)
        super().__init__(race, vehicle, world, [world], _FPS)


class _MujocoWorld(Physics, Environment, DepthEnvironment):
    def __init__(self, race: RaceState, airframe: Airframe, camera: Camera) -> None:
        self.camera = camera
        self._race = race
        self._airframe = airframe
        self._noise_rng = np.random.default_rng([race.rules.seed, 6])
        self._model = mujoco.MjModel.from_xml_string(_build_model(race, airframe, camera))
        self._data = mujoco.MjData(self._model)
        self._hull_id = self._model.geom("hull").id
        self._max_thrust_n = airframe.thrust_to_weight * airframe.mass_kg * GRAVITY_MPS2
        self._rate_gains = design_rate_loop(airframe, None)
        lever_m = airframe.arm_m / math.sqrt(2)
        x, y, spin = ROTORS.T
        torques = np.array([lever_m * y, -lever_m * x, airframe.torque_per_thrust_m * spin])
        self._thrusts_from_acceleration = np.linalg.pinv(torques) * airframe.inertia_kgm2
        self._data.act[:] = self._data.ctrl[:] = airframe.mass_kg * GRAVITY_MPS2 / 4
        mujoco.mj_forward(self._model, self._data)
        try:
            self._renderer = mujoco.Renderer(self._model, camera.height, camera.width)
        except (ImportError, mujoco.FatalError) as error:
            raise HoleshotError(_OPENGL_MESSAGE.format(error)) from None
        weakref.finalize(self, self._renderer.close)

    @property
    def position_m(self) -> Vector:
        x, y, z = self._data.qpos[:3].tolist()
        return x, y, z

    def get_true_state(self) -> Odometry:
        w, x, y, z = self._data.qpos[3:].tolist()
        vx, vy, vz, p, q, r = self._data.qvel.tolist()
        return Odometry(self.position_m, (vx, vy, vz), (x, y, z, w), (p, q, r))

    def fly(self, rates: Control, dt_s: float, imu_integrals: np.ndarray, floor_m: float) -> None:
        data = self._data
        thrust, *target_radps = rates.values
        limits_radps = np.array(self._airframe.max_rates_radps)
        error_radps = np.clip(target_radps, -limits_radps, limits_radps) - data.qvel[3:]
        rate_gain, damping_gain = self._rate_gains
        acceleration = rate_gain * error_radps - damping_gain * data.qacc[3:]
        differential_n = self._thrusts_from_acceleration @ acceleration
        # At saturation, rates have priority over thrust.
        rotor_n = self._max_thrust_n / 4
        differential_n *= rotor_n / max(np.ptp(differential_n), rotor_n)
        mean_n = min(max(thrust * rotor_n, -differential_n.min()), rotor_n - differential_n.max())
        data.ctrl[:] = mean_n + differential_n
        for _ in range(_STEPS_PER_TICK):
            mujoco.mj_step(self._model, data)
            imu_integrals += data.sensordata * (dt_s / _STEPS_PER_TICK)
        if data.ncon and self._hull_id in data.contact.geom:
            self._race.reason = "touched a gate or a pole in MuJoCo"

    def draw(self, state: Odometry) -> np.ndarray:
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)
        self._renderer.update_scene(self._data, "onboard")
        return expose(self._renderer.render(), self._race.rules.light, self._noise_rng)

    def draw_depth(self) -> np.ndarray:
        self._renderer.enable_depth_rendering()
        depth_m = self._renderer.render()
        self._renderer.disable_depth_rendering()
        return np.minimum(depth_m, np.float32(MAX_DEPTH_M))


def _build_model(race: RaceState, airframe: Airframe, camera: Camera) -> str:
    """Return the MJCF text of the race."""
    track = race.track
    lever_m = airframe.arm_m / math.sqrt(2)
    sites = "".join(
        f'<site name="rotor{index}" pos="{x * lever_m} {y * lever_m} 0" group="5"/>'
        for index, (x, y, _) in enumerate(ROTORS)
    )
    actuators = "".join(
        f'<general site="rotor{index}" dyntype="filterexact" dynprm="{airframe.motor_lag_s}" '
        f'gear="0 0 1 0 0 {spin * airframe.torque_per_thrust_m}"/>'
        for index, (_, _, spin) in enumerate(ROTORS)
    )
    poles = "".join(
        f'<geom type="cylinder" size="{pole.radius_m}" {_GATE_CONTACTS} rgba=".8 .8 .8 1" '
        f'fromto="{_join(pole.top_m[:2])} -0.01 {_join(pole.top_m)}"/>'
        for pole in track.poles
    )
    right, down, _ = camera.body_from_camera.T
    size = f"{camera.width} {camera.height}"
    principal_px = (camera.width - 1) / 2 - camera.cx, (camera.height - 1) / 2 - camera.cy
    start = track.start
    foot_radius_m = min(max(start.position_m[2], 0.005), airframe.radius_m / 2)
    return f"""
    <mujoco>
      <option timestep="{1 / IMU_RATE_HZ / _STEPS_PER_TICK}" gravity="0 0 {-GRAVITY_MPS2}"
              density="1.2" viscosity="1.8e-5"/>
      <statistic extent="1"/>
      <visual>
        <global offwidth="{camera.width}" offheight="{camera.height}"/>
        <quality shadowsize="0" offsamples="4" numquads="1"/>
        <map znear="0.03" zfar="500"/>
        <headlight ambient=".45 .45 .45" diffuse=".3 .3 .3" specular="0 0 0"/>
        <rgba haze="0 0 0 0"/>
      </visual>
      <asset>
        <texture type="skybox" builtin="gradient" rgb1=".4 .55 .75" rgb2=".8 .8 .8" width="32"/>
        <texture name="floor" type="2d" builtin="checker" rgb1=".3 .33 .36" rgb2=".45 .47 .5"
                 width="64" height="64"/>
        <material name="floor" texture="floor" texuniform="true" specular="0"/>
        <material name="gate" rgba="1 .45 .1 1" emission=".3" specular="0"/>
      </asset>
      <worldbody>
        <light directional="true" dir="-.3 -.2 -1" diffuse=".5 .5 .5" castshadow="false"/>
        <geom type="plane" pos="{_join(race.arena_centre_m[:2])} 0" material="floor"
              size="{race.arena_radius_m} {race.arena_radius_m} 1"/>
        {"".join(map(_build_gate, track.unique_gates))}{poles}{_build_props(race)}
        <body pos="{_join(start.position_m)}"
              quat="{_format_quaternion(euler_to_quaternion(0, 0, start.yaw_rad))}">
          <freejoint/>
          <inertial pos="0 0 0" mass="{airframe.mass_kg}"
                    diaginertia="{_join(_balance_inertia(airframe.inertia_kgm2))}"/>
          <geom name="hull" size="{airframe.radius_m}" group="5" {_GATE_CONTACTS}/>
          <geom size="{foot_radius_m}" group="5"/>
          <camera name="onboard" xyaxes="{_join(right)} {_join(-down)}" resolution="{size}"
                  sensorsize="{size}" focalpixel="{camera.fx} {camera.fy}"
                  principalpixel="{_join(principal_px)}"/>
          <site name="imu" group="5"/>{sites}
        </body>
      </worldbody>
      <actuator>{actuators}</actuator>
      <sensor><gyro site="imu"/><accelerometer site="imu"/></sensor>
    </mujoco>"""


def _balance_inertia(inertia_kgm2: Vector) -> Vector:
    """MuJoCo refuses a moment of inertia above the sum of the other two."""
    x, y, z = inertia_kgm2
    return min(x, y + z), min(y, x + z), min(z, x + y)


def _build_gate(gate: Gate) -> str:
    """Return the gate's bars as boxes, each rotated about the direction of travel."""
    if gate.shape == "waypoint":
        return ""
    half_width_m, half_height_m = gate.half_size_m
    # Each bar's distance from the centre to its inner side, and half its length.
    if gate.shape == "round":
        half_length_m = (half_width_m + gate.frame_m) * math.tan(math.pi / _RING_SEGMENTS)
        bars = [(half_width_m, half_length_m)] * _RING_SEGMENTS
    else:
        bars = [(half_width_m, half_height_m), (half_height_m, half_width_m + gate.frame_m)] * 2
    attitude = euler_to_quaternion(gate.roll_rad, gate.pitch_rad, gate.yaw_rad)
    frames = []
    for index, (inner_m, half_length_m) in enumerate(bars):
        roll = euler_to_quaternion(index * math.tau / len(bars), 0, 0)
        frames.append(
            f'<frame pos="{_join(gate.position_m)}" '
            f'quat="{_format_quaternion(multiply_quaternions(attitude, roll))}">'
            f'<geom type="box" material="gate" pos="0 {inner_m + gate.frame_m / 2} 0" '
            f'size="{FRAME_DEPTH_M / 2} {gate.frame_m / 2} {half_length_m}" {_GATE_CONTACTS}/>'
            "</frame>"
        )
    return "".join(frames)


def _build_props(race: RaceState) -> str:
    """Return boxes of random sizes and colours in a ring around the track, as background."""
    rng = np.random.default_rng([race.rules.seed, 7])
    track = race.track
    centre_m = np.array(race.arena_centre_m[:2])
    positions_m = [track.start.position_m, track.end_m, *(gate.position_m for gate in track.gates)]
    radius_m = max(math.dist(position[:2], centre_m) for position in positions_m if position)
    props = []
    for angle_rad in rng.uniform(0, math.tau, _PROP_COUNT):
        half_size_m = rng.uniform(0.3, 2.0, 3)
        distance_m = radius_m + _PROP_CLEARANCE_M + rng.uniform(2, 8)
        position_m = centre_m + distance_m * np.array([math.cos(angle_rad), math.sin(angle_rad)])
        props.append(
            f'<geom type="box" pos="{_join(position_m)} {half_size_m[2]}" {_NO_CONTACTS} '
            f'size="{_join(half_size_m)}" rgba="{_join(rng.uniform(0.1, 0.9, 3))} 1"/>'
        )
    return "".join(props)


def _join(values: Iterable[float]) -> str:
    return " ".join(map(str, values))


def _format_quaternion(q: Quaternion) -> str:
    return _join((q[3], *q[:3]))
