"""Built-in policies share the bridge's process, so no value on the wire may crash or hang them."""

import math
from dataclasses import replace

import numpy as np
import pytest

from holeshot.bridge.execution.policy_instance import PolicyInstance
from holeshot.evaluation.latency_benchmark import render_start_frame
from holeshot.policies.registry import Registry
from holeshot.protocol import Control, Course, Gate, HoleshotError, ImuSample, Odometry, Pose

EXTREME_VALUES = [math.nan, math.inf, -1e300, 1e18, -1e9, 1e4, 0.0, 1e-300]


def generate_invalid_frames(frame, rng):
    def draw_values(count):
        return tuple(
            float(rng.choice([*EXTREME_VALUES, *rng.normal(0, 3, 12)])) for _ in range(count)
        )

    for index in range(60):
        changes = [
            {},
            {"odometry": Odometry(draw_values(3), draw_values(3), draw_values(4), draw_values(3))},
            {"odometry": None, "imu": ()},
            {"imu": (ImuSample(draw_values(1)[0], draw_values(3), draw_values(3)),) * 3},
            {"captured_s": float(rng.choice(EXTREME_VALUES[2:]))},
            {"next_gate": int(rng.choice([0, 5, 12, 13, 2**31]))},
            {"image": np.zeros((*rng.choice([1, 3, 4], 2), 3), np.uint8)},
        ]
        yield replace(frame, **{"captured_s": index / 60, **changes[rng.integers(len(changes))]})


def create_extreme_course(course, rng):
    scale = rng.choice([0, 1e-9, 1, 1e3, 1e6, 1e200])
    positions_m = (rng.normal(size=(rng.choice([1, 2, 256]), 3)) * scale).tolist()
    gates = tuple(
        Gate(tuple(position_m), position_m[0], rng.choice([0.05, 50])) for position_m in positions_m
    )
    return Course(
        gates, rng.choice([1, 1000]), Pose(tuple(positions_m[0])), speed_mps=course.speed_mps
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["corners", "pencilnet", "sticks"])
def test_extreme_input_gives_control_or_policy_error(name):
    hello, frame = render_start_frame(320, 240, 60)
    control_count = 0
    for seed in range(16):
        rng = np.random.default_rng(seed)
        try:
            course = create_extreme_course(hello.course, rng) if seed % 2 else hello.course
            instance = PolicyInstance(
                Registry().get_spec(name), replace(hello, course=course, odometry=seed % 3 > 0)
            )
            instance.start()
        except HoleshotError:
            continue
        for invalid_frame in generate_invalid_frames(frame, rng):
            try:
                control_count += isinstance(instance.act(invalid_frame).control, Control)
                instance.get_insight()
            except HoleshotError:
                instance.start()
    assert control_count > 300
