import numpy as np
import pytest
from scipy.interpolate import BSpline

from holeshot.policies.gates.planning import spline


def test_samples_match_scipy():
    points = np.random.default_rng(0).normal(size=(9, 3))
    step_s = 0.1
    reference = BSpline((np.arange(14) - 4) * step_s, points, 4)
    for time_s in 0.0, 0.137, 0.49:
        expected = [reference(time_s, order) for order in range(4)]
        assert np.array(spline.sample_motion(points, step_s, time_s)) == pytest.approx(
            np.array(expected)
        )


def test_solve_banded_matches_dense_solver():
    random = np.random.default_rng(1)
    size = 40
    root = np.triu(np.tril(random.normal(size=(size, size)), spline.BAND - 1)) + 5 * np.eye(size)
    dense = root.T @ root
    vector = random.normal(size=size)
    banded = np.zeros((size, spline.BAND + 1))
    for k in range(spline.BAND):
        banded[: size - k, k] = np.diag(dense, k)
    expected = np.linalg.solve(dense, vector)
    spline.solve_banded(banded, vector)
    assert vector == pytest.approx(expected)
