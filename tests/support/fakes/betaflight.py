"""A Betaflight flight controller on serial lines, with its pilot's radio."""

import math
import struct

import numpy as np
from pymavlink.dialects.v20 import common as mavlink

from tests.support.fakes.fake_ports import FakeSerialPort, send_odometry
from tests.support.fakes.world import Schedule

HOVER = 0.42
EXPONENT = 1.5
ARM = 0
ANGLE = 1
FAILSAFE = 27
OVERRIDE = 50
_BOXES = [ARM, ANGLE, 2, FAILSAFE, *range(60, 92), OVERRIDE]  # the last is past the first 32 bits
SAFE_SETTINGS = {
    "variant": b"BTFL",
    "version": (26, 6, 1),
    "board": b"S405",
    "features": 1 << 3,
    "modes": {ARM: 0, OVERRIDE: 2, ANGLE: 1},  # each with its AUX channel, from 0
    "map": (0, 1, 3, 2),  # the channels of roll, pitch, yaw and throttle: AETR
    "rates_type": 3,
    "rates": (7, 67, 30),  # centre rate, maximum rate and expo, in the CLI's units
    "thr_expo": 0,
    "deadband": 4,
    "msp_override_channels_mask": 15,
    "msp_override_failsafe": "OFF",
    "yaw_control_reversed": "OFF",
    "serial_update_rate_hz": 1000,
    "failsafe": (4, 1400, 0),  # delay, throttle, procedure
    "rxfail_throttle": (2, 1425),
}


def compute_crc8(data):
    value = 0
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = (value << 1 ^ (0xD5 if value & 0x80 else 0)) & 0xFF
    return value


def encode_crsf_frame(channels_us):
    ticks = [round(992 + (value - 1500) * 1.6) for value in channels_us]
    body = (
        b"\x16"
        + np.packbits([t >> b & 1 for t in ticks for b in range(11)], bitorder="little").tobytes()
    )
    return b"\xc8\x18" + body + bytes([compute_crc8(body)])


def decode_crsf_channels(frame):
    assert frame[:3] == b"\xc8\x18\x16" and compute_crc8(frame[2:-1]) == frame[-1]
    bits = np.unpackbits(np.frombuffer(frame[3:-1], np.uint8), bitorder="little").reshape(16, 11)
    return (0.62477120195241 * (bits @ 2 ** np.arange(11)) + 881).tolist()


class FakeBetaflight:
    """The vehicle hovers while the channels equal the pilot's, which models a hovering pilot."""

    def __init__(self, world, *, relayed=False, tracker=None, **settings):
        self.world = world
        self.settings = SAFE_SETTINGS | settings
        self._relayed = relayed
        self.msp = FakeSerialPort()
        self.receiver = FakeSerialPort()
        self.rx = FakeSerialPort()
        self._tracker = tracker and mavlink.MAVLink(tracker, 1, 197)
        self.armed = self.angle = self.is_muted = self._switch = False
        self.radio = self.position = True
        self.rate_profile = 0
        self.throttle_stick_us = 1450
        self.yaw_stick_us = 1500
        self.setpoints = []  # channel values that differ from the pilot's
        self.channels = self._get_pilot_channels()
        self._last_radio_s = self._override_s = -1e9
        self._override = []
        self._buffer = b""
        self._schedule = Schedule()

    def hand_over(self, on=True):
        self._switch = on

    def _get_pilot_channels(self):
        sticks = [0] * 4
        values_us = 1500, 1500, self.yaw_stick_us, self.throttle_stick_us
        for channel, value in zip(self.settings["map"], values_us, strict=True):
            sticks[channel] = value
        switches = [2000 if on else 1000 for on in (self.armed, self.angle, self._switch)]
        return sticks + switches + [1500] * 9

    @property
    def is_radio_lost(self):
        return self.world.time_s - self._last_radio_s > 0.15

    @property
    def _is_in_failsafe(self):
        """The FAILSAFE mode, with ANGLE, comes on only after failsafe_delay."""
        return self.world.time_s - self._last_radio_s > 0.15 + self.settings["failsafe"][0] / 10

    @property
    def is_computer_in_control(self):
        difference_us = np.abs(np.subtract(self.channels[:4], self._get_pilot_channels()[:4])).max()
        return self.channels[4] > 1700 and not self.is_radio_lost and difference_us > 1.5

    def step(self, dt_s):
        now_s = self.world.time_s
        self._serve_msp(dt_s)
        self._receive(now_s)
        if self.is_computer_in_control or self.yaw_stick_us != 1500:
            self._apply_channels()
        else:
            self.world.apply_hover()
        self.world.advance(dt_s)
        if self._relayed and self.radio:
            self.receiver.write(encode_crsf_frame(self._get_pilot_channels()))
        if self._tracker and self.position and self._schedule.is_due("pose", 100, now_s, dt_s):
            send_odometry(self._tracker, self.world)

    def _receive(self, now_s):
        if self._relayed:
            if data := self.rx.read():
                self.channels = decode_crsf_channels(data[-26:])
                self._last_radio_s = now_s
                if self.is_computer_in_control:
                    self.setpoints.append(self.channels[:4])
        elif self.radio:
            self.channels = self._get_pilot_channels()
            self._last_radio_s = now_s
            timeout_s = 0.3 if self.settings["version"] >= (26, 6) else math.inf
            if self._switch and now_s - self._override_s < timeout_s:
                for channel, value in enumerate(self._override):
                    if self.settings["msp_override_channels_mask"] >> channel & 1:
                        self.channels[channel] = value

    def _apply_channels(self):
        roll, pitch, yaw, throttle = (self.channels[channel] for channel in self.settings["map"])
        # High is roll right, nose down and yaw right.
        rates_frd = (
            self._get_rate_radps(roll),
            -self._get_rate_radps(pitch),
            self._get_rate_radps(yaw)
            * (-1 if self.settings["yaw_control_reversed"] == "ON" else 1),
        )
        self.world.apply_rates(
            rates_frd, 9.81 * (max(throttle - 1050, 0) / 950 / HOVER) ** EXPONENT
        )

    def _get_rate_radps(self, value_us):
        deadband = self.settings["deadband"]
        (centre, max_rate, expo) = self.settings["rates"]
        x = min(max(abs(value_us - 1500) - deadband, 0) / (500 - deadband), 1)
        expo = expo / 100
        if self.settings["rates_type"] == 0:
            dps = 2 * centre * (x**4 * expo + x * (1 - expo)) / (1 - x * max_rate / 100)
        else:
            dps = 10 * centre * x + 10 * (max_rate - centre) * x * (x**5 * expo + x * (1 - expo))
        return math.copysign(math.radians(dps), value_us - 1500)

    def _serve_msp(self, dt_s):
        """Serve one request per tick of the serial task."""
        self._buffer += self.msp.read()
        for _ in range(max(round(dt_s * self.settings["serial_update_rate_hz"]), 1)):
            if len(self._buffer) < 9:
                return
            start, command, size = struct.unpack_from("<4sHH", self._buffer)
            message = self._buffer[: 9 + size]
            self._buffer = self._buffer[9 + size :]
            assert start == b"$X<\0" and compute_crc8(message[3:-1]) == message[-1]
            response = self._get_response(command, message[8:-1])
            body = struct.pack("<BHH", 0, command, len(response or b"")) + (response or b"")
            if not self.is_muted:
                self.msp.write(
                    (b"$X!" if response is None else b"$X>") + body + bytes([compute_crc8(body)])
                )

    def _get_response(self, command, payload):
        settings = self.settings
        if command == 200:
            self._override = list(struct.unpack(f"<{len(payload) // 2}H", payload))
            self._override_s = self.world.time_s
            self.setpoints.append(self._override)
            return b""
        if command == 0x3010:
            assert b"=" not in payload, "holeshot changed a setting"
            return self._encode_setting(payload)
        if command == 105:  # in the order roll, pitch, yaw, throttle
            return struct.pack("<4H", *(round(self.channels[i]) for i in settings["map"]))
        if command == 108:
            yaw, pitch, roll = self.world.rotation.as_euler("ZYX", degrees=True)
            return struct.pack("<3h", round(10 * roll), round(10 * pitch), round(-yaw) % 360)
        return self._encode_status() if command == 150 else self._encode_settings()[command]

    def _encode_setting(self, payload):
        """2026.6 fails unless the response fits in a buffer of the request's size."""
        name = payload.rstrip(b"\0").decode()
        version = self.settings["version"]
        if version < (26, 6) or name not in self.settings:
            return None
        response = f"{name} = {self.settings[name]}".encode()
        return response if version >= (26, 12) or len(response) <= len(payload) else None

    def _encode_status(self):
        modes = self.settings["modes"].items()
        on = {mode for mode, aux in modes if self.channels[4 + aux] > 1700}
        on |= {FAILSAFE, ANGLE} if self._is_in_failsafe else set()
        flags = sum(1 << _BOXES.index(mode) for mode in on).to_bytes(5, "little")
        head = struct.pack("<HHH4sBHBB", 125, 0, 33, flags[:4], 0, 20, 4, self.rate_profile)
        return head + b"\1" + flags[4:] + struct.pack("<BIB", 30, 4 * self.is_radio_lost, 0)

    def _encode_settings(self):
        settings = self.settings
        (centre, max_rate, expo) = settings["rates"]
        (delay, throttle, procedure) = settings["failsafe"]
        tuning = [centre, expo, max_rate, max_rate, max_rate, 0, 50, settings["thr_expo"], 0, 0]
        tuning += [expo, centre, centre, expo, 0, 100]
        return {
            2: settings["variant"],
            3: bytes(settings["version"]),
            4: settings["board"],
            34: b"".join(bytes([m, aux, 32, 48]) for m, aux in settings["modes"].items())
            + bytes(8),
            36: struct.pack("<I", settings["features"]),
            44: struct.pack("<BHHH", 9, 1900, 1500, 1050) + bytes(25),
            64: bytes([*settings["map"], 4, 5, 6, 7]),
            75: struct.pack("<BBHBHB", delay, 60, throttle, 0, 100, procedure),
            77: struct.pack("<" + "BH" * 4, *(0, 1500) * 3, *settings["rxfail_throttle"]),
            111: bytes(tuning) + struct.pack("<3HBB", *[1998] * 3, settings["rates_type"], 50),
            119: bytes(_BOXES),
            125: bytes([settings["deadband"], settings["deadband"], 0, 0, 0]),
        }

    def close(self):
        for line in (self.msp, self.receiver, self.rx):
            line.close()
