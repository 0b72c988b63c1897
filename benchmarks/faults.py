"""Controls on time through each fault of a policy, and races through swaps. All in real time."""

import argparse
import itertools
import logging
import multiprocessing
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from resources import get_memory_mb

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client
from holeshot.protocol import HoleshotError

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.bridge import PLUGIN_BRIDGE_ARGUMENTS
from tests.support.plugins import FAULTS

BUDGET_S = 0.012
PERIOD_S = 1 / 60


def step_paced(url, policy, get_pixel_value, frames):
    """Return each frame's reply, and how long `step` blocked for it."""
    logging.disable()
    image = np.zeros((360, 640, 3), np.uint8)
    results = []
    with Client(url, policy, budget_s=BUDGET_S) as client:
        tick_s = time.perf_counter()
        for index in range(frames):
            tick_s += PERIOD_S
            time.sleep(max(tick_s - time.perf_counter(), 0))
            image[0, 0, 0] = get_pixel_value(index)
            start_s = time.perf_counter()
            results.append((client.step(image), time.perf_counter() - start_s))
    return results


def count_neighbour_ok(url, frames):
    return sum(reply.status == "ok" for reply, _ in step_paced(url, "hover", lambda _: 0, frames))


def measure_faults(frames):
    print(
        "| fault, once a second | controls on time | `ok` | neighbour's `ok` |\n|---|---|---|---|"
    )
    with (
        launch_bridge(*PLUGIN_BRIDGE_ARGUMENTS) as bridge,
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        for fault_code, name in enumerate(FAULTS, 1):
            neighbour_result = pool.apply_async(count_neighbour_ok, (bridge.url, frames))
            results = step_paced(
                bridge.url, "faulty", lambda index, n=fault_code: n * (index % 60 == 30), frames
            )
            on_time = sum(waited_s <= BUDGET_S for _, waited_s in results)
            ok = sum(reply.status == "ok" for reply, _ in results)
            print(
                f"| {name} | {on_time} of {frames} | {ok} | {neighbour_result.get()} |", flush=True
            )


def measure_slow_policy(frames):
    plugin_option = f"--policy=slow={Path(__file__).with_name('idle.py')}:Slow"
    with tempfile.TemporaryFile("w+") as log:
        with launch_bridge(plugin_option, log=log.fileno()) as bridge:
            results = step_paced(bridge.url, "slow", lambda _: 0, frames)
        log.seek(0)
        ages_ms = [float(line.split()[1]) for line in log if line.startswith("age ")]
    print(
        f"a 100 ms policy saw {len(ages_ms)} frames, aged {np.median(ages_ms):.1f} ms (median) "
        f"and {max(ages_ms):.1f} at most; {sum(waited_s <= BUDGET_S for _, waited_s in results)} "
        f"of {frames} controls on time"
    )


def measure_swaps(count):
    from holeshot.evaluation.races import create_simulator, run_race
    from holeshot.simulators.race import Rules
    from holeshot.simulators.tracks import load_track_for_seed

    swap_count = 0
    results = []
    memory_mb = []
    names = itertools.cycle(["pencilnet", "corners"])

    def swap_repeatedly(client, race):
        nonlocal swap_count
        time.sleep(0.3)
        while not race.is_over:
            try:
                client.swap(next(names))
            except HoleshotError:
                assert race.is_over
            else:
                swap_count += 1
                time.sleep(0.25)

    with launch_bridge("--policy=corners", "--policy=pencilnet") as bridge:
        while swap_count < count:
            simulator = create_simulator(
                "builtin", load_track_for_seed("circle", 0), Rules(seed=len(results))
            )

            def start_swapping(client, race=simulator.race):
                threading.Thread(target=swap_repeatedly, args=(client, race), daemon=True).start()

            results.append(run_race(simulator, bridge.url, "corners", on_connect=start_swapping))
            memory_mb.append(round(get_memory_mb(bridge)))
    finished_count = sum(result.finished for result in results)
    late_count = sum(result.late_frames for result in results)
    frame_count = sum(result.frames for result in results)
    print(
        f"{swap_count} swaps in {len(results)} races, {finished_count} finished; {late_count} of "
        f"{frame_count} frames without `ok`; bridge after each race: {memory_mb} MB",
        *filter(None, (result.reason for result in results)),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["faults", "slow", "swaps"])
    parser.add_argument("--frames", type=int, default=360)
    parser.add_argument("--swaps", type=int, default=200)
    arguments = parser.parse_args()
    if arguments.part == "swaps":
        measure_swaps(arguments.swaps)
    else:
        (measure_faults if arguments.part == "faults" else measure_slow_policy)(arguments.frames)
