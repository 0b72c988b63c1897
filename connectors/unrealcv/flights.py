"""Frame sources in an UnrealCV scene: a race on a track, and free flight."""

import math

import numpy as np

from holeshot.connectors.common.rate_command import RaceProgress
from holeshot.connectors.unrealcv.environment import UnrealCvEnvironment
from holeshot.protocol import Frame, Hello, Reply
from holeshot.protocol.messages import CONTROL_KINDS
from holeshot.simulators.builtin.airframes import RACER
from holeshot.simulators.builtin.quad import Quad
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.sensors import IMU_RATE_HZ
from holeshot.simulators.stabiliser import Stabiliser
from holeshot.simulators.tracks import Track


class UnrealCvRace(Simulator):
    """The built-in simulator's race, with its timing and collisions, seen in the scene."""

    def __init__(
        self, environment: UnrealCvEnvironment, track: Track, rules: Rules, fps: float
    ) -> None:
        super().__init__(track, rules, environment_factory=lambda *_: environment, fps=fps)
        self.skipped = environment.skipped
        self.stopped = False

    @property
    def done(self) -> bool:
        return self.stopped or super().done

    def capture(self) -> Frame | None:
        frame = super().capture()
        return frame if frame and frame.image.size else None

    @property
    def progress(self) -> RaceProgress:
        timing = self.race.timing
        return RaceProgress(
            timing.gates_total,
            timing.gates_passed,
            timing.finished,
            timing.time_s,
            self.race.reason,
        )

    def get_status(self) -> str:
        return str(self.progress)


class FreeFlight:
    """Flight without a track or collisions, starting at the camera's pose."""

    def __init__(self, environment: UnrealCvEnvironment, fps: float) -> None:
        self._environment = environment
        self._fps = fps
        self.skipped = environment.skipped
        self.stopped = False
        self.progress = RaceProgress()
        self.quad = Quad(RACER, environment.start)
        self._stabiliser = Stabiliser(RACER.vehicle)
        self._reply: Reply | None = None
        self._time_s = 0.0

    @property
    def done(self) -> bool:
        return self.stopped

    def hello(self) -> Hello:
        camera = self._environment.camera
        return Hello(
            name="UnrealCV",
            camera=camera,
            vehicle=RACER.vehicle,
            fps=self._fps,
            odometry=True,
            controls=CONTROL_KINDS,
        )

    def capture(self) -> Frame | None:
        image = self._environment.draw(true_state := self.quad.get_true_state())
        return Frame(image, self._time_s, true_state) if image.size else None

    def apply(self, reply: Reply) -> None:
        self._reply = reply

    def advance(self, dt_s: float) -> None:
        step_count = math.ceil(dt_s * IMU_RATE_HZ)
        reply = self._reply
        for _ in range(step_count):
            if reply and reply.status != "failsafe":
                rates = self._stabiliser.compute_rates(
                    reply.control, self.quad.get_true_state(), dt_s / step_count
                )
            else:
                rates = self._stabiliser.compute_braking_rates(
                    self.quad.get_true_state(), dt_s / step_count
                )
            self.quad.fly(rates, dt_s / step_count, np.zeros(6))
        self._time_s += dt_s

    def get_status(self) -> str:
        return "at {:.1f} {:.1f} {:.1f} m".format(*self.quad.position_m)
