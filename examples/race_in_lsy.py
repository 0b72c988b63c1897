"""Race in lsy_drone_racing, unmodified, by camera. docs/simulator.md gives the set-up.

python examples/race_in_lsy.py lsy_drone_racing/config/level2.toml --runs 20

lsy takes attitude and thrust, and clips the commanded yaw to 90 degrees either way, so a fixed
camera could not face every gate. Here the drone keeps a yaw of 0 and the camera pans about the
thrust axis. The policy sees a vehicle whose heading is the camera's.
"""

import argparse
import math
import os
import statistics
from pathlib import Path

os.environ.setdefault("MUJOCO_GL", "egl")
os.environ["SCIPY_ARRAY_API"] = "1"  # crazyflow requires it before scipy is imported

import gymnasium
import mujoco
import numpy as np
from gymnasium.wrappers.jax_to_numpy import JaxToNumpy
from lsy_drone_racing.utils import load_config
from scipy.spatial.transform import Rotation

from holeshot.clients import fly
from holeshot.protocol import Camera, Course, Frame, Gate, Hello, Odometry, Pose, Vehicle
from holeshot.protocol.course import Pole

CAMERA = Camera.from_fov(320, 240, 120, tilt_rad=math.radians(10))
MAX_PAN_RADPS = 5.0
PRIOR_ERROR_M = 0.25  # level 2 moves each gate by up to 0.15, 0.15 and 0.1 m
POLE_RADIUS_M = 0.015
POLE_ERROR_M = 0.15  # poles move too, and the policy cannot see them
# lsy starts with the rotors stopped, and ends a run if the drone slides 2 cm on the ground.
LIFT_OFF_HEIGHT_M = 0.1
LIFT_OFF_THRUST = 0.85
RESPONSE_S = 0.06
STAND_RADIUS_M = 0.07
STAND_DEPTH_M = 0.36  # from a gate's centre down to its stand


class OnboardCamera:
    """Renders lsy's own MuJoCo model from any pose."""

    def __init__(self, env):
        self._env = env
        self._model = model = env.sim.mj_model
        self._data = mujoco.MjData(model)
        self._camera_id = model.camera("fpv_cam:0").id
        model.cam_fovy[self._camera_id] = math.degrees(2 * math.atan(CAMERA.height / 2 / CAMERA.fy))
        model.vis.quality.shadowsize = 0  # shadows and reflections are slow without a GPU
        model.mat_reflectance[:] = 0
        is_drone = model.body_rootid[model.geom_bodyid] == model.body("drone:0").rootid
        model.geom_group[is_drone] = 5  # not drawn
        self._renderer = mujoco.Renderer(model, CAMERA.height, CAMERA.width)

    def update_track(self):
        """Move the gates and poles to where the last reset put them."""
        gate_ids, pole_ids = self._env.mocap_ids
        track = self._env.data
        self._data.mocap_pos[gate_ids] = track.gates_pos[0]
        self._data.mocap_quat[gate_ids] = np.roll(track.gates_quat[0], 1, axis=-1)
        self._data.mocap_pos[pole_ids] = track.obstacles_pos[0]
        mujoco.mj_forward(self._model, self._data)

    def render(self, position_m, world_from_body):
        axes = world_from_body.as_matrix() @ CAMERA.body_from_camera * (1, -1, -1)  # OpenGL's
        self._data.cam_xpos[self._camera_id] = position_m
        self._data.cam_xmat[self._camera_id] = axes.ravel()
        self._renderer.update_scene(self._data, self._camera_id)
        return self._renderer.render()

    def close(self):
        self._renderer.close()


class LsyRace:
    """One episode, as a simulator for `fly`. The policy is told only the nominal track."""

    def __init__(self, env, config, camera, seed, speed_mps):
        self._env = env
        self._config = config
        self._camera = camera
        self._speed_mps = speed_mps
        self._observation, _ = env.reset(seed=seed)
        camera.update_track()
        self._mass_kg = float(env.unwrapped.drone_mass.flat[0])
        self._max_thrust_n = float(env.action_space.high[3])
        self._action = np.zeros(4, np.float32)
        self._heading_rad = self._pan_rad = self._pan_radps = 0.0
        self._is_lifting_off = True
        self.time_s = 0.0
        self.done = False

    @property
    def gates_passed(self):
        return int(self._observation["n_gates_passed"])

    def hello(self):
        vehicle = Vehicle(
            max_thrust_mps2=self._max_thrust_n / self._mass_kg,
            max_rates_radps=(6.0, 6.0, MAX_PAN_RADPS),
            radius_m=0.08,
            response_s=RESPONSE_S,
        )
        return Hello(
            name="lsy_drone_racing",
            camera=CAMERA,
            vehicle=vehicle,
            course=self._build_course(),
            fps=self._config.env.freq,
            odometry=True,
            controls=("attitude",),
        )

    def _build_course(self):
        track = self._config.env.track
        gates = []
        for number in track.gate_order:
            entry = track.gates[abs(number) - 1]
            yaw_rad = entry["rpy"][2] + (math.pi if number < 0 else 0)
            gates.append(Gate(tuple(entry["pos"]), yaw_rad, 0.4, 0.16))
        poles = [
            Pole(tuple(entry["pos"]), POLE_RADIUS_M + POLE_ERROR_M) for entry in track.obstacles
        ]
        for x, y, z in (entry["pos"] for entry in track.gates):
            poles.append(Pole((x, y, z - STAND_DEPTH_M - POLE_ERROR_M), STAND_RADIUS_M))
        start = Pose(tuple(self._observation["pos"].tolist()))
        return Course(tuple(gates), 1, start, None, PRIOR_ERROR_M, self._speed_mps, tuple(poles))

    def capture(self):
        observation = self._observation
        pan = Rotation.from_euler("z", self._pan_rad)
        attitude = Rotation.from_quat(observation["quat"].astype(float)) * pan
        rates_radps = pan.inv().apply(observation["ang_vel"].astype(float))
        rates_radps[2] += self._pan_radps
        vectors = observation["pos"], observation["vel"], attitude.as_quat(), rates_radps
        odometry = Odometry(*(tuple(vector.tolist()) for vector in vectors))
        image = self._camera.render(observation["pos"], attitude)
        return Frame(
            image,
            self.time_s,
            odometry,
            next_gate=self.gates_passed,
            overridden=self._is_lifting_off,
        )

    def apply(self, reply):
        thrust, roll, pitch, yaw = reply.control.values
        target = Rotation.from_euler("xyz", (roll, pitch, yaw))
        x, y, z = target.apply((0, 0, 1))
        tilt = math.asin(-y), math.atan2(x, z), 0.0  # the same thrust axis, with a yaw of 0
        self._heading_rad = (Rotation.from_euler("xyz", tilt).inv() * target).as_rotvec()[2]
        if self._is_lifting_off:
            tilt, thrust = (0.0, 0.0, 0.0), LIFT_OFF_THRUST
        self._action = np.array([*tilt, thrust * self._max_thrust_n], np.float32)

    def advance(self, dt_s):
        error_rad = math.remainder(self._heading_rad - self._pan_rad, math.tau)
        self._pan_radps = min(max(10 * error_rad, -MAX_PAN_RADPS), MAX_PAN_RADPS)
        self._pan_rad += self._pan_radps * dt_s
        self._observation, _, terminated, truncated, _ = self._env.step(self._action)
        self._is_lifting_off &= bool(self._observation["pos"][2] < LIFT_OFF_HEIGHT_M)
        self.time_s += dt_s
        self.done = bool(terminated or truncated)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("level", type=Path, help="one of lsy's config files")
    parser.add_argument("--bridge", default="tcp://127.0.0.1:7460")
    parser.add_argument("--policy", default="corners")
    parser.add_argument("--speed", type=float, help="top speed in m/s; default: the policy's")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    config = load_config(arguments.level)
    env = gymnasium.make(
        config.env.id,
        freq=config.env.freq,
        sim_config=config.sim,
        sensor_range=config.env.sensor_range,
        control_mode="attitude",
        track=config.env.track,
        disturbances=config.env.get("disturbances"),
        randomizations=config.env.get("randomizations"),
    )
    env = JaxToNumpy(env)
    camera = OnboardCamera(env.unwrapped)
    gate_count = len(config.env.track.gate_order)
    times_s = []
    for seed in range(arguments.seed, arguments.seed + arguments.runs):
        race = LsyRace(env, config, camera, seed, arguments.speed)
        fly(race, arguments.bridge, policy=arguments.policy, lockstep=True)
        print(f"seed {seed}: {race.gates_passed} of {gate_count} gates in {race.time_s:.2f} s")
        if race.gates_passed == gate_count:
            times_s.append(race.time_s)
    mean = f", in a mean of {statistics.mean(times_s):.2f} s" if times_s else ""
    print(f"{len(times_s)} of {arguments.runs} runs finished{mean}.")
    camera.close()


if __name__ == "__main__":
    main()
