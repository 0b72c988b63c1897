"""The quad against rotorpy, its rate loop, and the stabiliser on it."""

import math
from dataclasses import replace

import numpy as np
import pytest
from rotorpy.vehicles.multirotor import Multirotor
from scipy.spatial.transform import Rotation

from holeshot.protocol import Control, Pose, Reply
from holeshot.protocol.deadline import get_failsafe_control
from holeshot.simulators.builtin.airframes import MICRO, RACER
from holeshot.simulators.builtin.quad import (
    ATTITUDE,
    POSITION,
    RATES,
    ROTOR_SPEEDS,
    ROTORS,
    VELOCITY,
    Quad,
)
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.stabiliser import Stabiliser
from holeshot.simulators.tracks import load_track

TOP_SPEED_RADPS = 2000.0
STEP_S = 1 / 240


def create_rotorpy_vehicle(airframe):
    rotor_n = airframe.thrust_to_weight * airframe.mass_kg * 9.81 / 4
    hover_radps = TOP_SPEED_RADPS / math.sqrt(airframe.thrust_to_weight)
    rotor_drag = airframe.rotor_drag_per_s * airframe.mass_kg / (4 * hover_radps)
    lever = airframe.arm_m / math.sqrt(2)
    return Multirotor(
        {
            "mass": airframe.mass_kg,
            **dict(zip(["Ixx", "Iyy", "Izz"], airframe.inertia_kgm2, strict=True)),
            **dict.fromkeys(["Ixy", "Ixz", "Iyz"], 0.0),
            **dict.fromkeys(["c_Dx", "c_Dy", "c_Dz"], airframe.body_drag_per_m * airframe.mass_kg),
            "num_rotors": 4,
            "rotor_pos": {i: lever * np.array([x, y, 0]) for i, (x, y, _) in enumerate(ROTORS)},
            "rotor_directions": ROTORS[:, 2],
            "rotor_speed_min": 0.0,
            "rotor_speed_max": TOP_SPEED_RADPS,
            "k_eta": rotor_n / TOP_SPEED_RADPS**2,
            "k_m": airframe.torque_per_thrust_m * rotor_n / TOP_SPEED_RADPS**2,
            "k_d": rotor_drag,
            "k_z": rotor_drag,
            "tau_m": airframe.motor_lag_s,
        },
        integrator_kwargs={"rtol": 1e-8, "atol": 1e-8},
    )


def test_quad_matches_rotorpy_in_fast_tumble():
    quad = Quad(RACER, Pose((0, 0, 10), 0.4))
    reference = create_rotorpy_vehicle(RACER)
    quad.state[VELOCITY] = 12, -3, 1
    parts = {"x": POSITION, "v": VELOCITY, "q": ATTITUDE, "w": RATES}
    state = {name: quad.state[part].copy() for name, part in parts.items()}
    state |= {"wind": np.zeros(3), "rotor_speeds": quad.state[ROTOR_SPEEDS] * TOP_SPEED_RADPS}
    rng = np.random.default_rng(0)
    for _ in range(20):
        rotor_speeds = rng.uniform(0.4, 0.9) + rng.uniform(-0.05, 0.05, 4)
        state = reference.step(state, {"cmd_motor_speeds": rotor_speeds * TOP_SPEED_RADPS}, 0.05)
        for _ in range(50):
            quad.step_rotors(rotor_speeds, 0.001)
    assert np.abs(state["w"]).max() > 1
    for name, part in parts.items():
        assert quad.state[part] == pytest.approx(state[name], abs=0.01), name


def test_rate_loop_has_declared_lag_and_limits():
    quad = Quad(RACER, Pose((0, 0, 10)))
    imu_integrals = np.zeros(6)
    quad.fly(Control.rates(0.4, 3.0), 0.5, imu_integrals)
    assert imu_integrals[0] == pytest.approx(3.0 * (0.5 - RACER.vehicle.response_s), abs=0.01)
    quad.fly(Control.rates(0.4, 60.0), 0.5, imu_integrals)
    assert quad.state[RATES][0] == pytest.approx(15, abs=0.1)


def fly_stabilised(quad, airframe, seconds, sticks=None):
    stabiliser = Stabiliser(airframe.vehicle)
    heights = []
    for _ in range(round(seconds / STEP_S)):
        state = quad.get_true_state()
        rates = (
            stabiliser.compute_rates(sticks, state, STEP_S)
            if sticks
            else stabiliser.compute_braking_rates(state, STEP_S)
        )
        quad.fly(rates, STEP_S, np.zeros(6))
        heights.append(quad.position_m[2])
    return np.array(heights)


@pytest.mark.parametrize(
    ("sticks", "part", "sign"),
    [("throttle", 5, 1), ("roll", 4, -1), ("pitch", 3, 1), ("yaw", 12, -1)],
)
def test_positive_sticks_are_climb_right_forward_and_clockwise(sticks, part, sign):
    quad = Quad(RACER, Pose((0, 0, 10)))
    heights = fly_stabilised(quad, RACER, 1.0, Control.sticks(**{sticks: 0.5}))
    assert sign * quad.state[part] > 1.4
    assert sticks == "throttle" or np.abs(heights - 10).max() < 0.05


@pytest.mark.parametrize(("airframe", "speed_mps"), [(RACER, 20), (MICRO, 5)])
def test_failsafe_brakes_to_hover(airframe, speed_mps):
    quad = Quad(airframe, Pose((0, 0, 10)))
    quad.state[VELOCITY] = speed_mps, 0, -1
    quad.state[ATTITUDE] = Rotation.from_rotvec([0.6, 1.0, 0.5]).as_quat()
    heights = fly_stabilised(quad, airframe, 2.5)
    assert np.linalg.norm(quad.state[VELOCITY]) < 0.15
    assert np.abs(heights - 10).max() < 0.6
    assert quad.position_m[0] < 0.7 * speed_mps


def test_failsafe_levels_without_velocity():
    quad = Quad(RACER, Pose((0, 0, 10)))
    stabiliser = Stabiliser(RACER.vehicle)
    quad.state[ATTITUDE] = Rotation.from_rotvec([0.5, 0.5, 0]).as_quat()
    for _ in range(200):
        attitude_only = replace(
            quad.get_true_state(), position_m=(math.nan,) * 3, velocity_mps=(math.nan,) * 3
        )
        quad.fly(stabiliser.compute_braking_rates(attitude_only, STEP_S), STEP_S, np.zeros(6))
    assert Rotation.from_quat(quad.state[ATTITUDE]).apply([0, 0, 1])[2] > 0.999


@pytest.mark.parametrize(("controls", "brakes"), [(("sticks", "rates"), True), (("rates",), False)])
def test_simulator_flies_failsafe_of_either_kind(controls, brakes):
    simulator = Simulator(load_track("circle"))
    hello = replace(simulator.hello(), controls=controls)
    simulator.quad.state[POSITION] = 0, 0, 10
    simulator.quad.state[VELOCITY] = 3, 0, 0
    simulator.quad.state[ATTITUDE] = Rotation.from_rotvec([0.6, 0, 0]).as_quat()
    for _ in range(90):
        control = get_failsafe_control(hello, simulator.quad.get_true_state())
        simulator.apply(Reply(0, control, "failsafe"))
        simulator.advance(1 / 60)
    assert Rotation.from_quat(simulator.quad.state[ATTITUDE]).apply([0, 0, 1])[2] > 0.99
    assert simulator.quad.position_m[2] == pytest.approx(10, abs=0.3)
    assert (simulator.quad.state[VELOCITY][0] < 0.2) == brakes
