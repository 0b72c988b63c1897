import re
from dataclasses import replace

import numpy as np
import pytest

from holeshot.protocol import Control, InputError, Pose, Vehicle
from holeshot.simulators.builtin.airframes import RACER
from holeshot.simulators.builtin.quad import Quad
from holeshot.simulators.vehicle_file import format_airframe, load_airframe, load_vehicle

PHYSICAL = """mass_kg = 0.966
thrust_to_weight = 6.07
arm_m = 0.12
inertia_kgm2 = [0.0025, 0.0025, 0.0045]
motor_lag_s = 0.03
rotor_drag_per_s = 0.27
body_drag_per_m = 0.008
"""


@pytest.fixture
def write_file(tmp_path):
    def write_file(text):
        (tmp_path / "quad.toml").write_text(text)
        return tmp_path / "quad.toml"

    return write_file


def test_physical_keys_define_declared_vehicle(write_file):
    path = write_file(PHYSICAL + "max_rates_radps = [12, 12, 6]")
    vehicle = load_airframe(path, RACER).vehicle
    assert vehicle == load_vehicle(path, Vehicle())
    assert vehicle == Vehicle(
        6.07 * 9.81, (12, 12, 6), drag_per_s=0.27, response_s=1.2 * 0.03, body_drag_per_m=0.008
    )


@pytest.mark.parametrize("extra", ["", "motor_lag_s = 0.02", "mass_kg = 12\narm_m = 0.6"])
def test_quad_flies_as_hello_keys_declare(write_file, extra):
    text = f"max_thrust_mps2 = 50\nresponse_s = 0.06\ndrag_per_s = 0\nbody_drag_per_m = 0\n{extra}"
    quad = Quad(load_airframe(write_file(text), RACER), Pose((0, 0, 50)))
    imu_integrals = np.zeros(6)
    quad.fly(Control.rates(0.4, 1.0), 1.0, imu_integrals)
    assert imu_integrals[0] == pytest.approx(1 - 0.06, abs=0.005)
    imu_integrals[:] = 0
    quad.fly(Control.rates(0.4, 1.0), 1.0, imu_integrals)
    assert imu_integrals[5] == pytest.approx(0.4 * 50, rel=0.001)


def test_format_airframe_round_trips(write_file):
    airframe = replace(RACER, mass_kg=1.5, response_s=0.05)
    assert load_airframe(write_file(format_airframe(airframe)), RACER) == airframe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("thrust_to_weight = 0.9", "quad.toml: thrust_to_weight = 0.9 cannot hover"),
        ("max_thrust_mps2 = 8", "max_thrust_mps2 = 8 cannot hover"),
        ("thrust_to_weight = nan", "thrust_to_weight = nan"),
        ("mass_kg = 850", "mass_kg must be from"),
        ("mass = 0.85", "did you mean mass_kg?"),
        ("inertia_kgm2 = [2.5, 2.5, 4.5]", "inertia_kgm2 = [2.5, 2.5, 4.5] does not fit"),
        (PHYSICAL + "max_thrust_mps2 = 30", "means max_thrust_mps2 = 59.5467, not 30"),
        (PHYSICAL + "response_s = 0.01", "response_s = 0.01 must be 0.5 to 10 times"),
        ("stick_tilt_rad = 35", "stick_tilt_rad must be from"),
    ],
)
def test_invalid_vehicle_error_names_key(write_file, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_airframe(write_file(text), RACER)
