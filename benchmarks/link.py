"""`corners` between two network namespaces, with a 20 ms round trip and 5 ms of jitter. Needs root.

loss       1% and 5% random loss each way, beside tls://, ZeroMQ and openpi (about 3 minutes)
bursts     30 ms outages, once a second
bandwidth  the uplink falls from 50 to 5 Mbit/s
address    the client's address changes
races      `circle` at twice the paper's pace, with no loss and with 5% (about 15 s a race)
outages    a race through a 2 s partition, and one through a restart of the bridge
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from holeshot.simulators.tracks import load_track
from tests.support import network_namespaces as namespaces
from tests.support.waiting import wait_until

BENCHMARK_DIRECTORY = Path(__file__).parent
FPS = 60
PEER_PORTS = {"zeromq": 7470, "openpi": 7471}
WARM_UP_FRAMES = 30
UNFINISHED_FRAMES = 4  # at the end of a flight, whose replies are still on the way
EVENT_S = 3  # from the start of a flight to the change of bandwidth or address
OUTAGE_RULES = """table inet outage {
    set interfaces { type ifname; flags timeout; }
    chain input { type filter hook input priority 1; iifname @interfaces drop; }
}"""


class Testbed:
    def __init__(self, drone, server, state_directory, options):
        self.drone = drone
        self.server = server
        self.options = options
        self._state_directory = state_directory
        self.start_bridge()
        self._peer_addresses = {}

    def start_bridge(self):
        options = self._state_directory, "--policy=corners"
        self.bridge_process, self.tls_url = namespaces.serve(self.server, *options)
        self.udp_url = self.tls_url.replace("tls://", "udp://")

    def start_races(self, *options):
        command = *namespaces.HOLESHOT, "race", "--bridge", self.udp_url, "--seed=100", "--json"
        return self.drone.start(
            *command, *options, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )

    def wait_for_frames(self, frame_count):
        command = (
            *self.server.prefix,
            *namespaces.HOLESHOT,
            "status",
            "--json",
            "--bridge",
            self.tls_url,
        )

        def has_frames():
            flights = json.loads(namespaces.run_command(*command).stdout)["flights"]
            return any(flight["frames"] > frame_count for flight in flights)

        wait_until(has_frames)

    def set_loss(self, percent):
        self.drone.drop(percent)
        self.server.drop(percent)

    def start_flight(self, path):
        """Return the client's process once it is sending frames."""
        if path in PEER_PORTS:
            address = self._start_peer(path)
        else:
            address = self.udp_url if path.startswith("udp") else self.tls_url
        script = BENCHMARK_DIRECTORY / "link_client.py"
        command = sys.executable, script, path, address, self.options.seconds
        process = self.drone.start(*command, stdout=subprocess.PIPE)
        process.stdout.readline()
        return process

    def _start_peer(self, name):
        if name not in self._peer_addresses:
            host, port = namespaces.BRIDGE_ADDRESS, PEER_PORTS[name]
            command = sys.executable, BENCHMARK_DIRECTORY / "link_peers.py", name, host, port
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            self.server.start(*command, **pipes).stdout.readline()
            self._peer_addresses[name] = f"{host}:{port}"
        return self._peer_addresses[name]


def read_flight(process):
    """Return the flight's details, and its latencies, which are infinite for unanswered frames."""
    details = json.loads(process.stdout.readline())
    latencies_s = [np.inf if item is None else item for item in details["latencies_s"]]
    return details, np.array(latencies_s[:-UNFINISHED_FRAMES])


def get_longest_gap_ms(is_ok):
    ok_indices = np.flatnonzero([True, *is_ok, True])
    return np.diff(ok_indices).max() * 1000 / FPS


def print_flight(case, path, details, latencies_s, budget_s):
    latencies_s = latencies_s[WARM_UP_FRAMES:]
    is_ok = latencies_s <= budget_s
    print(
        f"| {case} | {path} | {is_ok.mean():.1%} of {len(is_ok)} | {get_longest_gap_ms(is_ok):.0f} "
        f"| {1000 * np.median(latencies_s):.1f} | {1000 * budget_s:.1f} "
        f"| {details.get('failsafes', '')} | {details.get('link', '')} |",
        flush=True,
    )


def measure_loss(testbed):
    """The peers are held to the largest budget that holeshot had."""
    for percent in testbed.options.loss:
        testbed.set_loss(percent)
        max_budget_s = 0.0
        for path in testbed.options.paths:
            details, latencies_s = read_flight(testbed.start_flight(path))
            max_budget_s = max(max_budget_s, details.get("budget_s", 0))
            budget_s = details.get("budget_s", max_budget_s or 0.05)
            print_flight(f"{percent:g}% loss", path, details, latencies_s, budget_s)


def measure_bursts(testbed):
    hosts = {testbed.drone: "tap0", testbed.server: "tap1"}
    for host in hosts:
        namespaces.run_command(*host.prefix, "nft", "-f", "-", input=OUTAGE_RULES.encode())
    process = testbed.start_flight("udp")
    for _ in range(int(testbed.options.seconds) - 1):
        time.sleep(1)
        for host, interface in hosts.items():
            element = f'add element inet outage interfaces {{ "{interface}" timeout 30ms }}'
            host.start("nft", element)
    details, latencies_s = read_flight(process)
    print_flight("30 ms bursts", "udp", details, latencies_s, details["budget_s"])


def measure_bandwidth(testbed):
    def set_uplink_rate(rate):
        shaper = "tbf", "rate", rate, "burst", "4kb", "latency", "50ms"
        command = "tc", "qdisc", "replace", "dev", "tap0", "root", *shaper
        namespaces.run_command(*testbed.drone.prefix, *command)

    for path in "udp", "tls":
        set_uplink_rate("50mbit")
        process = testbed.start_flight(path)
        time.sleep(EVENT_S)
        set_uplink_rate("5mbit")
        details, latencies_s = read_flight(process)
        after_s = latencies_s[(EVENT_S + 1) * FPS - WARM_UP_FRAMES :]
        print_flight("from 1 s after 50 to 5 Mbit/s", path, details, after_s, details["budget_s"])
    namespaces.run_command(*testbed.drone.prefix, "tc", "qdisc", "delete", "dev", "tap0", "root")


def measure_address_change(testbed):
    old_address, new_address = namespaces.DRONE_ADDRESS, "10.77.0.3"
    process = testbed.start_flight("udp")
    time.sleep(EVENT_S)
    testbed.drone.run_ip_command(f"address delete {old_address}/24 dev tap0")
    testbed.drone.run_ip_command(f"address add {new_address}/24 dev tap0")
    details, latencies_s = read_flight(process)
    print_flight("a new address", "udp", details, latencies_s, details["budget_s"])


def print_races(case, process):
    results = [json.loads(line) for line in process.stdout]
    times_s = [result["time_s"] for result in results if result["finished"]]
    late_count = sum(result["late_frames"] for result in results)
    frame_count = sum(result["frames"] for result in results)
    print(
        f"races with {case}: {len(times_s)} of {len(results)} finished, in a median of "
        f"{np.median(times_s or [np.nan]):.2f} s; {late_count} of {frame_count} frames late",
        flush=True,
    )


def measure_races(testbed):
    options = f"--speed={2 * load_track('circle').speed_mps}", f"--runs={testbed.options.runs}"
    for percent in 0, 5:
        testbed.set_loss(percent)
        print_races(f"{percent}% loss", testbed.start_races(*options))


def measure_outages(testbed):
    process = testbed.start_races()
    testbed.wait_for_frames(4 * FPS)
    testbed.set_loss(100)
    time.sleep(2)
    testbed.set_loss(0)
    print_races("a 2 s partition", process)
    process = testbed.start_races()
    testbed.wait_for_frames(4 * FPS)
    testbed.bridge_process.kill()
    time.sleep(1)
    testbed.start_bridge()
    print_races("a restart of the bridge", process)


def main():
    parts = {
        "loss": measure_loss,
        "bursts": measure_bursts,
        "bandwidth": measure_bandwidth,
        "races": measure_races,
        "outages": measure_outages,
        "address": measure_address_change,  # last, since it leaves the address changed
    }
    formatter = argparse.RawTextHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seconds", type=float, default=12, help="of each flight")
    parser.add_argument("--runs", type=int, default=20, help="races at each loss")
    parser.add_argument("--loss", type=float, nargs="+", default=[1, 5], help="percent each way")
    paths = ["udp", "udp-jpeg", "tls", "tls-jpeg", *PEER_PORTS]
    parser.add_argument("--paths", nargs="+", choices=paths, default=paths)
    options = parser.parse_args()
    print("| link | path | ok | longest gap ms | median ms | budget ms | failsafes | at the end |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as directory, namespaces.two_hosts(20, 5) as hosts:
        testbed = Testbed(*hosts, directory, options)
        for name, measure in parts.items():
            if name in options.parts:
                testbed.set_loss(0)
                measure(testbed)


if __name__ == "__main__":
    main()
