"""A fake PX4 or ArduCopter SITL: it reports its true state, and obeys a ground station."""

import math

from pymavlink.dialects.v20 import all as mavlink

from holeshot.protocol import Control
from tests.support.fakes.autopilot import FakeMavlinkAutopilot

_HOME = (47.0, 8.0, 500.0)  # latitude and longitude in degrees, and altitude in metres


class FakeMavlinkSitl(FakeMavlinkAutopilot):
    def __init__(self, world, port, firmware, **settings):
        super().__init__(world, port, firmware, **settings)
        self._sticks = Control.sticks()

    def _handle_message(self, message):
        if message.get_type() == "MANUAL_CONTROL":
            self._set_sticks(message.z / 500 - 1, message.y / 1e3, message.x / 1e3, message.r / 1e3)
        elif message.get_type() == "RC_CHANNELS_OVERRIDE":
            roll, pitch, throttle, yaw = (
                (getattr(message, f"chan{number}_raw") - 1500) / 500 for number in range(1, 5)
            )
            self._set_sticks(throttle, roll, -pitch, yaw)
        else:
            super()._handle_message(message)

    def _set_sticks(self, throttle, roll, pitch, yaw):
        self.throttle_stick = (throttle + 1) / 2
        climb = math.copysign(max(abs(throttle) - 0.1, 0), throttle)  # the deadband
        self._sticks = Control.sticks(climb, roll, pitch, yaw)

    def _handle_command(self, message):
        super()._handle_command(message)
        if message.command == mavlink.MAV_CMD_COMPONENT_ARM_DISARM:
            self.armed = self.armed or self.throttle_stick < 0.1
        elif message.command == mavlink.MAV_CMD_DO_SET_MODE:
            self.hand_over(message.param2 == (6 if self.px4 else 4))

    def _apply_pilot_input(self):
        self.world.apply_control(self._sticks if self.armed else Control.sticks())

    def _get_global_position(self):
        """Return latitude and longitude in 1e-7 degrees, and the altitude in metres."""
        (north, east, down), _, _, _ = self.world.get_ned_state()
        latitude = _HOME[0] + math.degrees(north / 6_371_000)
        longitude = _HOME[1] + math.degrees(east / 6_371_000) / math.cos(math.radians(_HOME[0]))
        return round(1e7 * latitude), round(1e7 * longitude), _HOME[2] - down

    def _send_hil_state_quaternion(self):
        _, velocity, attitude, rates = self.world.get_ned_state()
        latitude, longitude, altitude_m = self._get_global_position()
        velocity_cmps = [round(100 * value) for value in velocity]
        position = latitude, longitude, round(1000 * altitude_m)
        self.mav.hil_state_quaternion_send(0, attitude, *rates, *position, *velocity_cmps, *[0] * 5)

    def _send_sim_state(self):
        _, velocity, attitude, rates = self.world.get_ned_state()
        latitude, longitude, altitude_m = self._get_global_position()
        self.mav.sim_state_send(
            *attitude, *[0] * 6, *rates, 0, 0, altitude_m, 0, 0, *velocity, latitude, longitude
        )
