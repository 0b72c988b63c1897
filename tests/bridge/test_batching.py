import contextlib
import time

import pytest

from holeshot.clients import Client
from tests.support.raw_client import make_image
from tests.support.waiting import wait_until


@pytest.fixture
def clients(plugin_bridge):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Client(plugin_bridge.url, "batched")) for _ in range(4)]


def step_together(clients, pixels):
    """The first client keeps the process busy, so that the others' frames form one batch."""
    clients[0].send(make_image(50))
    time.sleep(0.1)
    for client, pixel in zip(clients[1:], pixels, strict=True):
        client.send(make_image(pixel))
    return [client.receive() for client in clients][1:]


def test_flights_share_one_process_and_batch_with_own_state(clients):
    clients[3].step(make_image())
    replies = step_together(clients, [1, 2, 3])
    assert [reply.control.values[:3] for reply in replies] == [
        (0.001, 3, 1),
        (0.001, 3, 2),
        (0.002, 3, 3),
    ]
    assert len({reply.cause for reply in replies}) == 1


def test_frame_that_fails_batch_fails_only_its_flight(clients):
    replies = step_together(clients, [1, 99, 3])
    assert [reply.status for reply in replies] == ["ok", "failsafe", "ok"]
    assert "scripted fault" in replies[1].cause


def test_lockstep_flight_is_never_batched(plugin_bridge, clients):
    with Client(plugin_bridge.url, "batched", lockstep=True) as lockstep_client:
        replies = step_together([*clients[:3], lockstep_client], [1, 2, 3])
    assert [reply.control.values[1] for reply in replies] == [2, 2, 0]


def test_all_flights_recover_in_one_new_process_after_crash(clients):
    old_pid = clients[0].step(make_image()).cause
    assert "exit code 7" in clients[0].step(make_image(98)).cause
    new_pids = {
        wait_until(
            lambda each=each: (reply := each.step(make_image())).status == "ok" and reply
        ).cause
        for each in clients
    }
    assert len(new_pids - {old_pid}) == len(new_pids) == 1
