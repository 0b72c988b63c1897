"""How the simulated world differs from the nominal one that the Hello declares."""

import math
from dataclasses import dataclass, replace

import numpy as np

from holeshot.protocol import Camera, InputError, Vehicle
from holeshot.protocol.rotations import euler_to_quaternion
from holeshot.protocol.units import GRAVITY_MPS2, Quaternion
from holeshot.simulators.tracks import Track


@dataclass(frozen=True, slots=True)
class Conditions:
    """The sizes of the imperfections. Each `max_` error is sampled uniformly, once a race."""

    camera_delay_s: float = 0.0  # from the middle of the readout to the frame's delivery
    declared_delay_s: float = 0.0  # what `Frame.captured_s` assumes
    camera_jitter_s: float = 0.0  # standard deviation of the delay
    readout_s: float = 0.0
    drop_probability: float = 0.0
    max_mount_error_rad: float = 0.0  # about each axis
    max_focal_error: float = 0.0
    max_gate_size_error: float = 0.0
    accel_vibration_mps2: float = 0.0  # standard deviation at full thrust
    gyro_vibration_radps: float = 0.0
    max_imu_scale_error: float = 0.0
    accel_range_mps2: float = math.inf
    max_thrust_error: float = 0.0
    thrust_sag_per_s: float = 0.0
    max_drag_error: float = 0.0
    command_delay_s: float = 0.0
    rate_overshoot: float | None = None  # None keeps the well-damped rate loop
    gust_mps: float = 0.0  # root mean square
    position_wander_m: float = 0.0  # limits of the odometry's error on each axis
    velocity_wander_mps: float = 0.0
    yaw_wander_rad: float = 0.0

    def require_hover(self, vehicle: Vehicle) -> None:
        """Raise InputError if `vehicle` could not hover with the largest thrust error."""
        thrust_to_weight = vehicle.max_thrust_mps2 / GRAVITY_MPS2
        if thrust_to_weight * (1 - self.max_thrust_error) <= 1:
            raise InputError(
                f"thrust_to_weight = {thrust_to_weight:.3g} cannot hover under these conditions, "
                f"which take up to {self.max_thrust_error:.0%} of the thrust"
            )


CONDITIONS = {
    "ideal": Conditions(),
    "realistic": Conditions(
        camera_delay_s=0.030,
        declared_delay_s=0.025,
        camera_jitter_s=0.003,
        readout_s=0.010,
        drop_probability=0.05,
        max_mount_error_rad=math.radians(1.5),
        max_focal_error=0.02,
        max_gate_size_error=0.03,
        accel_vibration_mps2=5.0,
        gyro_vibration_radps=0.1,
        max_imu_scale_error=0.01,
        accel_range_mps2=16 * GRAVITY_MPS2,
        max_thrust_error=0.15,
        thrust_sag_per_s=0.1 / 60,
        max_drag_error=0.3,
        command_delay_s=0.015,
        rate_overshoot=0.2,
        gust_mps=2.0,
        position_wander_m=0.5,
        velocity_wander_mps=0.3,
        yaw_wander_rad=math.radians(8),
    ),
}


def find_conditions(name: str) -> Conditions:
    if name not in CONDITIONS:
        raise InputError(f"conditions must be {' or '.join(CONDITIONS)}, not {name!r}")
    return CONDITIONS[name]


@dataclass(frozen=True, slots=True)
class Perturbation:
    """One race's sample of `conditions`. The policy is told none of it."""

    conditions: Conditions = CONDITIONS["ideal"]
    noise_seed: int = 0  # of gusts, odometry wander, jitter and dropped frames
    mount_error: Quaternion = (0.0, 0.0, 0.0, 1.0)  # in body axes
    focal_scale: float = 1.0
    gate_scale: float = 1.0
    thrust_scale: float = 1.0
    drag_scale: float = 1.0
    imu_scales: tuple[float, ...] = (1.0,) * 6

    @classmethod
    def sample(cls, conditions: Conditions, seed: int) -> Perturbation:
        rng = np.random.default_rng([seed, 8])
        mount_error_rad = conditions.max_mount_error_rad * rng.uniform(-1, 1, 3)
        return cls(
            conditions,
            noise_seed=int(rng.integers(1 << 62)),
            mount_error=euler_to_quaternion(*mount_error_rad.tolist()),
            focal_scale=1 + conditions.max_focal_error * rng.uniform(-1, 1),
            gate_scale=1 + conditions.max_gate_size_error * rng.uniform(-1, 1),
            thrust_scale=1 + conditions.max_thrust_error * rng.uniform(-1, 1),
            drag_scale=1 + conditions.max_drag_error * rng.uniform(-1, 1),
            imu_scales=tuple((1 + conditions.max_imu_scale_error * rng.uniform(-1, 1, 6)).tolist()),
        )

    def apply_to_camera(self, camera: Camera) -> Camera:
        """Return the camera that renders. `mount_error` is applied to its pose instead."""
        return replace(
            camera,
            fx=camera.fx * self.focal_scale,
            fy=camera.fy * self.focal_scale,
            readout_s=camera.readout_s or self.conditions.readout_s,
        )

    def apply_to_track(self, track: Track) -> Track:
        if self.gate_scale == 1:
            return track
        gates = [
            gate
            if gate.shape == "waypoint"
            else replace(
                gate,
                size_m=gate.size_m * self.gate_scale,
                height_m=gate.height_m and gate.height_m * self.gate_scale,
            )
            for gate in track.gates
        ]
        return replace(track, gates=tuple(gates))


NO_PERTURBATION = Perturbation()
