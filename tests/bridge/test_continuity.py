"""What survives a swap, a fault, an observer and a dropped connection."""

import asyncio
import socket
from types import SimpleNamespace

import pytest

from holeshot.bridge.flights import manager as manager_module
from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client, request
from holeshot.protocol import Hello, RefusedError
from tests.support.bridge import PLUGIN_BRIDGE_ARGUMENTS, PLUGINS_PATH, run_holeshot
from tests.support.flight_manager import create_flight_manager
from tests.support.raw_client import RawClient, make_image, pack_frame, pack_message
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with launch_bridge(
        *PLUGIN_BRIDGE_ARGUMENTS, f"--record={tmp_path_factory.mktemp('recordings')}"
    ) as bridge:
        yield bridge.url


def get_count(reply):
    return round(1000 * reply.control.values[0])


def find_flight(url, flight_id):
    flights = request(url, "list")["flights"]
    return next((flight for flight in flights if flight["flight"] == flight_id), None)


def test_state_crosses_processes_and_replays(url):
    with Client(url, "stateful", lockstep=True) as client:
        replies = [client.step(make_image()) for _ in range(2)]
        client.swap("stateful")
        replies += [client.step(make_image(pixel)) for pixel in (0, 1, 0, 2, 0)]
        [recording] = request(url, "record", flight=client.flight, stop=True)
    assert [reply.status for reply in replies] == ["ok"] * 3 + ["failsafe", "ok", "late", "ok"]
    assert replies[3].cause == "the pose is unknown"
    ok_replies = [reply for reply in replies if reply.status == "ok"]
    assert [get_count(reply) for reply in ok_replies] == [1, 2, 3, 4, 1]
    assert [reply.control.values[1] for reply in ok_replies] == [0, 0, 1, 1, 1]  # airborne
    replay = run_holeshot(
        "replay", recording["path"], f"--policy=stateful={PLUGINS_PATH}:Stateful", "--json"
    )
    assert '"frames": 6, "differing": 0' in replay.stdout, replay.stderr


def test_swap_that_would_lose_state_is_refused(url):
    with Client(url, "echo", lockstep=True) as client:
        client.step(make_image())
        with pytest.raises(RefusedError, match=r"keeps flying echo.*count would be lost"):
            client.swap("stateful")
        assert get_count(client.step(make_image())) == 2


def test_shadow_starts_from_active_state(url):
    with Client(url, "stateful", lockstep=True) as client:
        client.step(make_image())
        client.shadow("stateful")
        client.step(make_image())
        shadow = wait_until(
            lambda: (it := find_flight(url, client.flight)["shadow"])["frames"] and it
        )
    assert shadow["max_difference"][0] == 0


@pytest.mark.parametrize("failure_index", range(5))
def test_broken_insight_changes_no_control(url, failure_index):
    with Client(url, "brokeninsight", lockstep=True) as client:
        replies = [client.step(make_image(failure_index)) for _ in range(5)]
    assert [(reply.status, get_count(reply)) for reply in replies] == [
        ("ok", count) for count in range(1, 6)
    ]
    assert ["insight()" in notice for notice in client.notices] == [True] * (failure_index < 4)


def test_real_vehicle_gets_no_default_or_simulation_only_policy(url):
    with pytest.raises(RefusedError, match="never inherits"):
        Client(url, real_vehicle=True)
    with pytest.raises(RefusedError, match="for simulation only"):
        Client(url, "simulationonly", real_vehicle=True)
    with Client(url, "hover", real_vehicle=True) as client:
        for change in (client.swap, client.shadow):
            with pytest.raises(RefusedError, match="for simulation only"):
                change("simulationonly")


def test_client_resumes_with_state_shadow_and_recording(url):
    with Client(url, "echo") as client:
        flight_id = client.flight
        client.shadow("hover")
        assert get_count(client.step(make_image())) == 1
        with socket.socket(fileno=socket.dup(client.session.connection.fileno)) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)
        reply = wait_until(lambda: (it := client.step(make_image())).status == "ok" and it)
        summary = find_flight(url, flight_id)
        assert (client.flight, get_count(reply)) == (flight_id, summary["frames"])
    assert summary["shadow"]["policy"] == "hover"
    assert summary["recording"]["frames"] == summary["frames"] > 1
    wait_until(lambda: find_flight(url, flight_id) is None, 5)  # the goodbye ends it at once


def test_resume_needs_token_and_replaces_half_open_connection(url):
    with RawClient(url, resumable=True) as first:
        token = first.welcome["resume_token"]
        with RawClient(url, resume_token=token[:-1] + "é") as wrong_token_client:
            assert not wrong_token_client.welcome["resumed"]
        assert token not in str(request(url, "list"))
        with RawClient(url, resume_token=token) as second:
            assert second.welcome == first.welcome | {"resumed": True}
            assert "has resumed" in first.read()["cause"]
            second.send(pack_frame(1) + pack_frame(2)[:-3])  # the connection drops inside a frame
            assert second.read()["status"] == "ok"
        wait_until(lambda: not find_flight(url, first.welcome["flight"])["connected"])
    with RawClient(url, resume_token=token) as third:
        assert third.welcome["resumed"]
        third.send(pack_message({"type": "goodbye"}))


async def test_disconnected_flight_ends_after_resume_timeout(monkeypatch):
    monkeypatch.setattr(manager_module, "RESUME_TIMEOUT_S", 0.01)
    flights = create_flight_manager()
    flight = await flights.open_flight(1, Hello(resumable=True), SimpleNamespace())
    token = flights.get_resume_token(flight)
    flights.disconnect(flight)
    assert not flight.has_ended
    await asyncio.sleep(0.05)
    assert flight.has_ended
    assert flights.resume(token, SimpleNamespace()) is None
