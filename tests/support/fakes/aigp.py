"""A fake of the AI Grand Prix simulator's MAVLink and video streams."""

import math
import random
import struct
from collections import deque
from dataclasses import replace

import numpy as np
from pymavlink.dialects.v20 import common as mavlink
from scipy.spatial.transform import Rotation

from holeshot.protocol import Camera
from tests.support.fakes.fake_ports import FakeUdpPort, send_imu
from tests.support.fakes.servers import encode_jpeg
from tests.support.fakes.world import FLIP, Schedule, to_ned_quaternion

CAMERA = Camera.from_fov(640, 360, 90, tilt_rad=math.radians(20))
HOVER = 0.27
EXPONENT = 1.55
RESET_DELAY_S = 0.5
_RATE_GAINS = {144: (-1.0, -1.0, -1.0), 128: (2.5, 2.4, 2.2)}  # by type_mask


def with_aigp_gates(track):
    return replace(track, gates=tuple(replace(g, size_m=1.5, frame_m=0.61) for g in track.gates))


def split_video(frame_id, data, size=1400):
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    return [
        struct.pack("<IHHIIQ", frame_id, index, len(chunks), len(data), len(chunk), 0) + chunk
        for index, chunk in enumerate(chunks)
    ]


def split_track(transfer, records):
    data = struct.pack("<H", len(records)) + b"".join(struct.pack("<H9f", *r) for r in records)
    starts = range(0, len(data), 250)
    return [(struct.pack("<BH", 2, transfer) + data[s : s + 250]).ljust(253, b"\0") for s in starts]


class FakeAigp:
    """Its origin is the start, so some gates are below it. Round two withholds poses and gates.

    The pad slopes nose down. `signs` mirrors the commands and the gyro further, as
    another build might.
    """

    def __init__(self, world, control_port, video_port, round_two=False, pad_pitch_deg=17.8):
        self.world = world
        self._round_two = round_two
        self.wire = FakeUdpPort(control_port)
        self._video = FakeUdpPort(video_port)
        self.mav = mavlink.MAVLink(self.wire, 1, 1)
        self.video_delay_s = 0.038
        self.signs = np.ones(3)
        self.countdown_s = None  # if set, the race starts this long after a reset
        self.commands = []
        self._origin = FLIP @ world.track.start.position_m
        self._frame_count = 0
        self._schedule = Schedule()
        self._random = random.Random(0)
        self._pad_state = world.quad.state.copy()
        pad_attitude = world.rotation * Rotation.from_euler("y", pad_pitch_deg, degrees=True)
        self._pad_state[6:10] = pad_attitude.as_quat()
        self.reset()
        self._boot_s -= 100.0  # it has been running before the client starts

    def reset(self):
        """Return to the pad, and restart the clock."""
        self.armed = False
        self.setpoints = []
        self.start_s = None
        self._boot_s = self.world.time_s
        self._reset_s = math.inf
        self._delayed_frames = deque()
        self.world.apply_hover()
        self.world.quad.state[:] = self._pad_state

    def start(self, countdown_s=0.0):
        self.start_s = self.world.time_s + countdown_s

    def step(self, dt_s):
        for message in self.mav.parse_buffer(self.wire.read()) or ():
            if message.get_type() == "COMMAND_LONG":
                self.commands.append(message.command)
                self.armed |= (message.command, message.param1) == (400, 1)
                if message.command == 31000:
                    self._reset_s = self.world.time_s + RESET_DELAY_S
            elif message.get_type() == "SET_ATTITUDE_TARGET":
                self._apply_setpoint(message)
        self.world.advance(dt_s)
        imu = [(s.time_s, s.gyro_radps, s.accel_mps2) for s in self.world.read_imu()]
        if is_resetting := self.world.time_s >= self._reset_s:
            self.reset()
        if not self.setpoints:
            self.world.quad.state[:] = self._pad_state
            imu = [(self.world.time_s, (0, 0, 0), self.world.rotation.inv().apply([0, 0, 9.81]))]
        if is_resetting:
            self._send_track()
            if self.countdown_s is not None:
                self.start(self.countdown_s)
        self._send_telemetry(imu, dt_s)

    def _apply_setpoint(self, target):
        if self.start_s is None:  # sent before the client learnt of a reset
            return
        assert self.world.time_s >= self.start_s, "a false start"
        self.setpoints.append(target)
        command = target.body_roll_rate, target.body_pitch_rate, target.body_yaw_rate
        if self.armed:
            rates = self.signs * _RATE_GAINS[target.type_mask] * command
            self.world.apply_rates(rates, 9.81 * (target.thrust / HOVER) ** EXPONENT)

    def _send_telemetry(self, imu, dt_s):
        now_s = self.world.time_s

        def is_due(name, rate_hz):
            return self._schedule.is_due(name, rate_hz, now_s, dt_s)

        if is_due("heartbeat", 10):
            self.mav.heartbeat_send(2, 0, 128 * self.armed, 0, 4)
        if self.start_s is None and is_due("track", 2):
            self._send_track()
        for time_s, gyro, accel in imu:
            send_imu(self.mav, time_s - self._boot_s, -self.signs * gyro, accel)
        if not self._round_two and is_due("odometry", 120):
            self._send_odometry()
        if is_due("status", 4):
            self._send_status()
        if is_due("video", 30):
            self._delayed_frames.append((now_s, encode_jpeg(self.world.render_image())))
        delay_s = self.video_delay_s if dt_s else 0.0
        while self._delayed_frames and self._delayed_frames[0][0] + delay_s <= now_s:
            self._frame_count += 1
            chunks = split_video(self._frame_count, self._delayed_frames.popleft()[1])
            for chunk in self._random.sample(chunks, len(chunks)):
                self._video.write(chunk)

    def _send_odometry(self):
        """The quaternion is mirrored in y, and the velocity is in that mirrored body frame."""
        position, velocity, (w, x, y, z), rates = self.world.get_ned_state()
        velocity = Rotation.from_quat([-x, y, -z, w]).inv().apply(velocity)
        unknown = [0.0] * 21
        self.mav.odometry_send(
            round((self.world.time_s - self._boot_s) * 1e6),
            mavlink.MAV_FRAME_LOCAL_NED,
            mavlink.MAV_FRAME_BODY_FRD,
            *(position - self._origin),
            [w, -x, y, -z],
            *velocity,
            *np.negative(rates),
            unknown,
            unknown,
        )

    def _send_status(self):
        timing = self.world.race.timing
        now_ms = int((self.world.time_s - self._boot_s) * 1000)
        start_ms = -1 if self.start_s is None else math.ceil((self.start_s - self._boot_s) * 1000)
        last_gate_ns = -1
        if timing.gate_times_s and self.start_s is not None:
            last_gate_ns = int((timing.gate_times_s[-1] - self.start_s) * 1e9)
        finish_ns = last_gate_ns if timing.finished else -1
        values = 1, now_ms, start_ms, finish_ns, timing.next_gate, last_gate_ns
        self.mav.encapsulated_data_send(0, struct.pack("<BQqqIq", *values).ljust(253, b"\0"))

    def _send_track(self):
        records = []
        for gate_id, gate in enumerate(self.world.track.gates):
            origin = FLIP @ np.subtract(gate.position_m, (0, 0, 1.04)) - self._origin
            attitude = to_ned_quaternion(Rotation.from_euler("z", gate.yaw_rad + math.pi / 2))
            records.append(
                (gate_id, *([0] * 9 if self._round_two else [*origin, *attitude, 2.72, 2.72]))
            )
        chunks = split_track(5, records)
        self.mav.data_transmission_handshake_send(0, 0, 5, 0, len(chunks), 253, 0)
        for index, chunk in enumerate(chunks):
            self.mav.encapsulated_data_send(index, chunk)

    def close(self):
        self.wire.close()
        self._video.close()
