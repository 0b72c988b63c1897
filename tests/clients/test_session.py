"""The client's connection handling, against a scripted bridge."""

import queue
import socket
import threading
import time

import numpy as np
import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client, shared_memory
from holeshot.protocol import Control, ImuSample, InputError, Reply
from holeshot.protocol.framing import MessageParser, pack_header
from holeshot.protocol.headers import pack_reply
from tests.support.waiting import wait_until

ARRAY_POLICY = """
from holeshot.policies import Policy
from holeshot.protocol import Control

class Arrays(Policy):
    def act(self, frame):
        if not frame.extras:
            return Control.sticks()
        values = frame.images["down"].mean() / 255, frame.depth_m.mean(), *frame.extras["rpm"]
        return Control.sticks(*values)
"""


class ScriptedBridge:
    """Completes handshakes, and queues every other message. Frames get no automatic reply."""

    def __init__(self):
        self.messages = queue.Queue()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            try:
                self.connection, _ = self._listener.accept()
            except OSError:
                return
            with self.connection:
                self._serve_connection()

    def _serve_connection(self):
        splitter = MessageParser()
        while count := self.connection.recv_into(splitter.get_write_buffer()):
            for header, payload in splitter.parse_messages(count):
                if header["type"] == "ping":
                    self.connection.sendall(pack_header({"type": "pong"}))
                    continue
                self.messages.put((header, bytes(payload)))
                if header["type"] == "goodbye":
                    return
                if header["type"] == "hello":
                    welcome = {"flight": 1, "policy": "p", "budget_s": header["budget_s"]}
                    self.connection.sendall(
                        pack_header({"type": "welcome", "resume_token": "t"} | welcome)
                    )

    def get_message(self):
        return self.messages.get(timeout=30)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.fixture(scope="module")
def array_bridge(tmp_path_factory):
    path = tmp_path_factory.mktemp("policy") / "arrays.py"
    path.write_text(ARRAY_POLICY)
    with launch_bridge(f"--policy=arrays={path}:Arrays") as bridge:
        yield bridge


@pytest.fixture
def scripted_bridge():
    bridge = ScriptedBridge()
    yield bridge
    bridge.close()


def test_send_copies_read_only_view_of_reused_buffer(scripted_bridge):
    buffer = bytearray(12)
    view = np.frombuffer(memoryview(buffer).toreadonly(), np.uint8).reshape(2, 2, 3)
    with Client(scripted_bridge.url, encoding="raw", budget_s=10, fps=0.1) as client:
        for value in (1, 2, 3, 4):  # the fourth frame exceeds the send window
            buffer[:] = bytes([value]) * 12
            client.send(view)
        buffer[:] = bytes(12)
        scripted_bridge.connection.sendall(pack_reply(Reply(1, Control.sticks(), "ok")))
        client.receive()
        client.receive(time.perf_counter())
        payloads = [scripted_bridge.get_message()[1] for _ in range(5)]
    assert [payload[0] for payload in payloads[1:]] == [1, 2, 3, 4]


def test_reconnect_sends_resume_token_and_unconfirmed_imu_samples(scripted_bridge):
    image = np.zeros((2, 2, 3), np.uint8)
    with Client(scripted_bridge.url, encoding="raw", budget_s=10) as client:
        hello, _ = scripted_bridge.get_message()
        assert hello["resumable"] and not hello["airborne"]
        client.send(image, imu=(ImuSample(1.0, (0, 0, 0), (0, 0, 9.81)),))
        scripted_bridge.get_message()
        scripted_bridge.connection.shutdown(socket.SHUT_RDWR)
        while len(client.notices) < 2:
            client.receive(time.perf_counter() + 0.01)
        hello, _ = scripted_bridge.get_message()
        assert (hello["resume_token"], hello["airborne"], hello["policy"]) == ("t", True, "p")
        client.send(image, imu=(ImuSample(2.0, (0, 0, 0), (0, 0, 9.81)),))
        frame, _ = scripted_bridge.get_message()
        assert (frame["id"], [sample["time_s"] for sample in frame["imu"]]) == (2, [1.0, 2.0])
    assert scripted_bridge.get_message()[0]["type"] == "goodbye"


def test_unreferenced_client_sends_goodbye(scripted_bridge):
    Client(scripted_bridge.url, encoding="raw", budget_s=10)
    assert [scripted_bridge.get_message()[0]["type"] for _ in range(2)] == ["hello", "goodbye"]


def test_first_4k_shared_memory_frame_does_not_wait_for_allocation(bridge, monkeypatch):
    may_allocate = threading.Event()
    create_segment = shared_memory._create_segment
    monkeypatch.setattr(
        shared_memory,
        "_create_segment",
        lambda *sizes: may_allocate.wait() and create_segment(*sizes),
    )
    image = np.zeros((2160, 3840, 3), np.uint8)
    with Client(bridge.url.replace("tcp", "shm"), budget_s=0.2) as client:
        assert client.step(image).status == "failsafe"
        may_allocate.set()
        wait_until(lambda: client.step(image).status == "ok")


def test_full_shared_memory_falls_back_to_socket(bridge, monkeypatch, tmp_path):
    monkeypatch.setattr(shared_memory, "_DIRECTORY", tmp_path / "missing")
    with Client(bridge.url.replace("tcp", "shm")) as client:
        assert client.step(np.zeros((2, 2, 3), np.uint8)).status == "ok"
        assert "sending pixels over TCP" in client.notices[0]


@pytest.mark.parametrize("scheme", ["tcp", "ws", "shm"])
@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_extra_arrays_reach_policy(array_bridge, scheme, encoding):
    url = array_bridge.ws_url if scheme == "ws" else array_bridge.url.replace("tcp", scheme)
    with Client(url, lockstep=True, encoding=encoding) as client:
        reply = client.step(
            np.zeros((5, 7, 3), np.uint8),
            captured_s=np.float64(1),
            images={"down": np.full((3, 3, 3), 51, np.uint8)},
            depth_m=np.full((8, 8), 0.5)[::2],
            extras={"rpm": np.array([0.25, 0.75])},
        )
        assert reply.control.values == pytest.approx((0.2, 0.5, 0.25, 0.75))
        with pytest.raises(InputError, match="depth_m is int64"):
            client.step(np.zeros((5, 7, 3), np.uint8), depth_m=np.zeros((2, 2), np.int64))
