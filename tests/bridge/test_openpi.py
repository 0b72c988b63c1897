"""The unmodified openpi-client against the bridge."""

import contextlib
import pickle
import ssl
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import msgpack
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import request
from tests.support.waiting import wait_until

WebsocketClientPolicy = pytest.importorskip(
    "openpi_client.websocket_client_policy"
).WebsocketClientPolicy
pytestmark = pytest.mark.filterwarnings("ignore:connect.. must be used:DeprecationWarning")
PROBES = Path(__file__).parents[1] / "support/probe_policies.py"
CHUNK_POLICIES = PROBES.with_name("chunk_policies.py")
IMAGE = np.full((36, 64, 3), (204, 102, 51), np.uint8)
EXPECTED_ACTIONS = np.array([[0.8, 0.4, 0.2, 0.8]])


@pytest.fixture(scope="module")
def probe_bridge():
    policies = f"--policy=colour={PROBES}:PixelProbe", f"--policy=slow={PROBES}:SlowPixelProbe"
    policies += (
        f"--policy=ramp={CHUNK_POLICIES}:Ramp",
        f"--policy=arrays={CHUNK_POLICIES}:ArrayProbe",
    )
    with launch_bridge(*policies, "--budget-ms=5000") as bridge:
        yield bridge


@contextlib.contextmanager
def connect_client(url, **settings):
    client = WebsocketClientPolicy(url, **settings)
    with client._ws:
        yield client


@pytest.fixture(scope="module")
def probe_client(probe_bridge):
    with connect_client("127.0.0.1", port=urlsplit(probe_bridge.ws_url).port) as client:
        yield client


@pytest.mark.parametrize(
    "observation",
    [
        {"image": IMAGE},
        {"observation/image": IMAGE, "observation/wrist_image": 0 * IMAGE, "prompt": "fly"},
        {"images": {"fpv": IMAGE.transpose(2, 0, 1)}, "state": np.zeros(7), "step": np.int64(3)},
        {"image": np.dstack([IMAGE, IMAGE[..., 0]])},
    ],
)
def test_actions_follow_control_order(probe_client, observation):
    response = probe_client.infer(observation)
    assert response["actions"].shape == (1, 4) and response["actions"] == pytest.approx(
        EXPECTED_ACTIONS
    )
    assert (response["status"], response["kind"], response["policy"]) == ("ok", "sticks", "colour")
    assert response["server_timing"]["infer_ms"] > 0


def test_action_chunk_broker_gets_actions(probe_client):
    from openpi_client.action_chunk_broker import ActionChunkBroker

    assert ActionChunkBroker(probe_client, 1).infer({"image": IMAGE})["actions"] == pytest.approx(
        EXPECTED_ACTIONS[0]
    )


def encode_array(**fields):
    return {b"__ndarray__": True, **{name.encode(): value for name, value in fields.items()}}


@pytest.mark.parametrize(
    ("observation", "expected_text"),
    [
        ({"left": IMAGE, "right": IMAGE}, r"under 'image'.*has \['left', 'right'\]"),
        ({"state": [1, 2]}, r"has \['state'\]"),
        ({"image": IMAGE / 255}, "must be RGB as uint8"),
        ({"image": IMAGE[:0]}, "outside the limits"),
        ({"image": encode_array(dtype="|O", shape=[1, 1, 3], data=pickle.dumps(1))}, "must be RGB"),
        ({"image": encode_array(dtype="|u1", shape=[9000, 9000, 3], data=b"abc")}, "do not match"),
        ([IMAGE], "must be a msgpack map"),
    ],
)
def test_invalid_observation_raises_and_connection_stays_usable(
    probe_client, observation, expected_text
):
    with pytest.raises(RuntimeError, match=expected_text):
        probe_client.infer(observation)
    assert probe_client.infer({"image": IMAGE})["actions"] == pytest.approx(EXPECTED_ACTIONS)


def test_invalid_msgpack_gets_one_error_each(probe_client):
    for message in (b"\xc1", "text", msgpack.packb({"a": 1})[:-1]):
        probe_client._ws.send(message)
        assert "msgpack map" in probe_client._ws.recv()


def test_slow_policy_gets_failsafe_without_shifting_replies(probe_bridge):
    with connect_client(f"{probe_bridge.ws_url}/?policy=slow&budget_ms=200") as slow:
        assert slow.get_server_metadata()["budget_ms"] == 200
        response = slow.infer({"image": 0 * IMAGE})  # which takes it a second
        assert response["status"] == "failsafe" and not response["actions"].any()
        response = wait_until(lambda: (it := slow.infer({"image": IMAGE}))["status"] == "ok" and it)
        assert response["actions"] == pytest.approx(EXPECTED_ACTIONS)
    wait_until(
        lambda: all(f["policy"] != "slow" for f in request(probe_bridge.url, "list")["flights"])
    )


@pytest.mark.parametrize("options", ["", "&controls=rates"])
def test_failsafe_of_rates_policy_has_hover_thrust(plugin_bridge, options):
    url = f"{plugin_bridge.ws_url}/?policy=faulty&lockstep=1&max_thrust_mps2=19.62{options}"
    with connect_client(url) as faulty:
        response = faulty.infer({"image": np.ones_like(IMAGE)})
    assert (response["status"], response["kind"]) == ("failsafe", "rates")
    assert response["actions"][0] == pytest.approx([0.5, 0, 0, 0], abs=1e-3)


def test_refused_flight_raises_with_cause(bridge):
    for query, expected_text in {
        "policy=corners": "needs camera and course",
        "real_vehicle=1": "never inherits",
        "polcy=a": "use policy",
    }.items():
        with (
            connect_client(f"{bridge.ws_url}/?{query}") as refused,
            pytest.raises(RuntimeError, match=expected_text),
        ):
            refused.infer({"image": IMAGE})


def test_tls_bridge_requires_token_and_defaults_to_sticks(tmp_path, monkeypatch):
    with launch_bridge("--tls", f"--state={tmp_path}") as tls_bridge:
        parts = urlsplit(tls_bridge.ws_url)
        (tmp_path / "bridge.pem").write_text(
            ssl.get_server_certificate((parts.hostname, parts.port))
        )
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "bridge.pem"))
        url, token = f"wss://{parts.netloc}/?lockstep=1", parse_qs(parts.query)["token"][0]
        with pytest.raises(InvalidStatus, match="401"):
            WebsocketClientPolicy(url, api_key="guess")
        with connect_client(url, api_key=token) as client:
            response = client.infer({"image": IMAGE})
    assert (response["policy"], response["status"]) == ("sticks", "ok")


def test_action_chunk_broker_plays_chunk_then_fallback(probe_bridge):
    from openpi_client.action_chunk_broker import ActionChunkBroker

    with connect_client(f"{probe_bridge.ws_url}/?policy=ramp&horizon=8&lockstep=1") as client:
        broker = ActionChunkBroker(client, 8)
        actions = np.array([broker.infer({"image": IMAGE})["actions"] for _ in range(9)])
    assert actions[:, 2] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5, 0.5, 0.5, 0, 0.1])
    assert actions[4:8, 3] == pytest.approx([0.6, 0.4, 0.2, 0])


def test_all_numeric_arrays_reach_the_policy(probe_bridge):
    observation = {
        "image": IMAGE,
        "cameras": {"down": IMAGE.transpose(2, 0, 1)},
        "depth_m": np.full((4, 6), 0.5),
        "rpm": np.array([0, 0.25], ">f4"),
        "prompt": np.array(["fly"]),
    }
    with connect_client(f"{probe_bridge.ws_url}/?policy=arrays") as client:
        assert client.infer(observation)["actions"][0] == pytest.approx([0.2, 0.5, 0.25, 0])
