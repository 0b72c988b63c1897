"""Version 1 of the wire: a 0.1.0 client against this bridge, and this client against its bytes."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from holeshot.clients import Client
from holeshot.protocol import Control, RefusedError
from tests.golden.harness import (
    FILES,
    FRAME,
    HELLO,
    connect,
    flatten,
    list_keys,
    read_message,
    split_message,
)

# Measurements and identifiers, of which only the type is compared.
VOLATILE_PREFIXES = (".flight", ".bridge", ".stages_s", ".sent_s", ".age_s", ".round_trip_s")
# Keys that hold their default, and the ping's padding. A sender may leave them out.
OPTIONAL_PATHS = {".version", ".encoding", ".end"}


def load_message(name):
    return (FILES / "wire" / f"{name}.bin").read_bytes()


def assert_matches_golden(message, name, ignored=()):
    """Assert that `message` has the golden message's keys and values. It may have more keys."""
    header, payload = split_message(message)
    expected_header, expected_payload = split_message(load_message(name))
    assert payload == expected_payload
    actual = flatten(header)
    for path, expected in flatten(expected_header).items():
        if expected is None or path in OPTIONAL_PATHS - actual.keys():
            continue
        assert path in actual, f"{name}: {path} is missing"
        if path.startswith((*VOLATILE_PREFIXES, *ignored)):
            assert type(actual[path]) is type(expected), f"{name}: {path}"
        else:
            assert actual[path] == expected, f"{name}: {path}"


def exchange(stream, name):
    """Send a golden message and return the next message that is not a notice."""
    stream.write(load_message(name))
    stream.flush()
    while split_message(message := read_message(stream))[0]["type"] == "notice":
        pass
    return message


def test_bridge_answers_released_client(golden_bridge):
    with connect(golden_bridge["url"]) as stream:
        assert_matches_golden(exchange(stream, "ping"), "pong")
        assert_matches_golden(exchange(stream, "hello"), "welcome")
        assert_matches_golden(exchange(stream, "frame-1"), "reply-1")
        assert_matches_golden(exchange(stream, "frame-2"), "reply-2")
        with connect(golden_bridge["url"]) as request_stream:
            listing = split_message(exchange(request_stream, "request-list"))[0]
    assert list_keys(listing) >= list_keys(split_message(load_message("done-list"))[0])


def test_bridge_reports_fault_to_released_client(golden_bridge):
    with connect(golden_bridge["url"]) as stream:
        exchange(stream, "hello-minimal")
        stream.write(load_message("frame-jpeg"))
        stream.flush()
        messages = {}
        while not messages.keys() >= {"reply", "notice"}:
            message = read_message(stream)
            messages[split_message(message)[0]["type"]] = message
    assert_matches_golden(messages["reply"], "reply-failsafe", ignored=[".cause"])
    assert_matches_golden(messages["notice"], "notice", ignored=[".text"])
    assert "white frame" in split_message(messages["notice"])[0]["text"]


def test_bridge_refuses_released_client_with_error(golden_bridge):
    with connect(golden_bridge["url"]) as stream:
        assert_matches_golden(exchange(stream, "hello-refused"), "error", ignored=[".cause"])


def play_released_bridge(server, responses):
    """Serve one connection from golden messages, and return the messages received by type."""
    received = {}
    connection, _ = server.accept()
    with connection, connection.makefile("rb") as stream:
        while message := read_message(stream):
            message_type = split_message(message)[0]["type"]
            received.setdefault(message_type, []).append(message)
            if message_type == "ping":
                connection.sendall(message.replace(b"ping", b"pong"))
            elif responses.get(message_type):
                connection.sendall(b"".join(map(load_message, responses[message_type].pop(0))))
    return received


@pytest.fixture
def released_bridge():
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as executor:
        server.settimeout(60)
        url = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        yield lambda **responses: (url, executor.submit(play_released_bridge, server, responses))


def test_client_flies_against_released_bridge(released_bridge):
    url, session = released_bridge(hello=[["welcome"]], frame=[["notice", "reply-1"], ["reply-2"]])
    with Client(url, hello=HELLO, encoding="raw") as client:
        reply = client.step(FRAME)
        client.step(replace(FRAME, captured_s=2.0))
        assert client.policy == "mirror"
        assert "white frame" in client.notices[0]
    assert reply.control == Control.rates(0.5, 1.0, 1.125, 1.25)
    assert (reply.status, reply.policy, reply.next_gate) == ("ok", "mirror", 2)
    received = session.result()
    assert_matches_golden(received["ping"][0], "ping")
    assert_matches_golden(received["hello"][0], "hello")
    assert_matches_golden(received["frame"][0], "frame-1")


def test_client_raises_released_error(released_bridge):
    url, _ = released_bridge(hello=[["error"]])
    with pytest.raises(RefusedError, match="absent"):
        Client(url, "absent")
