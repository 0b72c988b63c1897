"""A relay between the pilot's CRSF receiver and the flight controller.

Every forwarded frame originates at the receiver. The arm switch therefore stays with the pilot,
radio loss still triggers Betaflight's failsafe, and the handover switch acts in the same frame.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator

from fastcrc import crc8

from holeshot.connectors.common.ports import Port
from holeshot.connectors.common.workers import Clock, create_port_poller

BAUD = 420_000
SWITCH_ON_US = 1700
_ADDRESSES = (0xC8, 0xEE, 0xEA, 0xEC)
_CHANNELS = 0x16
_COMMAND = 0x32
_CHANNELS_BYTES = 26
_RADIO_TIMEOUT_S = 0.15
_OVERRIDE_TIMEOUT_S = 0.15
_SETTLE_S = 0.1  # for Betaflight to report the modes that the same switch changes


def ticks_to_us(ticks: int) -> float:
    return 0.62477120195241 * ticks + 881


def replace_channels(frame: bytes, values_us: dict[int, int]) -> bytes:
    bits = int.from_bytes(frame[3:-1], "little")
    for channel, value_us in values_us.items():
        ticks = min(max(round((value_us - 881) / 0.62477120195241), 0), 2047)
        bits = bits & ~(2047 << 11 * channel) | ticks << 11 * channel
    body = frame[2:3] + bits.to_bytes(22, "little")
    return frame[:2] + body + bytes([crc8.dvb_s2(body)])


class CrsfRelay:
    """Polls on its own thread, because the pilot's radio link depends on it."""

    def __init__(
        self,
        receiver: Port,
        controller: Port,
        switch_aux: int,
        skipped: Counter[str],
        clock: Clock = time.perf_counter,
    ) -> None:
        self._receiver = receiver
        self._controller = controller
        self.switch_aux = switch_aux
        self._skipped = skipped
        self._clock = clock
        self._buffer = bytearray()
        self._last_frame_s = -math.inf
        self._switched_on_s = math.inf
        self._override: tuple[float, dict[int, int]] = (-math.inf, {})
        self.worker = create_port_poller((receiver, controller), self.poll)

    def get_switch_state(self, now_s: float) -> bool | None:
        self.worker.raise_if_failed()
        has_radio = now_s - self._last_frame_s < _RADIO_TIMEOUT_S
        return now_s - self._switched_on_s >= _SETTLE_S if has_radio else None

    def set_override(self, values_us: dict[int, int], now_s: float) -> None:
        """Replace these channels for up to _OVERRIDE_TIMEOUT_S, while the switch is on."""
        self._override = now_s, values_us

    def poll(self) -> None:
        if telemetry := self._controller.read():
            self._receiver.write(telemetry)
        newest = None
        for frame in self._read_frames():
            if frame[2] == _CHANNELS and len(frame) == _CHANNELS_BYTES:
                newest = frame
            elif frame[2] != _COMMAND:  # it could negotiate a baud rate that the relay does not use
                self._controller.write(frame)
        if newest:
            self._controller.write(self._merge_override(newest, self._clock()))

    def _merge_override(self, frame: bytes, now_s: float) -> bytes:
        ticks = int.from_bytes(frame[3:-1], "little") >> 11 * (3 + self.switch_aux) & 2047
        is_on = ticks_to_us(ticks) > SWITCH_ON_US
        self._last_frame_s = now_s
        self._switched_on_s = min(self._switched_on_s, now_s) if is_on else math.inf
        if not is_on:
            self._override = -math.inf, {}
        override_time_s, values_us = self._override
        return (
            replace_channels(frame, values_us)
            if now_s - override_time_s < _OVERRIDE_TIMEOUT_S
            else frame
        )

    def _read_frames(self) -> Iterator[bytes]:
        buffer = self._buffer
        buffer += self._receiver.read()
        while len(buffer) >= 2:
            end = buffer[1] + 2
            if buffer[0] in _ADDRESSES and 4 <= end <= 64:
                if len(buffer) < end:
                    return
                frame = bytes(buffer[:end])
                if crc8.dvb_s2(frame[2:-1]) == frame[-1]:
                    del buffer[:end]
                    yield frame
                    continue
                self._skipped["damaged CRSF frames"] += 1
            del buffer[0]
