"""Opens, swaps, crashes and closes flights on each transport. Prints the bridge's resources."""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
from resources import get_memory_mb

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client

PLUGINS_PATH = Path(__file__).parents[1] / "tests/support/plugins.py"


def run_flight(bridge, flight_index):
    url = [bridge.url, bridge.ws_url, bridge.url.replace("tcp", "shm")][flight_index % 3]
    image = np.zeros((180 + flight_index % 200, 320 + flight_index % 331, 3), np.uint8)
    with Client(url, encoding="jpeg" if flight_index % 5 == 0 else "raw") as client:
        for index in range(60):
            if index == 20 and flight_index % 7 == 0:
                client.swap("faulty")
            image[0, 0, 0] = 6 if index == 50 and flight_index % 14 == 0 else 0  # ends its process
            client.step(image)
            time.sleep(1 / 60)
        if flight_index % 2:
            client.send(image)  # close with a frame pending


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    duration_s = parser.parse_args().minutes * 60
    with launch_bridge("--policy=hover", f"--policy=faulty={PLUGINS_PATH}:Faulty") as bridge:
        flight_indices = itertools.count()
        start_s = time.monotonic()
        print("| minute | flights | MB | open files | threads | processes |\n" + "|---" * 6 + "|")
        for part in range(1, 7):
            while time.monotonic() < start_s + duration_s * part / 6:
                run_flight(bridge, flight_index := next(flight_indices))
            time.sleep(1)
            processes = bridge.list_processes()
            descriptor_count = sum(process.num_fds() for process in processes)
            thread_count = sum(process.num_threads() for process in processes)
            print(
                f"| {duration_s * part / 360:.0f} | {flight_index + 1} "
                f"| {get_memory_mb(bridge):.0f} "
                f"| {descriptor_count} | {thread_count} | {len(processes)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
