"""Steps per second of `Race-v0`, beside crazyflow on the same cores.

python benchmarks/environments.py [--crazyflow PYTHON]

PYTHON is an interpreter that has crazyflow, whose dependencies conflict with holeshot's. Both
simulate 1,024 quads with rotor dynamics under an attitude controller. crazyflow runs its default
500 Hz without a track; `Race-v0` runs about 1 kHz with race rules, sensors and observations.
"""

import argparse
import os
import statistics
import subprocess
import time

import numpy as np

QUAD_COUNT = 1024


def measure_rate(step, duration_s=1.0, repeat_count=3):
    """Return the median number of calls per second."""
    step()
    rates = []
    for _ in range(repeat_count):
        start_s = time.perf_counter()
        call_count = 0
        while (elapsed_s := time.perf_counter() - start_s) < duration_s:
            step()
            call_count += 1
        rates.append(call_count / elapsed_s)
    return statistics.median(rates)


def measure_race_env(count, **config):
    import gymnasium

    envs = gymnasium.make_vec("holeshot.simulators.envs:Race-v0", count, **config)
    envs.reset(seed=0)
    rng = np.random.default_rng(0)
    actions = rng.uniform(-0.5, 0.5, (64, count, 4))
    rate = count * measure_rate(lambda: envs.step(actions[rng.integers(64)]))
    print(f"Race-v0, {count} quads, {config}: {rate:,.0f} steps/s, {rate / 60:,.0f} simulated s/s")
    envs.close()


def measure_crazyflow():
    from crazyflow import Sim

    sim = Sim(n_worlds=QUAD_COUNT, dynamics="first_principles", control="attitude", device="cpu")
    command = np.zeros((QUAD_COUNT, 1, 4), np.float32)
    command[..., 3] = 9.81 * np.asarray(sim.data.params.mass).flat[0]
    step_count = sim.freq // 50

    def step():
        sim.attitude_control(command)
        sim.step(step_count)
        sim.data.states.pos.block_until_ready()

    step()
    rate = QUAD_COUNT * measure_rate(step) * step_count / sim.freq
    print(f"crazyflow, {QUAD_COUNT} quads: {rate:,.0f} simulated s/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crazyflow", metavar="PYTHON")
    parser.add_argument("--peer-only", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer_only:
        measure_crazyflow()
        return
    print(f"{len(os.sched_getaffinity(0))} cores")
    measure_race_env(QUAD_COUNT)
    measure_race_env(QUAD_COUNT, conditions="realistic")
    measure_race_env(64, observation="pixels")
    if arguments.crazyflow:
        subprocess.run([arguments.crazyflow, __file__, "--peer-only"], check=True)


if __name__ == "__main__":
    main()
