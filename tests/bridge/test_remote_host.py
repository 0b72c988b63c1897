import subprocess
import sys

import pytest

from tests.support import network_namespaces

pytestmark = pytest.mark.skipif(
    not network_namespaces.are_namespaces_available(),
    reason="needs root, iproute2 and nftables",
)

DRONE = """
import sys, numpy as np
from holeshot.clients import Client
image = np.zeros((720, 1280, 3), np.uint8)
with Client(sys.argv[1], budget_s=0.5) as client:
    print(client.session.round_trip_s, flush=True)
    for expected in sys.stdin:
        while (reply := client.step(image)).status != expected.strip():
            pass
        print(reply.stages_s.get("decode", 0), flush=True)
"""


def test_remote_flight_uses_tls_and_survives_partition_and_restart(tmp_path):
    with network_namespaces.two_hosts(round_trip_ms=20) as (drone, host):
        bridge, url = network_namespaces.serve(host, tmp_path, "--policy=hover")
        assert url.startswith(f"tls://{network_namespaces.BRIDGE_ADDRESS}:7460?token=")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        client = drone.start(sys.executable, "-c", DRONE, url, **pipes)

        def fly_until(status):
            print(status, file=client.stdin, flush=True)
            return float(client.stdout.readline())

        assert float(client.stdout.readline()) > 0.015
        assert fly_until("ok") > 0.0002  # it chose JPEG: raw frames take no decoding
        host.drop(100)
        fly_until("failsafe")
        host.drop(0)
        fly_until("ok")
        bridge.kill()
        fly_until("failsafe")
        assert network_namespaces.serve(host, tmp_path, "--policy=hover")[1] == url
        fly_until("ok")
