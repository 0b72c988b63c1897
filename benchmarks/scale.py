"""Each policy's frame to control, start-up, and an idle bridge."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time

from resources import get_memory_mb

from holeshot.bridge.launcher import launch_bridge


def measure_policies(seconds):
    from holeshot.evaluation.latency_benchmark import measure_latency

    print("| policy | frame | round trip, ms | policy stage, ms |\n|---|---|---|---|")
    with launch_bridge() as bridge:
        for policy in ("sticks", "pencilnet", "corners"):
            for width, height in ((320, 240), (853, 481), (1920, 1080)):
                result = measure_latency(bridge.url, policy, width, height, 60, seconds)
                percentiles = f"{result.latency_ms['p50']:.2f} | {result.stages_ms['policy']:.2f}"
                print(f"| `{policy}` | {result.size} | {percentiles} |", flush=True)


def measure_start_up():
    def time_call(work):
        times_s = []
        for _ in range(3):
            start_s = time.perf_counter()
            with work():
                times_s.append(time.perf_counter() - start_s)
        return f"{statistics.median(times_s):.2f} s"

    def make_python_command(*arguments):
        return lambda: contextlib.nullcontext(subprocess.check_output([sys.executable, *arguments]))

    print(
        "import holeshot.clients", time_call(make_python_command("-c", "import holeshot.clients"))
    )
    print("holeshot --help", time_call(make_python_command("-m", "holeshot.cli.main", "--help")))
    print("serve ready", time_call(launch_bridge))
    with launch_bridge() as bridge:
        processes = bridge.list_processes()
        time.sleep(0.5)
        for process in processes:
            process.cpu_percent()
        time.sleep(4)
        cpu_percent = sum(process.cpu_percent() for process in processes)
        memory_mb = get_memory_mb(bridge)
        print(f"idle: {cpu_percent:.2f}% CPU, {memory_mb:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["policies", "start-up"])
    parser.add_argument("--seconds", type=float)
    arguments = parser.parse_args()
    if arguments.part == "policies":
        measure_policies(arguments.seconds or 2)
    else:
        measure_start_up()
