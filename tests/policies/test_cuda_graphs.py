"""The GPU's bound buffers, run on the CPU provider."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from holeshot.policies.inference.cuda_graphs import MAX_GRAPHS, GpuSession
from holeshot.policies.inference.onnx_model import MODELS_DIRECTORY, open_session
from holeshot.protocol import PolicyError


@pytest.mark.parametrize("capturable", [True, False])
def test_concurrent_flights_get_their_own_results(capturable):
    def load(enable_cuda_graph=None):
        if enable_cuda_graph and not capturable:
            raise PolicyError("some of it runs on the CPU")
        return open_session(MODELS_DIRECTORY / "sticks.onnx", "cpu")

    rng, gpu_session, reference_session = np.random.default_rng(0), GpuSession(load, "cpu"), load()
    feeds = [
        {
            "view": rng.integers(0, 255, (1, 40, 96, 3), np.uint8),
            "velocity": rng.normal(0, 9, (1, 2)).astype(np.float32),
        }
        for _ in range(24)
    ]
    with ThreadPoolExecutor(4) as flights:
        results = list(flights.map(lambda feed: gpu_session.run(["sticks", "lane"], feed), feeds))
    for feed, result in zip(feeds, results, strict=True):
        for actual, expected in zip(result, reference_session.run(None, feed), strict=True):
            np.testing.assert_array_equal(actual, expected)
    assert len(gpu_session.graphs) == capturable


def test_each_input_shape_has_own_buffers_up_to_limit():
    def load(**_):
        return open_session(MODELS_DIRECTORY / "corners.onnx", "cpu")

    rng, gpu_session, reference_session = np.random.default_rng(0), GpuSession(load, "cpu"), load()
    names = [item.name for item in reference_session.get_outputs()]
    for count in [*range(MAX_GRAPHS + 2)] * 2:
        feed = {
            "images": rng.normal(size=(1, 8, 8, 48)).astype(np.float32),
            "patches": rng.normal(size=(count, 21, 21, 16)).astype(np.float32),
        }
        for actual, expected in zip(
            gpu_session.run(names, feed), reference_session.run(None, feed), strict=True
        ):
            np.testing.assert_array_equal(actual, expected)
    assert len(gpu_session.graphs) == MAX_GRAPHS
