"""The handover state machine. Callers pass `now_s`; this module does no I/O."""

from typing import Literal

# pilot:    the switch is off and the vehicle armed, so a handover may come
# policy:   the pilot has handed over
# hover:    a fault occurred during `policy`; holeshot holds the vehicle still
# silent:   holeshot sends nothing
Phase = Literal["pilot", "policy", "hover", "silent"]
LEVELLING_DURATION_S = 0.5  # without a velocity estimate: level for this long, then release


class Handover:
    """Enters `policy` only on an off-to-on edge of the switch, while armed and without a fault."""

    def __init__(self) -> None:
        self.phase: Phase = "silent"
        self.cause = "the switch has not been seen off"
        self._levelling_start_s: float | None = None

    @property
    def in_control(self) -> bool:
        return self.phase in ("policy", "hover")

    @property
    def is_ready(self) -> bool:
        """Whether switching on now would give the policy control."""
        return self.phase == "pilot" and not self.cause

    def observe(self, switch: bool | None, armed: bool, fault: str | None) -> None:
        """Advance the state machine. `switch` is None while its state is unknown."""
        if switch is None:
            self._release_control(fault or "the switch cannot be read")
        elif not armed:
            self.phase = "silent"
            self.cause = "not armed"
        elif not switch:
            self.phase = "pilot"
            self.cause = fault or ""
        elif self.phase == "pilot" and fault:
            self._release_control(f"handover refused: {fault}")
        elif self.phase == "pilot":
            self.phase = "policy"
            self.cause = ""
            self._levelling_start_s = None
        elif self.phase == "policy" and fault:
            self.phase = "hover"
            self.cause = fault
        elif self.cause == "not armed":
            self.cause = "armed with the switch on"

    def handle_hover_unavailable(self, now_s: float, can_level: bool) -> None:
        """Level for LEVELLING_DURATION_S if `can_level`, then release control permanently."""
        if self._levelling_start_s is None:
            self._levelling_start_s = now_s
        if not can_level or now_s - self._levelling_start_s >= LEVELLING_DURATION_S:
            self._release_control(f"handed back: {self.cause}")

    def _release_control(self, cause: str) -> None:
        if self.phase != "silent":
            self.phase = "silent"
            self.cause = cause
