"""The web UI's routes, called without a browser."""

import json
import ssl
import struct
import urllib.error
import urllib.request

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from holeshot.bridge.launcher import launch_bridge
from holeshot.bridge.recording.insight_validation import extract_plan, extract_seen_gates
from holeshot.bridge.web_ui import playback, serializers
from holeshot.clients import Client
from holeshot.policies import Insight, SeenGate
from holeshot.simulators.tracks.files import BUILTIN_DIRECTORY
from tests.bridge.recording.flights import FORMAT_1_RECORDING, make_noise_image


def connect_viewer(bridge, **options):
    return connect(f"{bridge.ws_url}/page", proxy=None, max_size=None, **options)


def call_method(socket, method, **fields):
    socket.send(json.dumps({"id": 7, "method": method, **fields}))
    id, size = struct.unpack_from("<II", data := socket.recv(60))
    assert id == 7
    return json.loads(data[8 : 8 + size]) | {"picture": data[8 + size :]}


def test_web_ui_requires_token_and_same_origin(bridge, tmp_path):
    with pytest.raises(InvalidStatus, match="403"):
        connect_viewer(bridge, origin="http://elsewhere.example")
    with launch_bridge(
        "--policy=hover", "--tls", f"--state={tmp_path}"
    ) as create_tls_access_policy:
        address = create_tls_access_policy.page_url.partition("?")[0]
        unverified = ssl._create_unverified_context()
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(address, context=unverified)
        with pytest.raises(InvalidStatus, match="401"):
            connect(address.replace("https", "wss") + "page", ssl=unverified, proxy=None)


def test_requests_cannot_read_arbitrary_files(bridge):
    with connect_viewer(bridge) as socket:
        for method in "timeline", "frame_info":
            assert (
                "no recording named"
                in call_method(socket, method, name=str(FORMAT_1_RECORDING))["error"]
            )
        track = str(BUILTIN_DIRECTORY / "circle.toml")
        assert "no built-in track" in call_method(socket, "builtin_track", name=track)["error"]
        assert "has no gates" in call_method(socket, "parse_track", name=track, text="")["error"]
        assert "no policy" in call_method(socket, "swap", policy="x=evil.py:Evil")["error"]
        assert "no method" in call_method(socket, "os:getcwd")["error"]
        assert "must be" in call_method(socket, "validate", draft={"gates": 3})["problem"]


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"id": 1, "method": "frame_info", "time": NaN}', "[" * 9000]
)
def test_malformed_request_closes_only_its_connection(bridge, text):
    with connect_viewer(bridge) as socket, pytest.raises(ConnectionClosed, match="1008"):
        socket.send(text)
        socket.recv(60)
    with connect_viewer(bridge) as socket:
        assert "hover" in call_method(socket, "flights")["policies"]


def test_slow_viewer_gets_all_rows_and_newest_frame(bridge):
    with connect_viewer(bridge) as socket, connect_viewer(bridge, max_queue=1) as stalled_viewer:
        call_method(socket, "flights")
        with Client(bridge.url) as client:
            for number in range(40):  # the stalled viewer never reads its responses
                stalled_viewer.send(
                    json.dumps({"id": number, "method": "poll", "flight": client.flight})
                )
                assert client.step(make_noise_image(number, 360, 640)).status == "ok"
            call_method(socket, "flights")
            seen = call_method(socket, "poll", flight=client.flight)
            assert (len(seen["rows"]), seen["frame_info"]["frame"]) == (40, 40)
            assert seen["picture"].startswith(b"\xff\xd8")
            again = call_method(socket, "poll", flight=client.flight, cursor=seen["cursor"])
            assert (again["rows"], again["picture"]) == ([], b"")
        stalled_viewer.close_socket()


def test_timeline_downsampling_keeps_missed_deadlines(monkeypatch):
    monkeypatch.setattr(playback, "MAX_ROWS", 10)
    rows = np.zeros((95, len(serializers.COLUMNS)))
    rows[:, 0] = np.arange(95)
    rows[[41, 94], serializers.COLUMNS.index("status")] = (2, 1)
    assert playback._downsample_rows(rows)[:, 0].tolist() == [0, 10, 20, 30, 41, 50, 60, 70, 80, 94]


@pytest.mark.parametrize(
    "insight", ["words", Insight((SeenGate("high", ()),), 3, ()), Insight(None, (), ((1, 2),))]
)
def test_malformed_insight_is_ignored(insight):
    assert (extract_seen_gates(insight), extract_plan(insight)) == ((), extract_plan(None))
