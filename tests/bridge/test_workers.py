"""Several worker processes behind one pair of ports."""

import contextlib
import os
import resource
import signal
import socket
import ssl
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit, urlunsplit

import psutil
import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.bridge.recording.reader import Recording
from holeshot.clients import Client, request
from holeshot.protocol import RefusedError
from tests.support.bridge import PLUGIN_BRIDGE_ARGUMENTS
from tests.support.raw_client import make_image
from tests.support.waiting import wait_until

# Two such flights are too much for one worker to take before a second is started.
HEAVY_FPS = 1000


@pytest.fixture(scope="module", params=["plain", "tls"])
def bridge(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers")
    arguments = [f"--state={directory}", f"--record={directory / 'flight.mcap'}", "--workers=2"]
    arguments += ["--tls"] * (request.param == "tls")
    with launch_bridge(*PLUGIN_BRIDGE_ARGUMENTS, *arguments) as running:
        yield running


def fetch_page(bridge, path):
    context = ssl.create_default_context()
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    url = urlunsplit(urlsplit(bridge.page_url)._replace(path=path))
    try:
        with urllib.request.build_opener(*handlers).open(url) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return f"{error.code} {error.read().decode()}"


def get_workers_by_flight(bridge):
    return {each["flight"]: each["worker"] for each in request(bridge.url, "list")["flights"]}


def step_until_ok(client):
    return wait_until(lambda: (reply := client.step(make_image())).status == "ok" and reply)


@contextlib.contextmanager
def open_flight_on_each_worker(bridge, url):
    with contextlib.ExitStack() as stack:
        clients_by_worker = {}

        def open_flight():
            client = stack.enter_context(Client(url, "hover", fps=HEAVY_FPS))
            worker = get_workers_by_flight(bridge)[client.flight]
            if clients_by_worker.setdefault(worker, client) is not client:
                client.close()
            return len(clients_by_worker) == 2

        wait_until(open_flight)
        yield list(clients_by_worker.values())


@pytest.mark.parametrize("url_name", ["url", "ws_url"])
def test_requests_and_metrics_cover_flights_of_all_workers(bridge, url_name):
    with open_flight_on_each_worker(bridge, getattr(bridge, url_name)) as clients:
        flight_ids = sorted(client.flight for client in clients)
        assert [client.step(make_image()).status for client in clients] == ["ok", "ok"]
        assert sorted(request(bridge.url, "swap", policy="hover")) == flight_ids
        assert "\nholeshot_flights 2.0\n" in fetch_page(bridge, "/metrics")
        for client in clients:
            [recording] = request(bridge.url, "record", flight=client.flight, stop=True)
            assert recording["saved"] == 1
            assert request(bridge.url, "fetch", file=recording["file"]).startswith(b"\x89MCAP")


@pytest.mark.parametrize("url_name", ["url", "ws_url"])
def test_flight_resumes_through_another_worker(bridge, url_name):
    """A new connection goes to the least loaded worker, which is not the flight's."""
    with open_flight_on_each_worker(bridge, getattr(bridge, url_name)) as (client, other_client):
        other_client.close()
        flight_id = client.flight
        with socket.socket(fileno=socket.dup(client.session.connection.fileno)) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)
        step_until_ok(client)
        assert client.flight == flight_id
        assert client.step(make_image(size=(720, 1280))).status == "ok"


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGSTOP])
def test_failed_worker_is_replaced_and_its_client_reconnects(stop_signal):
    with (
        launch_bridge("--policy=hover", "--budget-ms=500", "--workers=1") as bridge,
        Client(bridge.url) as client,
    ):
        step_until_ok(client)
        counter = 'holeshot_replies_total{policy="hover",status="ok"}'
        assert counter in fetch_page(bridge, "/metrics")
        [worker] = find_workers(bridge)
        os.kill(worker.pid, stop_signal)
        wait_until(lambda: client.step(make_image()).status == "failsafe")
        wait_until(lambda: not worker.is_running())
        assert counter in fetch_page(bridge, "/metrics")
        step_until_ok(client)


def test_sigterm_to_every_process_finishes_recordings(tmp_path):
    path = tmp_path / "flight.mcap"
    with (
        launch_bridge("--policy=hover", f"--record={path}") as bridge,
        Client(bridge.url) as client,
    ):
        client.step(make_image())
        for worker in find_workers(bridge):
            worker.terminate()
        client.step(make_image())
        bridge.process.terminate()
        assert bridge.process.wait(30) == 0
    with Recording(path) as recording:
        assert recording.end_record.saved >= 1


def find_workers(bridge):
    children = psutil.Process(bridge.process.pid).children()
    return [child for child in children if "resource_tracker" not in " ".join(child.cmdline())]


def test_burst_of_costly_flights_is_refused_before_any_frame(plugin_bridge):
    def try_connect(_):
        try:
            return Client(plugin_bridge.url, "busy", fps=250)  # a whole core
        except RefusedError as error:
            assert "the bridge is full" in str(error)

    offered_count = os.process_cpu_count() + 2
    with ThreadPoolExecutor(offered_count) as pool:
        clients = list(filter(None, pool.map(try_connect, range(offered_count))))
    try:
        assert 1 <= len(clients) < os.process_cpu_count() + 1
        assert fetch_page(plugin_bridge, "/healthz").startswith("503 the bridge is full")
    finally:
        for client in clients:
            client.close()
    wait_until(lambda: fetch_page(plugin_bridge, "/healthz") == "OK\n")


def test_healthz_fails_when_descriptors_run_out():
    with launch_bridge("--policy=hover", "--workers=1") as bridge:
        [worker] = find_workers(bridge)
        worker.rlimit(resource.RLIMIT_NOFILE, (worker.num_fds() + 8,) * 2)
        assert fetch_page(bridge, "/healthz").startswith("503 the bridge has run out of file")
        with pytest.raises(RefusedError, match="run out of file descriptors"):
            Client(bridge.url)
