"""The policies that flew the golden files. They use only names that the 0.1.0 manual shows."""

from holeshot.policies import Insight, Policy, SeenGate
from holeshot.protocol import Control


class Forward(Policy):
    """Fly forward, and report one detection, the course's gates and a plan."""

    def act(self, frame):
        return Control.sticks(pitch=0.5)

    def insight(self):
        corners_px = ((1.0, 1.0), (6.0, 1.0), (6.0, 4.0), (1.0, 4.0))
        gates = self.hello.course.gates if self.hello.course else ()
        return Insight((SeenGate(0.75, corners_px),), gates, ((0.0, 0.0, 1.0), (4.0, 0.0, 1.5)))


class Counter(Policy):
    """Return the instance's frame count and the first pixel as rates."""

    frame_count = 0

    def act(self, frame):
        self.frame_count += 1
        self.next_gate = 1
        return Control.rates(0.3 + self.frame_count / 1000, *frame.image[0, 0] / 1000)


class Mirror(Policy):
    """Report in the reply's cause every Hello and Frame field that version 1 defines."""

    def act(self, frame):
        hello = self.hello
        camera, vehicle, course = hello.camera, hello.vehicle, hello.course
        odometry, [sample], [gate], [pole] = frame.odometry, frame.imu, course.gates, course.poles
        groups = [
            (hello.name, hello.fps, hello.odometry, hello.imu, *hello.controls),
            (camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy),
            (camera.lens, *camera.distortion, camera.tilt_rad),
            (vehicle.max_thrust_mps2, *vehicle.max_rates_radps, vehicle.stick_tilt_rad),
            (vehicle.stick_climb_mps, vehicle.stick_yaw_radps, vehicle.radius_m),
            (vehicle.drag_per_s, vehicle.response_s),
            (*gate.position_m, gate.yaw_rad, gate.size_m, gate.frame_m),
            (course.laps, *course.start.position_m, course.start.yaw_rad, *course.end_m),
            (course.prior_error_m, course.speed_mps, *pole.top_m, pole.radius_m),
            (frame.captured_s, frame.next_gate, frame.overridden, *frame.image.shape),
            (*odometry.position_m, *odometry.velocity_mps),
            (*odometry.world_from_body, *odometry.rates_radps),
            (sample.time_s, *sample.gyro_radps, *sample.accel_mps2),
        ]
        values = [value for group in groups for value in group]
        # Split over two frames, because the length of a cause is limited.
        half = values[frame.id % 2 :: 2]
        self.notice = " ".join(f"{v:g}" if isinstance(v, float) else str(v) for v in half)
        self.next_gate = frame.next_gate + 1
        return Control.rates(0.5, *frame.image[0, 0] / 8)


class RaisesOnWhite(Policy):
    def act(self, frame):
        if frame.image[0, 0, 0] == 255:
            raise ValueError("white frame")
        return Control.sticks(yaw=0.25)


class Falls(Policy):
    def act(self, frame):
        return Control.rates(0.0)
