"""Two network namespaces joined only to each other, by a link with delay, loss and partitions."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

DRONE_ADDRESS = "10.77.0.1"
BRIDGE_ADDRESS = "10.77.0.2"
TOOLS = ("ip", "nft")
DELAY_LINE_PATH = Path(__file__).with_name("delay_line.py")
HOLESHOT = (sys.executable, "-m", "holeshot.cli.main")


def are_namespaces_available():
    return os.geteuid() == 0 and all(map(shutil.which, TOOLS))


def run_command(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)


class Host:
    def __init__(self, stack, name):
        self.name = f"holeshot-{name}-{os.getpid()}"
        self._stack = stack
        run_command("ip", "netns", "add", self.name)
        stack.callback(run_command, "ip", "netns", "delete", self.name)
        self.prefix = ["ip", "netns", "exec", self.name]

    def run_ip_command(self, arguments):
        run_command("ip", "-n", self.name, *arguments.split())

    def start(self, *command, **options):
        process = subprocess.Popen([*self.prefix, *map(str, command)], text=True, **options)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def drop(self, percent):
        """Drop `percent` of the incoming packets."""
        rule = "drop" if percent >= 100 else f"numgen random mod 1000 < {round(percent * 10)} drop"
        chain = (
            f'type filter hook input priority 0; iifname "tap*" {rule if percent else "accept"};'
        )
        rules = f"flush ruleset\ntable inet link {{ chain lossy {{ {chain} }}; }}\n"
        run_command(*self.prefix, "nft", "-f", "-", input=rules.encode())


@contextlib.contextmanager
def two_hosts(round_trip_ms=0.0, jitter_ms=0.0, loss_percent=0.0):
    """Yield the drone's host and the bridge's. `loss_percent` applies to each direction."""
    with contextlib.ExitStack() as stack:
        drone = Host(stack, "drone")
        bridge = Host(stack, "bridge")
        command = sys.executable, DELAY_LINE_PATH, round_trip_ms / 2, jitter_ms / 2
        drone.start(*command, stdout=subprocess.PIPE).stdout.readline()
        drone.run_ip_command(f"link set tap1 netns {bridge.name}")
        for host, tap, address in (
            (drone, "tap0", DRONE_ADDRESS),
            (bridge, "tap1", BRIDGE_ADDRESS),
        ):
            host.run_ip_command(f"address add {address}/24 dev {tap}")
            host.run_ip_command(f"link set {tap} up")
            host.run_ip_command("link set lo up")
            host.drop(loss_percent)
        yield drone, bridge


def serve(host, state, *arguments):
    """Start a bridge on `host` as a user would, and return its process and printed URL."""
    command = [*HOLESHOT, "serve", "--host", "0.0.0.0", "--state", state, *arguments]
    process = host.start(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    return process, process.stdout.readline().split()[-1]
