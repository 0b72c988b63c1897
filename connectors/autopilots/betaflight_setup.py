"""Check that Betaflight's configuration stays safe if holeshot or the radio fails."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from holeshot.connectors.autopilots.autopilot import MAX_COMMAND_TIMEOUT_S
from holeshot.connectors.autopilots.betaflight_sticks import RcChannelMapper
from holeshot.connectors.autopilots.msp import Command, MspLink
from holeshot.protocol import InputError

ARM = 0  # permanent mode IDs
ANGLE = 1
MSP_OVERRIDE = 50
_MIN_VERSION = (4, 3)
_MIN_OVERRIDE_VERSION = (26, 6)  # 2026.6 returns to the radio 300 ms after the last MSP sticks
_FEATURE_3D = 1 << 12
_FEATURE_RX_MSP = 1 << 14
_MIN_MSP_RATE_HZ = 500
_SETTING_REQUEST_BYTES = 64  # 2026.6 limits the response to the size of the request
_LAND = 0  # failsafe_procedure
_DROP = 1
_MIN_FAILSAFE_THROTTLE_US = 1100


class ModeSwitch(NamedTuple):
    aux: int  # the AUX channel, counted from 1
    on_us: int  # the middle of the range that turns the mode on


class BetaflightConfig:
    """Reads the flight controller's settings, and never writes one."""

    def __init__(self, link: MspLink) -> None:
        self._link = link
        variant = self.request(Command.FC_VARIANT, 4)[:4]
        if variant != b"BTFL":
            raise InputError(
                f"{link.port.name} runs {variant.decode(errors='replace')!r}, not Betaflight"
            )
        self.version = major, minor, patch = tuple(self.request(Command.FC_VERSION, 3)[:3])
        self.title = f"Betaflight {major + 2000 if major > 20 else major}.{minor}.{patch}"
        if self.version < _MIN_VERSION:
            raise InputError(f"{self.title} is too old; update to 2026.6 or later")
        self.can_read_settings = self.version >= _MIN_OVERRIDE_VERSION  # by MSP2_CLI_SETTING
        self.modes = self.request(Command.BOXIDS, 1)  # in the order of their bits in the status
        self._rx_config = self.request(Command.RX_CONFIG, 23)
        self.channel_mapper = RcChannelMapper(
            self.request(Command.RC_TUNING, 23),
            self._rx_config,
            self.request(Command.RC_DEADBAND, 2),
            self.request(Command.RX_MAP, 4),
        )
        ranges = self.request(Command.MODE_RANGES, 4)
        self.switches = {  # by mode; a range is in steps of 25 us from 900 us
            mode: ModeSwitch(aux + 1, 900 + 25 * (start + end) // 2)
            for mode, aux, start, end in struct.iter_unpack("4B", ranges[: len(ranges) // 4 * 4])
            if start < end
        }

    def request(self, command: Command, min_bytes: int) -> bytes:
        response = self._link.request(command)
        if response is None or len(response) < min_bytes:
            raise InputError(
                f"{self._link.port.name} does not respond to MSP_{command.name} as Betaflight "
                "4.3 and later do, so holeshot cannot verify its configuration"
            )
        return response

    def _read_setting(self, name: str) -> str:
        payload = name.encode().ljust(_SETTING_REQUEST_BYTES, b"\0")
        response = self._link.request(Command.CLI_SETTING, payload) or b""
        return (
            response.partition(b"=")[2].strip(b"\0 \r\n").decode(errors="replace") or "unreadable"
        )

    def _find_common_problems(self, with_throttle: bool) -> Iterator[str]:
        features = int.from_bytes(self.request(Command.FEATURE_CONFIG, 4)[:4], "little")
        if features & _FEATURE_RX_MSP:
            yield "MSP is the receiver, so no pilot can take over; fit a radio, and feature -RX_MSP"
        if features & _FEATURE_3D:
            yield "in 3D mode half throttle is no thrust; feature -3D"
        if ARM not in self.switches:
            yield "sticks could disarm the vehicle; put ARM on a switch in the Modes tab"
        if self._rx_config[22]:
            yield "roll and yaw would be mixed; set fpv_mix_degrees = 0"
        if self.can_read_settings and self._read_setting("yaw_control_reversed") != "OFF":
            yield "yaw would be inverted; set yaw_control_reversed = OFF"
        yield from self.channel_mapper.find_problems(with_throttle)

    def find_override_problems(self, with_throttle: bool) -> Iterator[str]:
        if self.version < _MIN_OVERRIDE_VERSION:
            yield (
                "if holeshot died, this version would fly its last sticks without limit; "
                "update to 2026.6 or later, or relay the radio with --crsf"
            )
            return
        yield from self._find_common_problems(with_throttle)
        mask = str(self.channel_mapper.get_channel_mask(with_throttle))
        for name, expected, reason in (
            ("msp_override_channels_mask", mask, "holeshot must override exactly these channels"),
            ("msp_override_failsafe", "OFF", "a lost radio must cause a failsafe"),
        ):
            if (actual := self._read_setting(name)) != expected:
                yield f"{reason}, but {name} is {actual}; set {name} = {expected}"
        rate_hz = self._read_setting("serial_update_rate_hz")
        if not rate_hz.isdigit() or int(rate_hz) < _MIN_MSP_RATE_HZ:
            yield f"MSP is served at {rate_hz} Hz; set serial_update_rate_hz = 1000"
        if MSP_OVERRIDE not in self.modes or MSP_OVERRIDE not in self.switches:
            yield (
                "the pilot cannot hand over; once the mask is saved, put MSP OVERRIDE on a switch "
                "in the Modes tab"
            )
        yield from self._find_failsafe_problems("if the pilot's radio were lost")

    def find_relay_problems(self, with_throttle: bool, switch_aux: int) -> Iterator[str]:
        """The radio link ends with the relay, so Betaflight's failsafe must land the vehicle."""
        yield from self._find_common_problems(with_throttle)
        if ARM in self.switches and self.switches[ARM].aux == switch_aux:
            yield f"AUX{switch_aux} arms the vehicle; hand over with another switch (--switch-aux)"
        yield from self._find_failsafe_problems("if holeshot died")

    def _find_failsafe_problems(self, condition: str) -> Iterator[str]:
        delay, _, throttle_us, _, _, procedure = struct.unpack_from(
            "<BBHBHB", self.request(Command.FAILSAFE_CONFIG, 8)
        )
        prefix = f"{condition}, the vehicle would"
        if procedure == _DROP:
            yield f"{prefix} drop; set failsafe_procedure = AUTO-LAND or GPS-RESCUE"
        if procedure == _LAND and throttle_us < _MIN_FAILSAFE_THROTTLE_US:
            yield f"{prefix} land with no thrust; set failsafe_throttle a little below hover"
        if delay / 10 > MAX_COMMAND_TIMEOUT_S:
            yield f"{prefix} not level for {delay / 10:g} s; set failsafe_delay = 4"
        fallbacks = list(struct.iter_unpack("<BH", self.request(Command.RXFAIL_CONFIG, 12)[:12]))
        if any(mode != 0 for mode, _ in fallbacks[:3]):
            yield f"{prefix} keep turning; set rxfail 0 a, rxfail 1 a and rxfail 2 a"
        if fallbacks[3][0] != 2 or fallbacks[3][1] < _MIN_FAILSAFE_THROTTLE_US:
            yield f"{prefix} not hold its throttle near hover; set rxfail 3 s with the hover value"
