import asyncio
import signal
import socket
import struct
import time
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np
import psutil
import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.bridge.transports.tcp import MAX_UNREAD_BYTES, TransportWriter
from holeshot.clients import Client
from holeshot.protocol import Control, InputError, LinkError, RefusedError
from tests.support.bridge import PLUGIN_BRIDGE_ARGUMENTS, run_holeshot
from tests.support.plugins import FAULTS
from tests.support.raw_client import RawClient, make_image, pack_frame, pack_message
from tests.support.waiting import wait_until

EXPECTED_CAUSES = {
    "raise": "ZeroDivisionError: division by zero (plugins.py, line",
    "exit": "SystemExit: 3",
    "nan": "sticks must be from -1 to 1",
    "range": "sticks must be from -1 to 1",
    "nothing": "act returned NoneType, not a Control",
    "die": "ended its process with exit code 7",
    "kill": "ended its process with signal 9",
    "sleep": "gave no answer for 3 s",
    "gil": "gave no answer for 3 s",
    "leak": "grew by over 50 MB",
}
NOISE = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
JPEG = cv2.imencode(".jpg", NOISE)[1].tobytes()


def make_fault_image(name):
    return make_image(list(FAULTS).index(name) + 1)


@pytest.mark.parametrize("name", FAULTS)
def test_policy_fault_returns_fallback_then_recovers(plugin_bridge, name):
    url = plugin_bridge.url
    with Client(url, "faulty", budget_s=0.5) as client, Client(url) as other_client:
        wait_until(lambda: client.step(make_image()).status == "ok")
        reply = client.step(make_fault_image(name))
        assert reply.status != "ok"

        def has_recovered():
            assert other_client.step(make_image()).status == "ok"
            return client.step(make_image()).status == "ok"

        wait_until(has_recovered)
    assert any(EXPECTED_CAUSES[name] in notice for notice in client.notices), client.notices


def test_lockstep_fault_fallbacks_are_deterministic(plugin_bridge):
    with Client(plugin_bridge.url, "faulty", lockstep=True, fps=50) as client:
        replies = [
            client.step(pixels)
            for pixels in [make_image(), *[make_fault_image("raise")] * 3, make_image()]
        ]
    assert [reply.status for reply in replies] == ["ok", "late", "late", "failsafe", "ok"]
    assert replies[1].control.values == pytest.approx((0.5, 0.6, 1.2, 1.8))
    assert replies[3].control == Control.sticks()


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"policy": "nope"}, "no policy 'nope'; choose from corners"),
        ({"policy": "/tmp/x.py:X"}, "no policy"),
        ({"policy": "requiresodometry"}, "requiresodometry needs odometry"),
        ({"policy": "unloadable"}, "failed to start: RuntimeError: no weights"),
        ({"controls": ("rates",)}, "hover gives sticks, which this vehicle does not take"),
        ({"version": 2}, "speaks version 1, not 2"),
    ],
)
def test_invalid_hello_is_refused_with_cause(plugin_bridge, settings, expected_text):
    with pytest.raises(RefusedError, match=expected_text):
        Client(plugin_bridge.url, **settings)


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        (b"\xff" * 5000, "over the limit"),
        (struct.pack("<II", 10, 1 << 30), "payload of 1073741824 bytes"),
        (pack_frame(1, bytes(11)), "2x2 rgb, which is 12 bytes, but has 11"),
        (pack_frame(1, JPEG, encoding="jpeg"), "says 2x2 but its JPEG is 64x64"),
        (pack_frame(1, b"", width=0), "0x2 is outside the limits"),
        (pack_frame(1, encoding="pickle"), "encoding must be 'rgb' or"),
        (pack_frame(1, sent_s=float("nan")), "must be finite"),
        (
            pack_frame(1, b"", shared={"name": "../x", "offset": 0, "size": 12}),
            "no such shared memory",
        ),
        (pack_frame(1)[:-3], "cut off"),
        (pack_message({"type": "hello"}), "one hello"),
        (pack_message({"type": "dance"}), "no message of type 'dance'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_message_closes_only_its_connection(plugin_bridge, data, expected_text):
    with (
        Client(plugin_bridge.url) as other_client,
        RawClient(plugin_bridge.url, policy="hover") as raw_client,
    ):
        raw_client.send(data)
        raw_client.socket.shutdown(1)
        assert expected_text in raw_client.read()["cause"]
        assert raw_client.read() is None
        assert other_client.step(make_image()).status == "ok"


def test_payload_before_welcome_is_refused(plugin_bridge):
    with RawClient(plugin_bridge.url) as raw_client:
        raw_client.send(struct.pack("<II", 10, 50 << 20))
        assert "before the welcome" in raw_client.read()["cause"]


@pytest.mark.parametrize(
    "invalid_jpeg", [b"", b"not a picture", JPEG[: len(JPEG) // 2], JPEG[:200]], ids=len
)
def test_invalid_jpeg_gets_one_fallback(plugin_bridge, invalid_jpeg):
    with RawClient(plugin_bridge.url, lockstep=True) as raw_client:
        replies = []
        for number, payload in enumerate([JPEG, invalid_jpeg, JPEG]):
            raw_client.send(pack_frame(number, payload, encoding="jpeg", width=64, height=64))
            replies.append(raw_client.read())
    assert [reply["status"] for reply in replies] == ["ok", "late", "ok"]
    assert "not a JPEG that can be decoded" in replies[1]["cause"]


def test_out_of_order_frame_is_dropped_in_fragmented_stream(plugin_bridge):
    with RawClient(plugin_bridge.url, policy="hover") as raw_client:
        raw_client.send(pack_frame(5))
        assert raw_client.read()["frame_id"] == 5
        for byte in pack_frame(4) + pack_frame(6):
            raw_client.send(bytes([byte]))
        assert raw_client.read()["frame_id"] == 6


async def test_writer_aborts_at_unread_limit():
    local_socket, peer_socket = socket.socketpair()
    transport, _ = await asyncio.get_running_loop().create_connection(
        asyncio.Protocol, sock=local_socket
    )
    writer = TransportWriter(transport)
    max_unread_bytes = 0
    for _ in range(1000):
        writer.send(bytes(10_000))
        await asyncio.sleep(0)
        max_unread_bytes = max(max_unread_bytes, transport.get_write_buffer_size())
    assert transport.is_closing()
    assert MAX_UNREAD_BYTES < max_unread_bytes <= MAX_UNREAD_BYTES + 10_000
    peer_socket.close()


def test_message_flood_is_refused(plugin_bridge):
    with RawClient(plugin_bridge.url, policy="hover") as raw_client:
        raw_client.send(pack_message({"type": "ping", "sent_s": 1.0}) * 20_000)
        assert "slow down" in raw_client.read(skip="pong")["cause"]


def test_client_usage_errors_name_cause(plugin_bridge):
    for wrong_url in (
        plugin_bridge.url.replace("tcp", "ws"),
        plugin_bridge.ws_url.replace("ws", "tcp"),
    ):
        with pytest.raises(LinkError, match=f"{wrong_url} did not answer as a bridge"):
            Client(wrong_url)
    with pytest.raises(InputError, match="write tcp://"):
        Client("127.0.0.1:7460")
    with Client(plugin_bridge.url) as client:
        with pytest.raises(InputError, match="drop alpha"):
            client.step(np.zeros((4, 4, 4), np.uint8))
        assert client.step(make_image()).status == "ok"


def test_serve_option_errors_name_cause(plugin_bridge):
    used_port = urlsplit(plugin_bridge.url).port
    for arguments, expected_text in [
        (["--policy=x=missing.py:X"], "there is no file missing.py"),
        (["--policy=nope"], "no policy 'nope'"),
        (["--policy=hover", "--device=cuda"], "needs the GPU build"),
        (["--policy=hover", f"--port={used_port}"], "choose another --port"),
    ]:
        process_result = run_holeshot("serve", "--port=0", "--http-port=0", *arguments)
        assert (
            process_result.returncode,
            expected_text in process_result.stderr,
            "Traceback" in process_result.stderr,
        ) == (
            2,
            True,
            False,
        )


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_shutdown_leaves_no_process_or_shared_memory(stop_signal):
    with (
        launch_bridge(*PLUGIN_BRIDGE_ARGUMENTS) as bridge,
        Client(bridge.url.replace("tcp", "shm"), "faulty") as client,
    ):
        client.step(make_image())
        client.send(make_fault_image("gil"))
        time.sleep(0.2)
        process = psutil.Process(bridge.process.pid)
        children = process.children()
        shared = [
            each.path
            for child in children
            for each in child.memory_maps()
            if "/holeshot-" in each.path
        ]
        bridge.process.send_signal(stop_signal)
        assert bridge.process.wait(20) == (0 if stop_signal == signal.SIGTERM else -9)
        wait_until(lambda: not any(map(is_running, children)))
        assert len(set(shared)) == 1
        assert not any(Path(path.removesuffix(" (deleted)")).exists() for path in shared)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_client_reconnects_to_restarted_bridge_with_policy_and_progress():
    with (
        launch_bridge(*PLUGIN_BRIDGE_ARGUMENTS) as first,
        Client(first.url, budget_s=0.3) as client,
    ):
        client.swap("gatecounter")
        wait_until(lambda: (client.step(make_image()).next_gate or 0) >= 3)
        first.send_signal(signal.SIGSTOP)
        watchdog_replies = [client.step(make_image()) for _ in range(2)]
        first.send_signal(signal.SIGKILL)
        first.process.wait()
        assert (watchdog_replies[1].status, list(watchdog_replies[1].stages_s)) == (
            "failsafe",
            ["watchdog"],
        )
        assert "lost the bridge" in client.step(make_image()).cause
        gates_passed = client.session.next_gate
        with launch_bridge(*PLUGIN_BRIDGE_ARGUMENTS, f"--port={urlsplit(first.url).port}"):
            reply = wait_until(lambda: (each := client.step(make_image())).status == "ok" and each)
    assert reply.policy == "gatecounter"
    assert reply.next_gate > gates_passed >= 3
