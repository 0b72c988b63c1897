"""Policies for tests. The first pixel of a frame tells `Faulty` what to do."""

import ctypes
import os
import signal
import sys
import time

from holeshot.policies import Failsafe, Insight, Policy
from holeshot.protocol import Control, PolicyError

LEAKED_BUFFERS = []


def leak_memory():
    LEAKED_BUFFERS.append(b"x" * (80 << 20))
    time.sleep(1)


FAULTS = {
    "raise": lambda: 1 / 0,
    "exit": lambda: sys.exit(3),
    "nan": lambda: Control.sticks(pitch=float("nan")),
    "range": lambda: Control.sticks(roll=1.5),
    "nothing": lambda: None,
    "die": lambda: os._exit(7),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "sleep": lambda: time.sleep(1000),
    "gil": lambda: ctypes.PyDLL(None).sleep(1000),
    "leak": leak_memory,
}


class Faulty(Policy):
    def act(self, frame):
        if number := frame.image[0, 0, 0]:
            return list(FAULTS.values())[number - 1]()
        return Control.rates(0.5, 1.0, 2.0, 3.0)


class Echo(Policy):
    """Gives the first pixel, and how many frames this instance has seen, as rates."""

    count = 0

    def act(self, frame):
        self.count += 1
        return Control.rates(self.count / 1000, *frame.image[0, 0] / 10)


class RetainsFrames(Policy):
    """Keeps every image, and reports the first one's pixel."""

    def __init__(self):
        self.images = []

    def act(self, frame):
        self.images.append(frame.image)
        return Control.rates(0, self.images[0][0, 0, 0], frame.image[0, 0, 0])


class Slow(Policy):
    """Takes as many hundredths of a second as the first pixel says."""

    def act(self, frame):
        time.sleep(frame.image[0, 0, 0] / 100)
        return Control.rates(0, frame.id, len(frame.imu))


class GateCounter(Policy):
    """Passes a gate with each frame, starting where it is told."""

    def act(self, frame):
        self.next_gate = (frame.next_gate or 0) + 1
        return Control.sticks()


class RequiresOdometry(Echo):
    needs = ("odometry",)


class Unloadable(Echo):
    def start(self, hello):
        raise RuntimeError("no weights")


class AlwaysRaises(Policy):
    def act(self, frame):
        raise RuntimeError("never works")


class Stateful(Echo):
    """Continues the frame count of the previous policy, and refuses to start without one."""

    def export_state(self):
        return {"count": self.count}

    def import_state(self, state):
        if state is None:
            raise PolicyError("the frame count would be lost")
        self.count = state["count"]

    def act(self, frame):
        if frame.image[0, 0, 0] == 1:
            return Failsafe("the pose is unknown")
        if frame.image[0, 0, 0] == 2:
            raise RuntimeError("scripted fault")
        self.count += 1
        return Control.rates(self.count / 1000, self.hello.airborne)


class SimulationOnly(Echo):
    simulation_only = True


class BrokenInsight(Echo):
    """The first pixel selects how `insight` fails."""

    def act(self, frame):
        self.failure_index = int(frame.image[0, 0, 0])
        return super().act(frame)

    def insight(self):
        return [
            lambda: 1 / 0,
            lambda: self,
            lambda: Insight((object(),)),
            lambda: sys.exit(1),
            lambda: time.sleep(1000),
        ][self.failure_index]()


class Busy(Policy):
    """Uses 4 ms of CPU time per frame."""

    def act(self, frame):
        end_s = time.process_time() + 0.004
        while time.process_time() < end_s:
            pass
        return Control.sticks()


class Batched(Policy):
    """Gives this instance's frame count, the batch size, the first pixel and its process id."""

    count = 0

    def act(self, frame, batch_size=0):
        self.count += 1
        self.notice = str(os.getpid())
        return Control.rates(self.count / 1000, batch_size, frame.image[0, 0, 0])

    @classmethod
    def act_batch(cls, policies, frames):
        pixels = [frame.image[0, 0, 0] for frame in frames]
        if 99 in pixels:
            raise RuntimeError("scripted fault")
        if 98 in pixels:
            os._exit(7)
        if 50 in pixels:
            time.sleep(0.5)
        return [each.act(frame, len(frames)) for each, frame in zip(policies, frames, strict=True)]
