"""`udp://` against a real bridge, through a relay on loopback that drops and records datagrams."""

import contextlib
import random
import select
import socket
import threading
import time
from urllib.parse import urlsplit

import numpy as np
import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import AsyncClient, Client, request
from holeshot.protocol import ImuSample
from tests.support.waiting import wait_until

POLICY = """
from holeshot.policies import Policy
from holeshot.protocol import Control

class Probe(Policy):
    times_s = ()

    def act(self, frame):
        self.times_s += tuple(sample.time_s for sample in frame.imu)
        has_all_samples = self.times_s == tuple(range(len(self.times_s)))
        height, width, _ = frame.image.shape
        self.notice = f"{width}x{height}, {len(self.times_s)} samples"
        return Control.sticks(has_all_samples, frame.image[:, -width // 4 :].mean() / 255)
"""
IMAGE = np.random.default_rng(0).integers(0, 56, (270, 483, 3), np.uint8)
IMAGE[:, 240:] += 177


@pytest.fixture(scope="module")
def tls_bridge(tmp_path_factory):
    directory = tmp_path_factory.mktemp("udp")
    (directory / "probe.py").write_text(POLICY)
    options = "--policy=hover", f"--policy=probe={directory / 'probe.py'}:Probe", "--workers=2"
    with launch_bridge("--tls", "--state", directory, "--budget-ms=5000", *options) as bridge:
        yield bridge


class Relay(contextlib.ExitStack):
    """Forwards TCP and UDP on one port. `loss` applies to datagrams in both directions."""

    def __init__(self, bridge):
        super().__init__()
        self.loss = 0.0
        self.uplink_datagrams = []
        self.bridge_address = "127.0.0.1", urlsplit(bridge.url).port
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._client_side = self.open_udp_socket(*self._listener.getsockname())
        self._bridge_side = self.open_udp_socket("127.0.0.1")
        self._tcp_peers = {}
        self._is_stopping = False
        port = self._listener.getsockname()[1]
        self.url = bridge.udp_url.replace(f":{self.bridge_address[1]}?", f":{port}?")
        self._thread = threading.Thread(target=self._forward)
        self._thread.start()

    def __exit__(self, *error):
        self._is_stopping = True
        self._thread.join()
        return super().__exit__(*error)

    def open_udp_socket(self, host, port=0):
        udp_socket = self.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        udp_socket.bind((host, port))
        return udp_socket

    def change_address(self):
        self._bridge_side = self.open_udp_socket("127.0.0.2")

    def drop_bridge_tcp_connection(self):
        """The bridge sees its TLS connection end, and the client does not."""
        client_side, bridge_side = self._tcp_peers
        self._tcp_peers = {}
        bridge_side.shutdown(socket.SHUT_RDWR)
        self.callback(client_side.close)
        self.callback(bridge_side.close)

    def _forward(self):
        rng = random.Random(0)
        client_address = None
        while not self._is_stopping:
            sockets = self._listener, self._client_side, self._bridge_side, *self._tcp_peers
            for ready in select.select(sockets, (), (), 0.02)[0]:
                if ready is self._listener:
                    pair = ready.accept()[0], socket.create_connection(self.bridge_address)
                    self._tcp_peers |= {pair[0]: pair[1], pair[1]: pair[0]}
                elif ready.type == socket.SOCK_STREAM:
                    self._forward_stream(ready)
                elif ready is self._client_side:
                    datagram, client_address = ready.recvfrom(2000)
                    if rng.random() >= self.loss:
                        self.uplink_datagrams.append(datagram)
                        self._bridge_side.sendto(datagram, self.bridge_address)
                elif (datagram := ready.recv(2000)) and rng.random() >= self.loss:
                    self._client_side.sendto(datagram, client_address)

    def _forward_stream(self, source):
        if target := self._tcp_peers.get(source):
            with contextlib.suppress(OSError):
                if data := source.recv(1 << 16):
                    target.sendall(data)
                    return
            for each in source, target:
                self._tcp_peers.pop(each, None)
                each.close()


@pytest.fixture
def relay(tls_bridge):
    with Relay(tls_bridge) as relay:
        yield relay


def make_samples(index):
    return (ImuSample(index, (0, 0, 0), (0, 0, 9.81)),)


def connect(url, policy="hover", **settings):
    """Retry, since an overloaded host can miss the short probe and fall back to TLS."""

    def try_connecting():
        client = Client(url, policy, **settings)
        return client.close() if client.notices else client

    return wait_until(try_connecting)


def get_summary(bridge, client):
    flights = request(bridge.url, "list")["flights"]
    return next(flight for flight in flights if flight["flight"] == client.flight)


def test_frames_survive_loss_and_link_statistics_reach_bridge(tls_bridge, relay):
    with connect(relay.url, encoding="jpeg") as client:
        relay.loss = 0.05
        statuses = []
        while len(statuses) < 100 or "link" not in get_summary(tls_bridge, client):
            statuses.append(client.step(IMAGE).status)
        link = get_summary(tls_bridge, client)["link"]
    assert statuses.count("ok") >= len(statuses) - 1
    assert link["transport"] == "udp" and 0.02 < link["loss"] < 0.1 and link["mbit_per_s"] > 0


def test_imu_samples_of_lost_frames_arrive_exactly_once(relay):
    with connect(relay.url, "probe") as client:
        for index in range(3):
            client.send(IMAGE[:64], imu=make_samples(index))
        client.step(IMAGE[:64], imu=make_samples(3))
        relay.loss = 1.0
        client.send(IMAGE[:64], imu=make_samples(4))
        time.sleep(0.1)
        relay.loss = 0.0
        reply = client.step(IMAGE[:64], imu=make_samples(5))
    assert (reply.control.values[0], reply.cause) == (1, "483x64, 6 samples")


def test_downscaled_frame_reaches_policy_at_full_size(relay):
    with connect(relay.url, "probe") as client:
        for _ in range(3):
            client.session.connection.inbox.append({"type": "congestion", "bytes_per_s": 1e3})
            client.step(IMAGE)
        relay.uplink_datagrams.clear()
        reply = client.step(IMAGE)
        assert len(relay.uplink_datagrams) < 15  # the full size takes about 60
    assert reply.cause == "483x270, 0 samples"
    assert reply.control.values[1] == pytest.approx(0.8, abs=0.02)


def test_blocked_udp_falls_back_to_tls_with_notice(relay):
    relay.loss = 1.0
    with Client(relay.url) as client:
        assert client.step(IMAGE).status == "ok"
        assert "is blocked; using TLS instead" in client.notices[0]


def test_oversized_frame_goes_over_tls(relay):
    with connect(relay.url, encoding="raw") as client:
        assert [client.step(image).status for image in (IMAGE, IMAGE[:9], IMAGE)] == ["ok"] * 3


def test_flight_continues_from_new_address_without_tls(tls_bridge, relay):
    with connect(relay.url) as client:
        relay.change_address()
        assert client.step(IMAGE).status == "ok"
        relay.drop_bridge_tcp_connection()
        assert {client.step(IMAGE[:64]).status for _ in range(50)} == {"ok"}
        assert not client.notices
    wait_until(lambda: not request(tls_bridge.url, "list")["flights"], timeout_s=8)


def test_replayed_and_forged_datagrams_get_no_response(relay):
    other_socket = relay.open_udp_socket("127.0.0.1")
    with connect(relay.url) as client:
        client.step(IMAGE[:64])
        for datagram in list(relay.uplink_datagrams):
            for invalid in datagram, datagram[:-1], datagram[:9], b"", datagram + bytes(5000):
                other_socket.sendto(invalid, relay.bridge_address)
        assert client.step(IMAGE).status == "ok"
    assert not select.select([other_socket], (), (), 0.1)[0]


def test_flights_on_both_workers_use_one_port(tls_bridge):
    def get_workers():
        clients.append(stack.enter_context(connect(tls_bridge.udp_url)))
        assert clients[-1].step(IMAGE).status == "ok"
        if len(clients) > 3:
            clients.pop(0).close()
        return {get_summary(tls_bridge, client)["worker"] for client in clients}

    clients = []
    with contextlib.ExitStack() as stack:
        wait_until(lambda: get_workers() == {0, 1})


async def test_async_client_receives_datagrams(tls_bridge):
    async with AsyncClient(tls_bridge.udp_url) as client:
        assert (await client.step(IMAGE)).status == "ok"
