"""Input devices. `read` returns the sticks, or the reason why there are none."""

from collections.abc import Sequence
from pathlib import Path

import pygame

from holeshot.connectors.transmitter.calibration import (
    calibrate,
    read_calibration,
    write_calibration,
)
from holeshot.connectors.transmitter.window import Window
from holeshot.protocol import Control, InputError

_KEYS = (
    (pygame.K_w, pygame.K_s),
    (pygame.K_RIGHT, pygame.K_LEFT),
    (pygame.K_UP, pygame.K_DOWN),
    (pygame.K_d, pygame.K_a),
)
_KEY_DEFLECTION = 0.5  # of full stick; Shift gives the rest
_KEY_STICKS_PER_S = 4.0
_CENTRED_TOLERANCE = 0.15


class Keyboard:
    name = "keyboard"

    def __init__(self, window: Window) -> None:
        self._window = window
        self._sticks = [0.0] * 4

    def read(self, dt_s: float) -> Control | str:
        held_keys = self._window.held_keys
        max_change = _KEY_STICKS_PER_S * dt_s
        deflection = 1.0 if held_keys & {pygame.K_LSHIFT, pygame.K_RSHIFT} else _KEY_DEFLECTION
        for index, (positive_key, negative_key) in enumerate(_KEYS):
            target = deflection * ((positive_key in held_keys) - (negative_key in held_keys))
            current = self._sticks[index]
            self._sticks[index] = min(max(target, current - max_change), current + max_change)
        return Control.sticks(*self._sticks)


class Transmitter:
    """A radio or gamepad. It is inactive until its sticks are centred, also after a reconnect."""

    def __init__(
        self, window: Window, index: int, calibration_directory: Path, recalibrate: bool = False
    ) -> None:
        """`calibration_directory` holds one calibration per device model."""
        self._window = window
        self._joystick = pygame.Joystick(index)
        self.name = self._joystick.get_name()
        self._guid = self._joystick.get_guid()
        self._axis_count = self._joystick.get_numaxes()
        self._is_active = False
        path = calibration_directory / f"{self._guid}.json"
        if recalibrate or not path.exists():
            write_calibration(calibrate(self._prompt), path)
        self._calibration = read_calibration(path)
        if max(axis.index for axis in self._calibration.axes) >= self._axis_count:
            raise InputError(f"{path} names an axis that {self.name} lacks; add --calibrate")

    def read(self, dt_s: float) -> Control | str:
        readings = self._read_axes()
        if readings is None:
            self._is_active = False
            return f"{self.name} is unplugged"
        control = self._calibration.compute_control(readings)
        self._is_active = self._is_active or max(map(abs, control.values)) < _CENTRED_TOLERANCE
        return control if self._is_active else "centre the sticks, the throttle too, to take over"

    def _prompt(self, message: str) -> Sequence[float]:
        self._window.wait_for_space(message)
        if (readings := self._read_axes()) is None:
            raise InputError(f"{self.name} was unplugged; plug it in and calibrate again")
        return readings

    def _read_axes(self) -> list[float] | None:
        """Return None if disconnected, which must be polled: the axes then read as constant."""
        connected = [pygame.Joystick(index) for index in range(pygame.joystick.get_count())]
        if self._joystick in connected:
            return [self._joystick.get_axis(index) for index in range(self._axis_count)]
        self._joystick = next((j for j in connected if j.get_guid() == self._guid), self._joystick)
        return None


def open_device(
    window: Window, device_name: str | None, calibration_directory: Path, recalibrate: bool = False
) -> Keyboard | Transmitter:
    """Open the device whose name contains `device_name`.

    None selects the first device with four axes, or else the keyboard.
    """
    joysticks = map(pygame.Joystick, range(pygame.joystick.get_count()))
    names = {index: j.get_name() for index, j in enumerate(joysticks) if j.get_numaxes() >= 4}
    matches = [
        index for index, name in names.items() if (device_name or "").lower() in name.lower()
    ]
    keyboard = device_name.lower() == Keyboard.name if device_name else not matches
    if keyboard and recalibrate:
        raise InputError("there is nothing to calibrate; plug in a transmitter or a gamepad")
    if keyboard:
        return Keyboard(window)
    if not matches:
        choices = ", ".join([*names.values(), Keyboard.name])
        raise InputError(f"there is no input device {device_name!r}; choose from {choices}")
    return Transmitter(window, matches[0], calibration_directory, recalibrate)
