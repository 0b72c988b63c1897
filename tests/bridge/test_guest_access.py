"""Another OS user on a loopback bridge."""

import socket

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from holeshot.bridge import peer_identity
from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client, request
from holeshot.protocol import RefusedError
from tests.bridge.test_auth import get_http_status
from tests.support.other_user import connect_as_user, requires_root
from tests.support.raw_client import make_image

GUEST = 60001
SECOND_GUEST = 60002
pytestmark = requires_root


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("shared_host")


@pytest.fixture(scope="module")
def shared_bridge(directory):
    with launch_bridge("--policy=hover", f"--state={directory}", f"--record={directory}") as bridge:
        yield bridge


@pytest.mark.parametrize("url_name", ["url", "ws_url"])
def test_guest_controls_only_its_own_flights(shared_bridge, directory, url_name):
    url = getattr(shared_bridge, url_name)
    with Client(url, lockstep=True) as owner:
        owner_file = request(url, "record", flight=owner.flight)[0]["file"]
        with connect_as_user(GUEST), Client(url, lockstep=True) as guest:
            assert guest.step(make_image()).status == "ok"
            assert [each["flight"] for each in request(url, "list")["flights"]] == [guest.flight]
            guest.swap("hover")
            [recording] = request(url, "record", stop=True)
            assert recording["flight"] == guest.flight
            assert request(url, "fetch", file=recording["file"]).startswith(b"\x89MCAP")
            for action in "swap", "shadow", "record":
                with pytest.raises(RefusedError, match="another OS user"):
                    request(url, action, flight=owner.flight, policy="hover")
            with pytest.raises(RefusedError, match="another OS user"):
                request(url, "fetch", file=owner_file)
            with connect_as_user(SECOND_GUEST):
                assert request(url, "list")["flights"] == []
                with pytest.raises(RefusedError, match="another OS user"):
                    request(url, "fetch", file=recording["file"])
            url_with_token = f"{url}?token={(directory / 'token').read_text()}"
            assert request(url_with_token, "swap", flight=owner.flight, policy="hover")


def test_guest_needs_the_token_for_metrics_and_web_ui(shared_bridge, directory):
    token = (directory / "token").read_text()
    assert (directory / "token").stat().st_mode & 0o777 == 0o600
    assert get_http_status(shared_bridge, "/") == get_http_status(shared_bridge, "/metrics") == 200
    with connect_as_user(GUEST):
        assert get_http_status(shared_bridge, "/healthz") == 200
        for path in "/", "/metrics":
            assert (
                get_http_status(shared_bridge, path)
                == get_http_status(shared_bridge, f"{path}?token=x")
                == 401
            )
            assert get_http_status(shared_bridge, f"{path}?token={token}") == 200
        with pytest.raises(InvalidStatus, match="401"):
            connect(f"{shared_bridge.ws_url}/page", proxy=None)
        with connect(f"{shared_bridge.ws_url}/page?token={token}", proxy=None) as viewer:
            assert viewer.response.status_code == 101


@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_peer_user_is_found_until_its_socket_closes(host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        with connect_as_user(GUEST):
            client = socket.create_connection((host, server.getsockname()[1]))
        with server.accept()[0] as accepted:
            addresses = accepted.getpeername(), accepted.getsockname()
            assert peer_identity.find_peer_user_id(*addresses) == GUEST
            client.close()
            assert peer_identity.find_peer_user_id(*addresses) is None


def test_process_scan_finds_own_connection():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            addresses = client.getsockname(), client.getpeername()
            assert peer_identity.is_own_connection(*addresses)
        assert not peer_identity.is_own_connection(*addresses)
