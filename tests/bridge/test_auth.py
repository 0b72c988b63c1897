import http.client
import ssl
from urllib.parse import parse_qs, urlsplit

import pytest

from holeshot.bridge.auth import is_loopback
from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client, request
from holeshot.protocol import InputError, LinkError, RefusedError
from tests.support.raw_client import make_image


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="module")
def secure(state):
    arguments = ["--policy=hover", "--budget-ms=5000", "--tls", "--state", state]
    with (state / "log").open("w") as log, launch_bridge(*arguments, log=log.fileno()) as bridge:
        yield bridge


def get_token(bridge):
    return parse_qs(urlsplit(bridge.url).query)["token"][0]


def get_http_status(bridge, path, certificate=None, **headers):
    address = urlsplit(bridge.page_url).netloc
    if certificate:
        context = ssl.create_default_context(cafile=certificate)
        connection = http.client.HTTPSConnection(address, context=context)
    else:
        connection = http.client.HTTPConnection(address)
    connection.request("GET", path, headers=headers)
    status = connection.getresponse().status
    connection.close()
    return status


def test_is_loopback_accepts_only_loopback_hosts():
    assert all(map(is_loopback, ["127.0.0.1", "::1", "localhost"]))
    assert not any(map(is_loopback, ["0.0.0.0", "::", "", "gpu-host", "localhost.example"]))


@pytest.mark.parametrize("which", ["url", "ws_url"])
def test_tls_requires_token_and_fingerprint(secure, state, which):
    url = getattr(secure, which)
    token = get_token(secure)
    with Client(url) as client:
        assert client.step(make_image(size=(720, 1280))).status == "ok"
    for wrong in (url.replace(token, "x" * 32), url.replace(f"token={token}&", "")):
        with pytest.raises(RefusedError, match="token is missing or wrong"):
            Client(wrong)
        with pytest.raises(RefusedError, match="token is missing or wrong"):
            request(wrong, "list")
    with pytest.raises(LinkError, match="fingerprint is not the URL") as caught:
        Client(url[:-4] + "beef")
    with pytest.raises(LinkError, match="no TLS"):
        Client(url.partition("&")[0])
    assert "flight opened" in (log := (state / "log").read_text())
    assert token not in log + str(caught.value)


def test_token_is_never_sent_unencrypted(secure):
    with pytest.raises(InputError, match="unencrypted"):
        Client(secure.url.replace("tls", "tcp", 1))
    with pytest.raises(LinkError, match="needs tls://"):
        Client(secure.url.replace("tls", "tcp", 1).partition("?")[0])


def test_all_routes_except_healthz_require_token(secure, state):
    certificate = state / "certificate.pem"
    token = get_token(secure)
    assert get_http_status(secure, "/healthz", certificate) == 200
    assert {
        get_http_status(secure, path, certificate) for path in ("/", "/metrics", "/fly", "/x")
    } == {401}
    assert get_http_status(secure, f"/metrics?token={token}", certificate) == 200
    assert get_http_status(secure, "/metrics", certificate, Authorization=f"Bearer {token}") == 200


def test_credentials_are_private_persistent_and_replaceable(secure, state, tmp_path):
    assert {(state / name).stat().st_mode & 0o777 for name in ("token", "key.pem")} == {0o600}
    with launch_bridge("--policy=hover", "--tls", "--state", state) as again:
        assert urlsplit(again.url).query == urlsplit(secure.url).query
    own = ["--certificate", state / "certificate.pem", "--key", state / "key.pem"]
    with launch_bridge("--policy=hover", "--state", tmp_path, *own) as other:
        assert other.url[-64:] == secure.url[-64:]
        assert get_token(other) != get_token(secure)


def test_cross_origin_request_is_refused_on_loopback(bridge):
    assert get_http_status(bridge, "/metrics", Origin=bridge.page_url.rstrip("/")) == 200
    for origin in ("http://other.example", "http://127.0.0.1:1", "null"):
        assert get_http_status(bridge, "/fly", Origin=origin, Upgrade="websocket") == 403
    assert (
        get_http_status(bridge, "/metrics", Host="other.example", Origin="http://other.example")
        == 403
    )
