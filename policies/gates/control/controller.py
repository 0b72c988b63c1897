"""Turns a setpoint into a rates or attitude control, with a vehicle model learnt in flight."""

from typing import NamedTuple

from holeshot.policies.gates import vectors
from holeshot.policies.gates.control.geometric import compute_rates
from holeshot.policies.gates.control.system_identification import (
    UNMODELLED,
    create_vehicle_model,
    predict_state,
)
from holeshot.policies.gates.planning.limits import Performance
from holeshot.policies.gates.snapshot import Stateful
from holeshot.policies.gates.vectors import Motion, State
from holeshot.protocol import Control, Hello, rotations
from holeshot.protocol.units import Vector


class Prediction(NamedTuple):
    """The drone at the time when the next command takes effect."""

    state: State
    acceleration_mps2: Vector
    lead_s: float  # from the estimate's time
    is_responding: bool  # False on the ground, under a pilot or in a failsafe


class Controller(Stateful):
    state_fields = ("lead_s", "_model")

    def __init__(self, hello: Hello) -> None:
        self.lead_s = 0.0  # of the latest prediction
        self._model = create_vehicle_model(hello)
        self._max_thrust_mps2 = hello.vehicle.max_thrust_mps2
        self._takes_rates = "rates" in hello.controls

    def set_initial_thrust(self, thrust_mps2: float) -> None:
        if 0 <= thrust_mps2 <= self._max_thrust_mps2:
            self._model["thrust_mps2"] = self._model["commanded_mps2"] = thrust_mps2

    def get_command(self) -> tuple[float, ...]:
        """Return the latest commanded thrust in m/s^2, and body rates."""
        return self._model["commanded_mps2"].item(), *self._model["commanded_radps"][0].tolist()

    def get_performance(self) -> Performance:
        thrust_scale, rotor_drag, body_drag = self._model["parameters"][0, :UNMODELLED].tolist()
        return Performance(thrust_scale * self._max_thrust_mps2, rotor_drag, body_drag)

    def predict(self, state: State, correction_mps: Vector, dt_s: float) -> Prediction:
        """Update the model; `dt_s` is infinity if the previous command was not applied."""
        if not self._takes_rates:  # the vehicle's own attitude loop has chosen the rates
            self._model["commanded_radps"] = state[3]
        prediction = Prediction(*predict_state(self._model, state, correction_mps, dt_s))
        self.lead_s = prediction.lead_s
        return prediction

    def compute_control(
        self, predicted: State, setpoint: Motion, camera_direction: Vector, odometry_yaw_rad: float
    ) -> Control:
        """`odometry_yaw_rad` is the map's heading of the odometry's x axis."""
        thrust, rates, gain_per_s = compute_rates(
            self._model, predicted, setpoint, camera_direction
        )
        if self._takes_rates:
            return Control("rates", (thrust, *rates))
        # The target from which an attitude loop of the same gain would command `rates`.
        step = vectors.rotation_from_vector(vectors.scale_vector(1 / gain_per_s, rates))
        odometry_from_map = vectors.rotation_from_vector((0.0, 0.0, -odometry_yaw_rad))
        target = vectors.compose_rotations(predicted[2], step)
        target = vectors.compose_rotations(odometry_from_map, target)
        return Control.attitude(thrust, *rotations.quaternion_to_euler(target))
