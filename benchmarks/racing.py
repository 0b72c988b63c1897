"""The cost of racing: each gate policy on one core, then whole races through a bridge."""

import time
from dataclasses import replace

import cv2
import numpy as np
from resources import get_memory_mb

from holeshot.bridge.launcher import launch_bridge
from holeshot.evaluation.races import run_race
from holeshot.policies.gates.racer import Corners, PencilNet
from holeshot.protocol import Reply
from holeshot.simulators.builtin.simulator import Simulator
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import load_track


def create_one_lap_simulator(track):
    return Simulator(load_track(track), Rules(laps=1, seed=7, prior_error_m=0.5))


def measure_in_process(policy_class, track):
    simulator = create_one_lap_simulator(track)
    policy = policy_class()
    policy.start(replace(simulator.hello(), lockstep=True))
    detect_gates = policy._detect_gates
    act_times_s = []
    detect_times_s = []

    def timed_detect_gates(*arguments):
        start_s = time.perf_counter()
        detections = detect_gates(*arguments)
        detect_times_s.append(time.perf_counter() - start_s)
        return detections

    policy._detect_gates = timed_detect_gates
    while not simulator.done:
        frame = simulator.capture()
        start_s = time.perf_counter()
        control = policy.act(frame)
        act_times_s.append(time.perf_counter() - start_s)
        simulator.apply(Reply(frame.id, control, "ok"))
        simulator.advance(1 / simulator.fps)
    act_ms = 1000 * np.array(act_times_s[1:])
    control_ms = act_ms - 1000 * np.array(detect_times_s[1:])
    print(
        f"| {policy_class.builtin_model} | {track} | {np.median(act_ms):.2f} | {act_ms.max():.2f} "
        f"| {np.median(control_ms):.2f} | {control_ms.max():.2f} |"
    )


def measure_through_bridge():
    with launch_bridge("--policy=corners") as bridge:
        simulator = create_one_lap_simulator("split-s")
        connected = []
        run_race(
            simulator,
            bridge.url,
            "corners",
            lockstep=True,
            on_connect=lambda _: connected.append(time.perf_counter()),
        )
        speed_up = simulator.time_s / (time.perf_counter() - connected[0])
        result = run_race(create_one_lap_simulator("circle"), bridge.url, "corners")
        memory_mb = get_memory_mb(bridge)
    print(f"lockstep, split-s: {speed_up:.1f} times real time")
    print(
        f"real time, circle: {result.late_frames} of {result.frames} frames late, latency "
        f"{result.latency_ms['p50']:.2f} ms (p99 {result.latency_ms['p99']:.2f})"
    )
    print(f"bridge with one flight: {memory_mb:.0f} MB")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    print("| policy | track | frame to control, ms | worst | without the detector | worst |")
    print("|---|---|---|---|---|---|")
    measure_in_process(Corners, "s-shape")
    measure_in_process(Corners, "generated-7")
    measure_in_process(PencilNet, "s-shape")
    measure_through_bridge()
