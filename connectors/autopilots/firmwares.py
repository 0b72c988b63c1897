"""Mode numbers and safe parameter ranges of PX4 and ArduCopter."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from holeshot.connectors.autopilots.autopilot import MAX_COMMAND_TIMEOUT_S
from holeshot.connectors.common.mavlink import Message, mavlink

Parameters = dict[str, float]


class Firmware(ABC):
    name: str
    min_version: tuple[int, int]
    hover_parameter: str  # the name of the hover throttle parameter
    timeout_parameter: str  # how long the firmware keeps flying the last setpoint
    parameter_names: tuple[str, ...]
    streams_hz: ClassVar[dict[str, int]]  # beyond those that both firmwares send
    stick_message: str  # the message that carries the pilot's sticks
    needs_setpoint_stream: bool

    @abstractmethod
    def is_offboard_mode(self, mode: int) -> bool: ...

    @abstractmethod
    def find_problems(self, parameters: Parameters) -> Iterator[str]: ...

    @abstractmethod
    def decode_throttle_stick(
        self, message: Message, version: tuple[int, ...], parameters: Parameters
    ) -> float | None:
        """Return the pilot's throttle stick from 0 to 1, or None if there is no radio."""

    def has_angle_boost(self, parameters: Parameters) -> bool:
        """Whether the firmware divides a setpoint's thrust by the cosine of the tilt."""
        return False

    def can_hold_position(self, mode: int) -> bool:
        return True

    def decode_parameter(self, parameter: Message) -> float:
        return parameter.param_value


class Px4(Firmware):
    name = "PX4"
    min_version = (1, 14)  # from this version, the heartbeat's status reports a failsafe
    hover_parameter = "MPC_THR_HOVER"
    timeout_parameter = "COM_OF_LOSS_T"
    parameter_names = (
        hover_parameter,
        timeout_parameter,
        "COM_OBL_RC_ACT",
        "COM_RC_IN_MODE",
        "COM_RCL_EXCEPT",
        "NAV_RCL_ACT",
        "MAV_FWDEXTSP",
    )
    # The heartbeat is fixed at 1 Hz. From 1.15, CURRENT_MODE reports a mode change at once.
    streams_hz: ClassVar = {"ESTIMATOR_STATUS": 10, "CURRENT_MODE": 50, "MANUAL_CONTROL": 20}
    stick_message = "MANUAL_CONTROL"
    needs_setpoint_stream = True

    def is_offboard_mode(self, mode: int) -> bool:
        return mode >> 16 & 0xFF == 6  # Offboard

    def decode_parameter(self, parameter: Message) -> float:
        """PX4 encodes an integer parameter bytewise in the message's float field."""
        if parameter.param_type == mavlink.MAV_PARAM_TYPE_REAL32:
            return parameter.param_value
        return struct.unpack("<i", struct.pack("<f", parameter.param_value))[0]

    def decode_throttle_stick(
        self, message: Message, version: tuple[int, ...], parameters: Parameters
    ) -> float | None:
        """Before 1.16, `z` runs from -1000 to 1000; since then, from 0 to 1000."""
        return message.z / 1000 if version >= (1, 16) else 0.5 + message.z / 2000

    def find_problems(self, parameters: Parameters) -> Iterator[str]:
        yield from _check_timeout(self.timeout_parameter, parameters)
        if parameters["COM_OBL_RC_ACT"] not in range(6):
            yield (
                f"COM_OBL_RC_ACT is {parameters['COM_OBL_RC_ACT']:g}, so the vehicle would fall or "
                "fly on if holeshot died; set it to 0 (Position) or 1 (Altitude)"
            )
        if parameters["COM_RC_IN_MODE"] == 4:
            yield "COM_RC_IN_MODE is 4, so no pilot can take over; set it to 0"
        if (exceptions := int(parameters["COM_RCL_EXCEPT"])) & 4:
            yield (
                "COM_RCL_EXCEPT ignores the loss of the pilot's radio in Offboard; "
                f"set it to {exceptions & ~4}"
            )
        if parameters["NAV_RCL_ACT"] not in (1, 2, 3, 7):  # Hold, Return, Land, Hold
            yield (
                f"NAV_RCL_ACT is {parameters['NAV_RCL_ACT']:g}, so the vehicle would fall or fly "
                "on if the pilot's radio were lost; set it to 3 (Land)"
            )
        if not parameters["MAV_FWDEXTSP"]:
            yield "MAV_FWDEXTSP is 0, so holeshot's setpoints would be ignored; set it to 1"


class ArduCopter(Firmware):
    name = "ArduCopter"
    min_version = (4, 3)
    hover_parameter = "MOT_THST_HOVER"
    timeout_parameter = "GUID_TIMEOUT"
    parameter_names = (
        hover_parameter,
        "GUID_OPTIONS",
        timeout_parameter,
        "FS_THR_ENABLE",
        "FS_OPTIONS",
        "FS_EKF_THRESH",
        "FS_EKF_ACTION",
        "ATC_ANGLE_BOOST",
        "RCMAP_THROTTLE",
    )
    streams_hz: ClassVar = {
        "HEARTBEAT": 20,
        "EKF_STATUS_REPORT": 10,
        "GLOBAL_POSITION_INT": 25,
        "RC_CHANNELS": 20,
    }
    stick_message = "RC_CHANNELS"
    needs_setpoint_stream = False

    def is_offboard_mode(self, mode: int) -> bool:
        return mode in (4, 20)  # Guided, and Guided without GPS

    def can_hold_position(self, mode: int) -> bool:
        return mode != 20

    def has_angle_boost(self, parameters: Parameters) -> bool:
        return bool(parameters["ATC_ANGLE_BOOST"])

    def decode_throttle_stick(
        self, message: Message, version: tuple[int, ...], parameters: Parameters
    ) -> float | None:
        value_us = getattr(message, f"chan{parameters['RCMAP_THROTTLE']:.0f}_raw", 0)
        return (value_us - 1000) / 1000 if 800 < value_us < 2200 else None

    def find_problems(self, parameters: Parameters) -> Iterator[str]:
        yield from _check_timeout(self.timeout_parameter, parameters)
        if not (options := int(parameters["GUID_OPTIONS"])) & 8:
            yield f"thrust would be read as a climb rate; set GUID_OPTIONS to {options | 8}"
        if options & 32:
            yield f"a hover would not brake; set GUID_OPTIONS to {options & ~32 | 8}"
        if parameters["FS_EKF_THRESH"] <= 0:
            yield "FS_EKF_THRESH is 0, which ignores a failed position estimate; set it to 0.8"
        if not parameters["FS_EKF_ACTION"]:
            yield "FS_EKF_ACTION is 0, which only reports a failed position estimate; set it to 1"
        if not parameters["FS_THR_ENABLE"]:
            yield "FS_THR_ENABLE is 0, which ignores the loss of the pilot's radio; set it to 3"
        if (options := int(parameters["FS_OPTIONS"])) & 4:
            yield (
                "FS_OPTIONS ignores the loss of the pilot's radio in Guided; "
                f"set it to {options & ~4}"
            )


def _check_timeout(name: str, parameters: Parameters) -> Iterator[str]:
    if not parameters[name] <= MAX_COMMAND_TIMEOUT_S:
        yield (
            f"if holeshot died, its last body rates and thrust would be held for "
            f"{parameters[name]:g} s; set {name} to 0.2"
        )
    elif parameters[name] < 0.099:
        yield f"{name} is {parameters[name]:g} s, less than normal link jitter; set it to 0.2"


FIRMWARES: dict[int, Firmware] = {
    mavlink.MAV_AUTOPILOT_PX4: Px4(),
    mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA: ArduCopter(),
}
