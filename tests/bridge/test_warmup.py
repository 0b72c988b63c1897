"""Compiling a kernel, or loading one from the cache, takes many frames."""

import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numba
import pytest

from holeshot.bridge.execution.policy_instance import PolicyInstance
from holeshot.policies.registry import Registry
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import load_track


def list_compiled_kernels():
    kernels = [
        each for each in gc.get_objects() if isinstance(each, numba.core.dispatcher.Dispatcher)
    ]
    return {f"{kernel.__name__}{types}" for kernel in kernels for types in kernel.signatures}


def find_kernels_compiled_in_flight(policy, track):
    simulator = Simulator(load_track(track), Rules())
    frames = []
    for index in range(6):
        frame = simulator.capture()
        image = frame.image.copy()
        image.flags.writeable = index % 2 == 0  # a decoded JPEG is, and a raw frame is not
        frames.append(replace(frame, image=image))
        simulator.advance(1 / 60)
    instance = PolicyInstance(Registry().get_spec(policy), simulator.hello())
    assert instance.warm_up() is None
    before = list_compiled_kernels()
    instance.start()
    for frame in frames:
        instance.act(frame)
    return list_compiled_kernels() - before


@pytest.mark.parametrize(
    ("policy", "track"), [("corners", "circle"), ("pencilnet", "circle"), ("sticks", "stadium-8")]
)
def test_warm_policy_compiles_nothing_in_flight(policy, track):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(find_kernels_compiled_in_flight, policy, track).result() == set()
