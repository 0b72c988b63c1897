"""Expire a control on the connector's own thread, so that it ends even if `fly()` hangs."""

from holeshot.protocol import Control, Hello, Reply
from holeshot.protocol.deadline import Fallback


class ControlTimeout:
    """An `ok` control lasts one frame period, then decays to nothing over HOLD_S.

    A `late` reply replaces the control without extending that time.
    """

    def __init__(self, hello: Hello) -> None:
        self._period_s = 1 / hello.fps
        self._fallback = Fallback(hello)
        self._decay_start_s = -float("inf")
        self.cause: str | None = None  # the newest reply's, unless that was `ok`

    def handle_reply(self, reply: Reply, now_s: float) -> None:
        if reply.status == "ok":
            self._decay_start_s = now_s + self._period_s
        elif reply.status == "failsafe":
            self._decay_start_s = -float("inf")
        self.cause = None if reply.status == "ok" else reply.cause or reply.status
        self._fallback.store_control(reply.control, self._decay_start_s)

    def get_control(self, now_s: float) -> Control | None:
        """Return the control to fly, or None if the vehicle must brake."""
        control, status = self._fallback.get_fallback_control(now_s)
        return None if status == "failsafe" else control

    def is_constant(self, now_s: float) -> bool:
        """Whether the command is body rates that stay unchanged until the next reply."""
        control = self.get_control(now_s)
        return control is not None and control.kind == "rates" and now_s <= self._decay_start_s
