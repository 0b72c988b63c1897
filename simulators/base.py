"""The base class of the simulators: it steps the physics, stabiliser, sensors and race rules."""

import math
from collections.abc import Sequence
from typing import Protocol, cast, runtime_checkable

import numpy as np

from holeshot.protocol import Camera, Control, Frame, Hello, InputError, Odometry, Reply, Vehicle
from holeshot.protocol.interfaces import SteppedSource
from holeshot.protocol.messages import CONTROL_KINDS
from holeshot.protocol.rotations import quaternion_to_euler
from holeshot.protocol.units import Vector
from holeshot.simulators.airframe import Airframe
from holeshot.simulators.race import RaceState
from holeshot.simulators.sensors import IMU_RATE_HZ, CameraTiming, DriftingOdometry, Imu
from holeshot.simulators.stabiliser import Stabiliser

MAX_DEPTH_M = 100.0  # also the depth of the sky
_CENTRED_STICKS = Control.sticks()


class Physics(Protocol):
    """A vehicle's rigid-body dynamics and its rate controller."""

    @property
    def position_m(self) -> Vector: ...

    def get_true_state(self) -> Odometry: ...

    def fly(self, rates: Control, dt_s: float, imu_integrals: np.ndarray, floor_m: float) -> None:
        """Track a thrust and body rates.

        Args:
            rates: A control of kind `rates`.
            dt_s: The duration of the step.
            imu_integrals: Six values to which the step's integrals of body rates and of specific
                force are added.
            floor_m: The height at which the vehicle rests if it descends that far.
        """


class Environment(Protocol):
    """The visible world, rendered through `camera`."""

    camera: Camera

    def draw(self, state: Odometry) -> np.ndarray:
        """Return the RGB image from a vehicle in `state`, as a new array."""


@runtime_checkable
class DepthEnvironment(Protocol):
    """An environment that also renders depth."""

    def draw_depth(self) -> np.ndarray:
        """Return the last image's float32 distances along the camera's axis, up to MAX_DEPTH_M."""


class SimulatorBase(SteppedSource):
    """One vehicle in one race.

    Args:
        race: The rules and progress of the race. It also holds the result.
        vehicle: The limits that the Hello declares and the stabiliser uses.
        quad: The vehicle's dynamics.
        environments: One environment for each of `race.layouts`.
        fps: The camera's frame rate.
        camera: The camera that the Hello declares. None declares the one that renders.
    """

    airframe: Airframe | None = None  # if the vehicle is one that a vehicle file describes
    has_fixed_step = False  # whether `quad` can only step by the IMU's period

    def __init__(
        self,
        race: RaceState,
        vehicle: Vehicle,
        quad: Physics,
        environments: Sequence[Environment],
        fps: float,
        camera: Camera | None = None,
    ) -> None:
        if race.rules.depth and not isinstance(environments[0], DepthEnvironment):
            raise InputError("this simulator renders no depth; use --sim builtin or mujoco")
        self.race = race
        self.rules = race.rules
        self.vehicle = vehicle
        self.quad = quad
        self.camera = camera or environments[0].camera
        self.fps = fps
        self.time_s = 0.0
        self._environments = environments
        self._stabiliser = Stabiliser(vehicle)
        state = quad.get_true_state()
        perturbation = race.perturbation
        self._odometry = DriftingOdometry(state, self.rules.light, self.rules.seed, perturbation)
        self._imu = Imu(self.rules.seed, perturbation)
        self._declared_delay_s = perturbation.conditions.declared_delay_s
        has_delay = perturbation.conditions.camera_delay_s > 0
        self._camera_timing = CameraTiming(state, perturbation) if has_delay else None
        self._frame_count = 0
        self._last_reading: tuple[Odometry, Odometry] | None = None  # measured, true
        self._thrust = 0.0
        self._imu_integrals = np.zeros(6)
        self._tick_count = 0
        self._remainder_s = 0.0  # requested time that was shorter than a fixed step
        self._control: Control | None = None  # None selects the stabiliser's failsafe
        # Compile now, so that the first frame is as fast as the others.
        environments[0].draw(state)
        DriftingOdometry(state, 1.0, 0).read(state, 0.0)
        if has_delay:
            timing = CameraTiming(state, perturbation)
            timing.add_state(state)
            timing.capture(0, 0.0)

    @property
    def done(self) -> bool:
        return self.race.is_over

    def hello(self) -> Hello:
        return Hello(
            name=self.race.track.name[:100],
            camera=self.camera,
            vehicle=self.vehicle,
            course=self.race.course,
            fps=self.fps,
            odometry=self.rules.odometry,
            imu=True,
            controls=CONTROL_KINDS,
        )

    def capture(self) -> Frame | None:
        """Return the next frame. Under realistic conditions it may be dropped, which gives None."""
        camera_state = state = self.quad.get_true_state()
        self._frame_count += 1
        if self._camera_timing:
            if not (states := self._camera_timing.capture(self._frame_count - 1, self.time_s)):
                return None
            camera_state, state = states
        captured_s = self.time_s - self._declared_delay_s
        odometry = self._odometry.read(state, captured_s) if self.rules.odometry else None
        self._last_reading = (odometry, state) if odometry else None
        environment = self._environments[self.race.layout_index]
        return Frame(
            environment.draw(camera_state),
            captured_s,
            odometry,
            self._imu.read(),
            self.race.timing.next_gate,
            depth_m=cast(DepthEnvironment, environment).draw_depth() if self.rules.depth else None,
        )

    def apply(self, reply: Reply) -> None:
        # Only a flight that accepts no sticks gets rates as its failsafe. Such a vehicle has no
        # stabiliser to brake it, so those rates are flown as they are.
        use_stabiliser = reply.status == "failsafe" and reply.control.kind == "sticks"
        self._control = None if use_stabiliser else reply.control
        if reply.control.kind == "attitude" and self._last_reading:
            # The heading is in the odometry's world, but the stabiliser sees the true state.
            measured, true = (quaternion_to_euler(s.world_from_body)[2] for s in self._last_reading)
            thrust, roll, pitch, yaw = reply.control.values
            true_yaw = math.remainder(yaw + true - measured, math.tau)
            self._control = Control.attitude(thrust, roll, pitch, true_yaw)
        self.race.handle_reply(reply)

    def advance(self, dt_s: float) -> None:
        end_s = self.time_s + self._remainder_s + dt_s
        while not self.done and (tick_s := (self._tick_count + 1) / IMU_RATE_HZ) < end_s + 1e-9:
            self._step_to(tick_s)
            self._imu.add_sample(tick_s, self._imu_integrals * IMU_RATE_HZ, self._thrust)
            if self._camera_timing:
                self._camera_timing.add_state(self.quad.get_true_state())
            self._imu_integrals[:] = 0
            self._tick_count += 1
        if not (self.has_fixed_step or self.done) and self.time_s < end_s - 1e-9:
            self._step_to(end_s)
        self._remainder_s = end_s - self.time_s

    def _step_to(self, end_s: float) -> None:
        dt_s = end_s - self.time_s
        state = self.quad.get_true_state()
        if self._control is None and self.rules.odometry:
            rates = self._stabiliser.compute_braking_rates(state, dt_s)
        else:
            rates = self._stabiliser.compute_rates(self._control or _CENTRED_STICKS, state, dt_s)
        floor_m = -math.inf if self.race.is_airborne else self.race.track.start.position_m[2]
        self.quad.fly(rates, dt_s, self._imu_integrals, floor_m)
        self._thrust = rates.values[0]
        self.time_s = end_s
        self.race.update(self.quad.position_m, end_s)
