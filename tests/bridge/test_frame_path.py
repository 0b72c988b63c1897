import asyncio
import json
import subprocess
import sys
import time
import tomllib
import urllib.request
from pathlib import Path

import cv2
import numpy as np
import pytest
import websockets.sync.client

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import AsyncClient, Client, request
from holeshot.protocol import ImuSample, RefusedError
from holeshot.protocol.framing import unpack_message
from tests.support.bridge import run_holeshot
from tests.support.raw_client import RawClient, make_image, pack_frame, pack_message
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(params=["tcp", "ws", "shm"])
def url(request, plugin_bridge):
    bridge = plugin_bridge
    return bridge.ws_url if request.param == "ws" else bridge.url.replace("tcp", request.param)


def test_policy_receives_images_of_any_size(url):
    with Client(url, "echo") as client:
        for count, size in enumerate([(1, 1), (1081, 1921), (47, 33), (360, 640)], 1):
            reply = client.step(make_image(30, 20, count, size=size)[..., ::-1])
            assert (reply.status, reply.policy, reply.frame_id) == ("ok", "echo", count)
            assert reply.control.values == pytest.approx((count / 1000, count / 10, 2, 3))
    assert list(reply.stages_s) == ["send", "uplink", "queue", "decode", "policy", "downlink"]


def test_retained_frames_are_not_overwritten(url):
    with Client(url, "retainsframes", lockstep=True) as client:
        values = [client.step(make_image(n, size=(90, 160))).control.values for n in range(1, 9)]
    assert values == [(0, 1, n, 0) for n in range(1, 9)]


async def test_concurrent_async_flights_are_ok(plugin_bridge):
    async def run_flight(url):
        async with AsyncClient(url) as client:
            return client.flight, [(await client.step(make_image())).status for _ in range(20)]

    results = await asyncio.gather(*map(run_flight, [plugin_bridge.url, plugin_bridge.ws_url] * 4))
    assert len(dict(results)) == 8
    assert all(statuses == ["ok"] * 20 for _, statuses in results)


def test_every_encoding_decodes_to_rgb(plugin_bridge):
    jpeg = cv2.imencode(".jpg", make_image(30, 20, 200, size=(2, 2)))[1].tobytes()
    payloads = {
        "rgb": bytes([200, 20, 30] * 4),
        "bgr": bytes([30, 20, 200] * 4),
        "rgba": bytes([200, 20, 30, 9] * 4),
        "bgra": bytes([30, 20, 200, 9] * 4),
        "jpeg": jpeg,
        "grey": bytes([50] * 4),
    }
    with RawClient(plugin_bridge.url, policy="echo") as raw_client:
        for number, (encoding, payload) in enumerate(payloads.items()):
            raw_client.send(pack_frame(number, payload, encoding=encoding))
            expected = (5, 5, 5) if encoding == "grey" else (20, 2, 3)
            assert raw_client.read()["control"]["values"][1:] == pytest.approx(expected, abs=0.2)


def test_client_jpeg_preserves_colors(plugin_bridge):
    with Client(plugin_bridge.url, "echo", encoding="jpeg") as client:
        assert client.step(make_image(200, 20, 30)).control.values[1:] == pytest.approx(
            (20, 2, 3), abs=0.2
        )


def test_websockets_library_client_flies_pings_and_closes(plugin_bridge):
    with websockets.sync.client.connect(f"{plugin_bridge.ws_url}/fly", proxy=None) as socket:
        socket.send(pack_message({"type": "hello"}))
        assert unpack_message(socket.recv())[0]["type"] == "welcome"
        socket.send([pack_frame(1)[:20], pack_frame(1)[20:]])
        assert unpack_message(socket.recv())[0]["status"] == "ok"
        assert socket.ping().wait(10)
    assert socket.close_code == 1000


def test_slow_policy_gets_newest_frame_and_all_imu_samples(plugin_bridge):
    with Client(plugin_bridge.url, "slow") as client:
        client.send(make_image(80))
        assert client.receive(until_s=time.perf_counter() + 0.2) is None
        for _ in range(10):
            client.send(make_image(), imu=(ImuSample(0, (0, 0, 0), (0, 0, 9.8)),))
        received_values = [client.receive().control.values[1:3] for _ in range(2)]
        flights = request(plugin_bridge.url, "list")["flights"]
    assert received_values == [(1, 0), (11, 10)]
    (summary,) = [flight for flight in flights if flight["flight"] == client.flight]
    assert (summary["frames"], summary["ok"], summary["superseded"]) == (11, 2, 9)


def test_slow_policy_gets_fallbacks_and_one_notice(plugin_bridge):
    with RawClient(plugin_bridge.url, policy="slow", budget_s=0.1) as raw_client:
        notices = []
        for number in range(5):
            raw_client.send(pack_frame(number, bytes([25] * 12)))
            while (response := raw_client.read(skip=None))["type"] == "notice":
                notices.append(response["text"])
            assert (response["frame_id"], response["status"]) == (number, "failsafe")
            assert response["cause"] == "slow missed the deadline"
            time.sleep(0.25)
    assert len(notices) == 1
    assert "the policy stage breaks the budget" in notices[0]


def test_lockstep_has_no_deadline(plugin_bridge):
    with Client(plugin_bridge.url, "slow", lockstep=True, budget_s=0.001) as client:
        assert client.step(make_image(10)).status == "ok"


def test_uplink_stage_ignores_clock_offset(plugin_bridge):
    with RawClient(plugin_bridge.url, budget_s=60) as raw_client:
        for number, delay_s in enumerate([0, 0, 0, 0.9]):
            raw_client.send(pack_frame(number, sent_s=time.monotonic() + 3600 - delay_s))
            assert raw_client.read()["stages_s"]["uplink"] == pytest.approx(delay_s, abs=0.4)


def test_health_metrics_and_status_respond_during_inference(plugin_bridge):
    def fetch_page(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(plugin_bridge.page_url + path).read().decode()

    with Client(plugin_bridge.url, "slow", name="\x1b[2Jtest") as client:
        client.step(make_image())
        client.send(make_image(200))
        assert fetch_page("healthz") == "OK\n"
        assert client.receive(until_s=0) is None  # so that was during the inference
        wait_until(
            lambda: 'holeshot_replies_total{policy="slow",status="ok"}' in fetch_page("metrics")
        )
        listing = json.loads(run_holeshot("status", "--bridge", plugin_bridge.url, "--json").stdout)
        status_text = run_holeshot("status", "--bridge", plugin_bridge.url).stdout
    assert listing["flights"][-1]["name"] == "\x1b[2Jtest"
    assert f"Flight {client.flight} '\\x1b[2Jtest': slow" in status_text


def test_example_plugin_model_and_entry_point_fly(tmp_path, monkeypatch):
    subprocess.run([sys.executable, EXAMPLES / "make_model.py", tmp_path / "b.onnx"], check=True)
    installed = tmp_path / "holeshot_spin-1.0.dist-info"
    installed.mkdir()
    project = tomllib.loads((EXAMPLES / "installed_policy/pyproject.toml").read_text())
    target = project["project"]["entry-points"]["holeshot.policies"]["spin"]
    (installed / "METADATA").write_text("Name: holeshot-spin\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(f"[holeshot.policies]\nspin = {target}\n")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{EXAMPLES / 'installed_policy'}")
    monkeypatch.chdir(tmp_path)
    arguments = [
        f"--policy=f={EXAMPLES}/forward.py:Forward",
        "--policy=b=b.onnx",
        "--max-flights=1",
    ]
    with launch_bridge(*arguments) as bridge, Client(bridge.url, lockstep=True) as client:
        controls = [client.step(make_image(51)).control.values]
        for policy in ("b", "spin"):
            client.swap(policy)
            controls.append(client.step(make_image(51)).control.values)
        with pytest.raises(RefusedError, match="the bridge is full"):
            Client(bridge.url)
    assert np.allclose(controls, [(0, 0, 0.3, 0), (0, 0, 0.1, 0), (0, 0, 0, 0.2)], atol=1e-4)
