import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from holeshot.protocol import Control, Hello, Odometry, Vehicle
from holeshot.protocol.deadline import Fallback, get_failsafe_control

RATES_ONLY = Hello(controls=("rates",), vehicle=Vehicle(max_thrust_mps2=19.62))


def make_odometry(quaternion):
    return Odometry((0, 0, 0), (0, 0, 0), tuple(quaternion))


def test_fallback_is_failsafe_after_three_periods_at_60_fps():
    fallback = Fallback(Hello())
    for first in range(100):
        fallback.store_control(Control.sticks(yaw=0.9), first / 60)
        results = [fallback.get_fallback_control((first + index) / 60) for index in (1, 2, 3)]
        assert [status for _, status in results] == ["late", "late", "failsafe"]
        assert [control.values[3] for control, _ in results] == pytest.approx([0.6, 0.3, 0])


@pytest.mark.parametrize("odometry", [None, make_odometry([math.nan] * 4), make_odometry([0] * 4)])
def test_rates_failsafe_without_attitude_is_hover_thrust(odometry):
    assert get_failsafe_control(RATES_ONLY, odometry) == Control.rates(0.5)


@pytest.mark.parametrize("angles_deg", [(0, 0, 40), (90, -60, 0), (200, 30, 150), (0, 0, 180)])
def test_rates_failsafe_levels_vehicle_within_a_second(angles_deg):
    rotation = Rotation.from_euler("ZYX", angles_deg, degrees=True)
    delayed_rates = [np.zeros(3)] * 4
    for _ in range(60):
        control = get_failsafe_control(RATES_ONLY, make_odometry(rotation.as_quat()))
        delayed_rates.append(np.array(control.values[1:]))
        rotation *= Rotation.from_rotvec(delayed_rates.pop(0) / 60)
    assert rotation.apply([0, 0, 1])[2] > math.cos(math.radians(1))
