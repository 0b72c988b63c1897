"""The only path by which a control reaches a real vehicle's autopilot."""

import math

from holeshot.connectors.autopilots.autopilot import Autopilot
from holeshot.protocol import Control, Odometry, Vehicle
from holeshot.protocol.units import GRAVITY_MPS2


class CommandSender:
    """Clamps body rates to `vehicle`'s limits. With `dry_run`, it transmits nothing."""

    def __init__(self, autopilot: Autopilot, vehicle: Vehicle, dry_run: bool) -> None:
        self.sent_s = -math.inf  # of the last command, even in a dry run
        self._autopilot = autopilot
        self._vehicle = vehicle
        self._dry_run = dry_run

    def send_rates(self, rates: Control, now_s: float) -> None:
        self.sent_s = now_s
        if not self._dry_run:
            self._autopilot.send(*self._limit_rates(rates), now_s)

    def send_native(self, control: Control, state: Odometry | None, now_s: float) -> bool:
        """Return whether the firmware's own controller took this attitude or velocity."""
        thrust_mps2 = control.values[0] * self._vehicle.max_thrust_mps2
        if self._dry_run or not self._autopilot.send_native(control, thrust_mps2, state):
            return False
        self.sent_s = now_s
        return True

    def hold_position(self, state: Odometry | None, now_s: float) -> bool:
        return self.send_native(Control.velocity(), state, now_s)

    def send_final_command(self, now_s: float) -> None:
        """Firmware keeps the last command until its timeout, so that command must be harmless.

        After a position hold ArduCopter stops; after body rates it only levels, and coasts.
        """
        last_state = self._autopilot.odometry_buffer.get_state_at(now_s)
        if not self.hold_position(last_state, now_s):
            hover_thrust = min(GRAVITY_MPS2 / self._vehicle.max_thrust_mps2, 1.0)
            self.send_rates(Control.rates(hover_thrust), now_s)

    def format_rates(self, rates: Control) -> str:
        return self._autopilot.format_command(*self._limit_rates(rates))

    def _limit_rates(self, rates: Control) -> tuple[Control, float]:
        """Return the clamped control, and its thrust in m/s^2."""
        thrust, *rates_radps = rates.values
        clamped_radps = [
            min(max(rate, -limit), limit)
            for rate, limit in zip(rates_radps, self._vehicle.max_rates_radps, strict=True)
        ]
        return Control.rates(thrust, *clamped_radps), thrust * self._vehicle.max_thrust_mps2
