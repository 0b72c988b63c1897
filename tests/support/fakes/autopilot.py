"""A fake PX4 or ArduCopter, including their hazardous behaviour and the pilot's switches."""

import math
import struct

from pymavlink.dialects.v20 import all as mavlink
from scipy.spatial.transform import Rotation

from holeshot.protocol import Control
from tests.support.fakes.fake_ports import send_imu
from tests.support.fakes.world import FLIP, Schedule

HOVER = 0.31
SAFE_SETTINGS = {
    "px4": {
        "MPC_THR_HOVER": HOVER,
        "COM_OF_LOSS_T": 0.2,
        "COM_OBL_RC_ACT": 0,
        "COM_RC_IN_MODE": 3,
        "COM_RCL_EXCEPT": 0,
        "NAV_RCL_ACT": 2,
        "MAV_FWDEXTSP": 1,
    },
    "ardupilot": {
        "MOT_THST_HOVER": HOVER,
        "GUID_TIMEOUT": 0.2,
        "GUID_OPTIONS": 8,
        "FS_THR_ENABLE": 1,
        "FS_OPTIONS": 16,
        "FS_EKF_THRESH": 0.8,
        "FS_EKF_ACTION": 1,
        "ATC_ANGLE_BOOST": 1,
        "RCMAP_THROTTLE": 3,
    },
}
_UNKNOWN_MESSAGE = bytes.fromhex("fd 01 00 00 00 07 01 ff ff 7f 00 00 00")
_MODES = {"px4": (3 << 16, 6 << 16), "ardupilot": (5, 4)}  # (manual mode, offboard mode)


class FakeMavlinkAutopilot:
    def __init__(self, world, port, firmware, *, version=None, position=True, kind=2, **settings):
        self.world = world
        self.port = port
        self.px4 = firmware == "px4"
        self._firmware = firmware
        self.mav = mavlink.MAVLink(port, 7, 1)
        self.settings = SAFE_SETTINGS[firmware] | settings
        self.version = version or ((1, 18, 0) if self.px4 else (4, 7, 3))
        self.position = position
        self._kind = kind
        self.armed = self.is_muted = self.is_in_failsafe = False
        self.is_uplink_cut = False
        self.throttle_stick = 0.5  # None if there is no radio
        self.commands = []  # each COMMAND_LONG's number
        self.setpoints = []
        self._is_offboard_selected = False  # requested by the pilot, and accepted
        self._setpoint_s = -1e9
        self._setpoint = None
        self._rates_hz = {mavlink.MAVLINK_MSG_ID_HEARTBEAT: 1}
        self._schedule = Schedule()

    def hand_over(self, on=True):
        """PX4 refuses Offboard unless it is receiving setpoints."""
        self._setpoint = self._setpoint if self.px4 else None
        self._setpoint_s = self._setpoint_s if self.px4 else -1e9
        self._is_offboard_selected = on and (self._has_setpoints or not self.px4 or not self.armed)

    @property
    def _has_setpoints(self):
        timeout_s = self.settings["COM_OF_LOSS_T" if self.px4 else "GUID_TIMEOUT"]
        return self.world.time_s - self._setpoint_s < timeout_s

    @property
    def _has_fallen_back(self):
        """PX4 leaves Offboard when setpoints stop, and goes back by itself when they return."""
        return self.px4 and self.armed and self._is_offboard_selected and not self._has_setpoints

    @property
    def is_computer_in_control(self):
        return self.armed and self._is_offboard_selected and self._has_setpoints

    @property
    def _is_coasting(self):
        """After its timeout on an attitude setpoint, ArduCopter levels but does not brake."""
        is_attitude = self._setpoint and self._setpoint.get_type() == "SET_ATTITUDE_TARGET"
        return not self.px4 and self._is_offboard_selected and is_attitude

    def _apply_pilot_input(self):
        self.world.apply_hover()

    def set_parameter(self, name, value):
        self.settings[name] = value
        self._send_setting(name)

    def step(self, dt_s):
        for message in self.mav.parse_buffer(self.port.read()) or ():
            if not self.is_uplink_cut:
                self._handle_message(message)
        if self.is_computer_in_control:
            self._apply_setpoint(self._setpoint)
        elif self._is_coasting:
            self.world.apply_control(Control.sticks())
        else:
            self._apply_pilot_input()
        self.world.advance(dt_s)
        if not self.is_muted:
            self._send_telemetry(dt_s)

    def _handle_message(self, message):
        kind = message.get_type()
        if getattr(message, "target_system", 7) != 7:
            return
        if kind == "COMMAND_LONG":
            self._handle_command(message)
        elif kind == "PARAM_REQUEST_READ" and message.param_id in self.settings:
            self._send_setting(message.param_id)
        elif kind in ("SET_ATTITUDE_TARGET", "SET_POSITION_TARGET_LOCAL_NED"):
            self.setpoints.append(message)
            if self.px4 or self._is_offboard_selected:
                self._setpoint_s = self.world.time_s
                self._setpoint = message
        elif kind == "TIMESYNC":
            if not self.is_muted:
                self.mav.timesync_send(round(1e9 * self.world.time_s) + 1, message.ts1)
        else:
            assert kind in ("HEARTBEAT", "PARAM_REQUEST_READ"), f"holeshot sent {kind}"

    def _apply_setpoint(self, setpoint):
        if setpoint.get_type() == "SET_POSITION_TARGET_LOCAL_NED":
            unused = ["X", "Y", "Z", "AX", "AY", "AZ", "YAW"]
            mask = sum(getattr(mavlink, f"POSITION_TARGET_TYPEMASK_{n}_IGNORE") for n in unused)
            assert (setpoint.type_mask, setpoint.coordinate_frame) == (mask, 1)
            heading = Rotation.from_euler("z", self.world.rotation.as_euler("ZYX")[0])
            velocity = heading.inv().apply(FLIP @ (setpoint.vx, setpoint.vy, setpoint.vz))
            return self.world.apply_control(Control.velocity(*velocity, -setpoint.yaw_rate))
        thrust_mps2 = 9.81 * setpoint.thrust / HOVER
        if self.settings.get("ATC_ANGLE_BOOST"):
            thrust_mps2 /= max(math.cos(self.world.tilt_rad), 0.1)
        if setpoint.type_mask == 7:
            return self.world.apply_attitude(setpoint.q, thrust_mps2)
        assert setpoint.type_mask == 128
        rates = setpoint.body_roll_rate, setpoint.body_pitch_rate, setpoint.body_yaw_rate
        return self.world.apply_rates(rates, thrust_mps2)

    def _handle_command(self, message):
        self.commands.append(message.command)
        if message.command == mavlink.MAV_CMD_REQUEST_MESSAGE and message.param1 == 148:
            version = int.from_bytes(bytes([*self.version, 255]))
            blank = [0] * 8
            self.mav.autopilot_version_send(0, version, 0, 0, 0, blank, blank, blank, 0, 0, 0)
        elif message.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
            fixed = self.px4 and message.param1 == mavlink.MAVLINK_MSG_ID_HEARTBEAT
            self._rates_hz[int(message.param1)] = 1 if fixed else 1e6 / message.param2

    def _send_setting(self, name):
        value = self.settings[name]
        kind = mavlink.MAV_PARAM_TYPE_REAL32
        if type(value) is int:
            kind = mavlink.MAV_PARAM_TYPE_INT32
            value = struct.unpack("<f", struct.pack("<i", value))[0] if self.px4 else value
        self.mav.param_value_send(name.encode(), value, kind, len(self.settings), 0)

    def _send_telemetry(self, dt_s):
        now_s = self.world.time_s
        for message_id, rate_hz in self._rates_hz.items():
            if self._schedule.is_due(message_id, rate_hz, now_s, dt_s):
                name = mavlink.mavlink_map[message_id].msgname.lower()
                getattr(self, f"_send_{name}", lambda: None)()
        samples = [(s.time_s, s.gyro_radps, s.accel_mps2) for s in self.world.read_imu()]
        if mavlink.MAVLINK_MSG_ID_HIGHRES_IMU in self._rates_hz:
            for sample in samples if dt_s else [(now_s, (0, 0, 0), (0, 0, 9.81))]:
                send_imu(self.mav, *sample)

    @property
    def _time_ms(self):
        return round(self.world.time_s * 1000)

    @property
    def _mode(self):
        return _MODES[self._firmware][self._is_offboard_selected and not self._has_fallen_back]

    def _send_heartbeat(self):
        if self.px4:  # it sends message types that pymavlink does not know
            self.port.write(_UNKNOWN_MESSAGE)
        is_critical = self._has_fallen_back or self.is_in_failsafe
        status = 5 if is_critical else 4 if self.armed else 3
        autopilot = 12 if self.px4 else 3
        self.mav.heartbeat_send(self._kind, autopilot, 81 + 128 * self.armed, self._mode, status)

    def _send_current_mode(self):
        if self.px4 and self.version >= (1, 15):
            self.mav.current_mode_send(0, self._mode, _MODES["px4"][self._is_offboard_selected])

    def _send_estimator_status(self):
        if self.px4:
            self.mav.estimator_status_send(0, 0b111111 if self.position else 0b100101, *[0] * 8)

    def _send_ekf_status_report(self):
        self.mav.ekf_status_report_send(0b111111 if self.position else 0b10100101, *[0] * 5)

    def _send_local_position_ned(self):
        if self.position or self.px4:
            position, velocity, _, _ = self.world.get_ned_state()
            self.mav.local_position_ned_send(self._time_ms, *position, *velocity)

    def _send_global_position_int(self):
        """Its height is above home, which here is 3 m above the local frame's origin."""
        position, velocity, _, _ = self.world.get_ned_state()
        height_mm = round(-1000 * position[2]) - 3000
        sink_cmps = round(100 * velocity[2])
        self.mav.global_position_int_send(self._time_ms, 0, 0, 0, height_mm, 0, 0, sink_cmps, 0)

    def _send_attitude_quaternion(self):
        _, _, attitude, rates = self.world.get_ned_state()
        self.mav.attitude_quaternion_send(self._time_ms, *attitude, *rates)

    def _send_attitude_target(self):
        self.mav.attitude_target_send(self._time_ms, 0, (1, 0, 0, 0), 0, 0, 0, HOVER)

    def _send_extended_sys_state(self):
        self.mav.extended_sys_state_send(0, 2 if self.armed else 1)

    def _send_manual_control(self):
        if self.throttle_stick is not None:
            z = self.throttle_stick if self.version >= (1, 16) else 2 * self.throttle_stick - 1
            self.mav.manual_control_send(7, 0, 0, round(1000 * z), 0, 0)

    def _send_rc_channels(self):
        channels_us = [0] * 18
        if self.throttle_stick is not None:
            channels_us[:4] = 1500, 1500, round(1000 + 1000 * self.throttle_stick), 1500
        self.mav.rc_channels_send(self._time_ms, 16, *channels_us, 255)
