"""The simulated vehicle behind every fake, with its state in NED axes.

Axes are converted with matrices here, independently of the connectors' own conversions.
"""

import contextlib
import threading
import time
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from holeshot.protocol import Camera, Control, Gate, Pose, Reply
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import Track

FLIP = np.diag([1.0, -1.0, -1.0])
CAMERA = Camera.from_fov(320, 180, 100, tilt_rad=np.radians(15))
SPRINT = Track(
    "sprint",
    (
        Gate((7, 3.5, 1.8), 0.4, 1.5, 0.25),
        Gate((13, 4.5, 2.4), 0.0, 1.5, 0.25),
        Gate((18.5, 2, 1.8), -0.6, 1.5, 0.25),
    ),
    Pose((2, 1, 1.5), 0.4),
    laps=1,
    speed_mps=4.0,
)
OPEN_AIR = Track("open air", (Gate((30, 0, 20), 0.0, 1.5, 0.25),), Pose((2, 1, 20), 0.4), laps=1)


class ColorTestPattern:
    """Red at the top left, green at the top right and blue below. Consecutive images differ."""

    def __init__(self, track, camera, seed, light):
        self.camera = camera
        self._count = 0

    def draw(self, truth):
        height = self.camera.height
        width = self.camera.width
        image = np.zeros((height, width, 3), np.uint8)
        image[: height // 2, : width // 2, 0] = image[: height // 2, width // 2 :, 1] = 200
        image[height // 2 :, :, 2] = 200
        self._count += 1
        return image + np.uint8(self._count * 7 % 40)


def is_test_pattern(image):
    height, width, _ = image.shape
    pixels = (
        image[height // 4, width // 4],
        image[height // 4, -width // 4],
        image[-4, width // 2],
    )
    return [int(pixel.argmax()) for pixel in pixels] == [0, 1, 2]


class FakeWorld:
    """The vehicle brakes and hovers until it is given a control."""

    def __init__(self, track=OPEN_AIR, camera=CAMERA, test_pattern=True):
        environment_factory = ColorTestPattern if test_pattern else None
        self._simulator = Simulator(
            track, Rules(prior_error_m=0), camera=camera, environment_factory=environment_factory
        )
        self._environment = self._simulator._environments[0]
        self.track = track
        self.camera = camera
        self.race = self._simulator.race
        self.quad = self._simulator.quad
        self.time_s = 0.0

    def apply_rates(self, rates_frd, thrust_mps2):
        thrust = float(np.clip(thrust_mps2 / self._simulator.vehicle.max_thrust_mps2, 0, 1))
        self.apply_control(Control.rates(thrust, *FLIP @ rates_frd))

    def apply_attitude(self, wxyz_ned, thrust_mps2):
        matrix = FLIP @ Rotation.from_quat(wxyz_ned, scalar_first=True).as_matrix() @ FLIP
        yaw, pitch, roll = Rotation.from_matrix(matrix).as_euler("ZYX")
        thrust = float(np.clip(thrust_mps2 / self._simulator.vehicle.max_thrust_mps2, 0, 1))
        self.apply_control(Control.attitude(thrust, roll, pitch, yaw))

    def apply_control(self, control):
        self._simulator.apply(Reply(0, control, "ok"))

    def apply_hover(self):
        self._simulator.apply(Reply(0, Control.sticks(), "failsafe"))

    def advance(self, dt_s):
        self._simulator.advance(dt_s)
        self.time_s += dt_s

    def read_imu(self):
        return self._simulator._imu.read()

    def render_image(self, **changes):
        return self._environment.draw(replace(self.quad.get_true_state(), **changes))

    @property
    def rotation(self):
        return Rotation.from_quat(self.quad.get_true_state().world_from_body)

    @property
    def speed_mps(self):
        return float(np.linalg.norm(self.quad.get_true_state().velocity_mps))

    @property
    def tilt_rad(self):
        return float(np.arccos(np.clip(self.rotation.as_matrix()[2, 2], -1, 1)))

    def get_ned_state(self):
        """Return position, velocity, the wxyz quaternion and body rates."""
        truth = self.quad.get_true_state()
        vectors = (FLIP @ v for v in (truth.position_m, truth.velocity_mps, truth.rates_radps))
        position, velocity, rates = (vector.tolist() for vector in vectors)
        return position, velocity, to_ned_quaternion(self.rotation), rates


def to_ned_quaternion(rotation):
    matrix = FLIP @ rotation.as_matrix() @ FLIP
    return Rotation.from_matrix(matrix).as_quat()[[3, 0, 1, 2]].tolist()


class Schedule:
    """Schedules periodic messages. With `dt_s` = 0, every message is due."""

    def __init__(self):
        self._due_s = {}

    def is_due(self, name, rate_hz, now_s, dt_s):
        if dt_s and now_s < self._due_s.get(name, 0) - 1e-9:
            return False
        self._due_s[name] = max(self._due_s.get(name, 0) * bool(dt_s), now_s - dt_s) + 1 / rate_hz
        return True


@contextlib.contextmanager
def run_in_thread(fake, speed_factor=1.0):
    """Step `fake` on a thread. With `speed_factor` = 0 it responds, but its clock is stopped."""
    stop = threading.Event()
    errors = []

    def run():
        previous_s = time.perf_counter()
        try:
            while not stop.wait(0.004 if speed_factor else 0.01):
                now_s = time.perf_counter()
                fake.step((now_s - previous_s) * speed_factor)
                previous_s = now_s
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield fake
    finally:
        stop.set()
        thread.join()
        if errors:
            raise errors[0]
