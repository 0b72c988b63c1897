"""A real FlightSession and client Watchdog, with a scripted policy and link, on a virtual clock."""

import asyncio
import math
import selectors
from dataclasses import dataclass, replace

from holeshot.bridge.execution.executor import PolicyExecutor
from holeshot.bridge.execution.policy_instance import InstanceInfo
from holeshot.bridge.flights.events import PolicyOutput
from holeshot.bridge.flights.session import FlightSession
from holeshot.clients.watchdog import Watchdog
from holeshot.protocol import Control, Hello, PolicyError, Reply
from holeshot.protocol.clock_offset import ClockOffsetEstimator
from holeshot.protocol.deadline import get_default_budget_s, get_failsafe_control
from holeshot.protocol.headers import FrameHeader

CONTROL = Control.rates(0.5, 1.0, 2.0, 3.0)
CLIENT_CLOCK_OFFSET_S = 3600.0


class VirtualLoop(asyncio.SelectorEventLoop):
    """Advances its clock instead of sleeping."""

    def __init__(self):
        self.now_s = 100.0
        selector = selectors.SelectSelector()
        selector.select = self._advance
        super().__init__(selector)

    def _advance(self, timeout_s):
        assert timeout_s is not None, "every task waits, and no timer is pending"
        self.now_s += timeout_s + 1e-9
        return []

    def time(self):
        return self.now_s


def run_virtual(coroutine):
    return asyncio.run(coroutine, loop_factory=VirtualLoop)


class ScriptedExecutor(PolicyExecutor):
    """`script(frame)` returns the call's duration and outcome: "ok", "failsafe" or "fault"."""

    def __init__(self, session, script, name="scripted", transfer_s=0.0, refuses_state=False):
        super().__init__(name, session, asyncio.get_running_loop().time)
        self.script = script
        self.transfer_s = transfer_s
        self.refuses_state = refuses_state

    async def _start_instance(self, airborne):
        await asyncio.sleep(0.02)
        return InstanceInfo()

    def _schedule(self):
        duration_s, outcome = self.script(self._begin_frame())
        self._loop.call_later(duration_s, self._finish, outcome)

    def _finish(self, outcome):
        if self.is_closed:
            return
        output = None
        if outcome == "fault":
            self.fault = "scripted fault"
        elif outcome == "failsafe":
            output = PolicyOutput(get_failsafe_control(self._listener.hello), failsafe_cause="lost")
        else:
            output = PolicyOutput(CONTROL)
        self._complete(self._report(output, self.fault))

    async def _export_state(self):
        await asyncio.sleep(self.transfer_s)
        return b"\x80"

    async def _import_state(self, state):
        await asyncio.sleep(self.transfer_s)
        if self.refuses_state:
            raise PolicyError("scripted refusal")

    def _release(self):
        pass


@dataclass
class TimedReply:
    time_s: float
    reply: Reply


class VirtualFlight:
    """`sent` holds the bridge's replies, and `applied` those that the client gave the vehicle."""

    def __init__(self, hello=None, get_extra_delay_s=lambda: 0.0):
        self.hello = hello or Hello()
        self.loop = asyncio.get_running_loop()
        self.budget_s = self.hello.budget_s or get_default_budget_s(
            self.hello.fps, self.hello.round_trip_s
        )
        self.session = FlightSession(1, self.hello, self.budget_s, self.loop.time)
        self.capture_times_s = {}
        self.sent = []
        self.applied = []
        self.notices = []
        self._watchdog = Watchdog(self.hello, self.budget_s, has_hold_timer=True)
        self._watchdog_timer = None
        self._get_extra_delay_s = get_extra_delay_s
        self._connection_id = 0
        self._last_delivery_s = {"uplink": 0.0, "downlink": 0.0}

    async def start(self, script):
        self.session.start(await self.load(script), self)
        self.connect()

    async def load(self, script, **settings):
        executor = ScriptedExecutor(self.session, script, **settings)
        await executor.load()
        return executor

    def connect(self):
        self.session.sink = self
        self._estimator = ClockOffsetEstimator()
        now_s = self.loop.time()
        sent_s = now_s - self.hello.round_trip_s / 2 + CLIENT_CLOCK_OFFSET_S
        self._estimator.observe_ping(sent_s, now_s)

    def disconnect(self):
        self._connection_id += 1
        self.session.disconnect()

    async def fly(self, frame_count, **header_fields):
        for _ in range(frame_count):
            frame_id = len(self.capture_times_s) + 1
            now_s = self.capture_times_s[frame_id] = self.loop.time()
            self._watchdog.add_frame(frame_id, now_s)
            self._poll_watchdog()
            sent_s = now_s + CLIENT_CLOCK_OFFSET_S
            header = FrameHeader(frame_id, 1, 1, sent_s=sent_s, **header_fields)
            if self.session.sink:
                self._transmit("uplink", self._receive_frame, header)
            await asyncio.sleep(1 / self.hello.fps)

    def _transmit(self, direction, deliver, message):
        """Deliver in order, as TCP does, unless the connection drops first."""
        delay_s = self.hello.round_trip_s / 2 + self._get_extra_delay_s()
        delivery_s = max(self.loop.time() + delay_s, self._last_delivery_s[direction] + 1e-7)
        self._last_delivery_s[direction] = delivery_s
        connection_id = self._connection_id
        self.loop.call_at(
            delivery_s, lambda: connection_id == self._connection_id and deliver(message)
        )

    def _receive_frame(self, header):
        now_s = self.loop.time()
        excess_s = self._estimator.get_excess_delay_s(header.sent_s, now_s)
        self.session.receive(header, memoryview(bytes(3)), now_s, excess_s)

    def send_reply(self, reply):
        self.sent.append(TimedReply(self.loop.time(), reply))
        copy = replace(reply, stages_s=dict(reply.stages_s))
        self._transmit("downlink", self._receive_reply, copy)

    def send_notice(self, text):
        self.notices.append(text)

    def _receive_reply(self, reply):
        if accepted := self._watchdog.accept_reply(reply, self.loop.time()):
            self.applied.append(TimedReply(self.loop.time(), accepted))
        self._poll_watchdog()

    def _poll_watchdog(self):
        watchdog = self._watchdog
        now_s = self.loop.time()
        while reply := watchdog.expire_frame(now_s, "", "timeout") or watchdog.expire_hold(
            now_s, ""
        ):
            self.applied.append(TimedReply(now_s, reply))
        if self._watchdog_timer:
            self._watchdog_timer.cancel()
        if (due_s := min(watchdog.deadlines.next_due_s, watchdog.hold_due_s)) < math.inf:
            self._watchdog_timer = self.loop.call_at(due_s, self._poll_watchdog)
