import asyncio

import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import AsyncClient, Client, request
from holeshot.protocol import RefusedError
from tests.support.bridge import run_holeshot
from tests.support.raw_client import make_image
from tests.support.waiting import wait_until

PLUGIN_TEMPLATE = """
from holeshot.policies import Policy
from holeshot.protocol import Control

class Mine(Policy):
    def act(self, frame):
        pitch = {}
        return Control.sticks(pitch=pitch)
"""


async def test_every_frame_is_ok_during_swaps(plugin_bridge):
    async with AsyncClient(plugin_bridge.url) as client:
        for policy in ["echo", "hover", "hover", "gatecounter", "hover"]:
            swap = asyncio.create_task(client.swap(policy))
            while not swap.done():
                assert (await client.step(make_image())).status == "ok"
                await asyncio.sleep(0.005)
            await swap
            assert (await client.step(make_image())).policy == policy


@pytest.mark.parametrize(
    ("policy", "expected_text"),
    [
        ("nope", "no policy 'nope'"),
        ("requiresodometry", "keeps flying hover: requiresodometry needs odometry"),
        ("unloadable", "no weights"),
        ("alwaysraises", "never works"),
    ],
)
def test_failed_swap_keeps_active_policy(plugin_bridge, policy, expected_text):
    with Client(plugin_bridge.url) as client:
        with pytest.raises(RefusedError, match=expected_text):
            client.swap(policy)
        reply = client.step(make_image())
    assert (reply.status, reply.policy) == ("ok", "hover")


def test_swap_command_selects_flights_and_keeps_next_gate(plugin_bridge):
    url = plugin_bridge.url
    with Client(url, "gatecounter") as first, Client(url, "gatecounter") as second:
        assert [first.step(make_image()).next_gate for _ in range(3)] == [1, 2, 3]
        assert (
            run_holeshot("swap", "hover", "--bridge", url, "--flight", first.flight).returncode == 0
        )
        assert [client.step(make_image()).policy for client in (first, second)] == [
            "hover",
            "gatecounter",
        ]
        for command in ("swap", "shadow"):
            assert (
                "give --flight ID or --all" in run_holeshot(command, "echo", "--bridge", url).stderr
            )
        assert run_holeshot("swap", "gatecounter", "--bridge", url, "--all").returncode == 0
        assert [client.step(make_image()).next_gate for client in (first, second)] == [4, 2]
    missing = run_holeshot("swap", "hover", "--bridge", url, "--flight", 99999)
    assert (missing.returncode, "no flight 99999" in missing.stderr) == (2, True)


def get_shadow_summary(client, url):
    flights = request(url, "list")["flights"]
    return next(flight["shadow"] for flight in flights if flight["flight"] == client.flight)


def test_shadow_is_compared_and_promoted_with_state(plugin_bridge):
    url = plugin_bridge.url
    with Client(url, "faulty") as client:
        assert (
            run_holeshot("shadow", "echo", "--bridge", url, "--flight", client.flight).returncode
            == 0
        )
        for count in (1, 2, 3):
            assert client.step(make_image(0, 20, 50)).policy == "faulty"
            wait_until(lambda count=count: get_shadow_summary(client, url)["frames"] == count)
        assert get_shadow_summary(client, url)["mean_difference"] == pytest.approx([0.498, 1, 0, 2])
        client.swap("echo")
        assert client.step(make_image()).control.values[0] == 0.004
        assert get_shadow_summary(client, url) is None


def test_hung_shadow_delays_no_reply(plugin_bridge):
    with Client(plugin_bridge.url, budget_s=2) as client:
        client.shadow("slow")
        assert {client.step(make_image(250)).status for _ in range(20)} == {"ok"}
        assert get_shadow_summary(client, plugin_bridge.url)["frames"] == 0
        client.shadow(None)
        assert get_shadow_summary(client, plugin_bridge.url) is None


def test_watch_reloads_only_complete_file(tmp_path):
    file = tmp_path / "my policy.py"
    file.write_text(PLUGIN_TEMPLATE.format(0.1))
    with (
        launch_bridge(f"--policy=mine={file}:Mine", "--watch", "--budget-ms=5000") as bridge,
        Client(bridge.url) as client,
    ):

        def step_pitch():
            reply = client.step(make_image())
            assert reply.status == "ok"
            return reply.control.values[2]

        file.write_text(
            PLUGIN_TEMPLATE.format(0.2).partition("        return")[0]
        )  # valid, but cut short
        wait_until(lambda: step_pitch() == 0.1 and client.notices)
        assert "changed but was not reloaded" in client.notices[0]
        file.write_text(PLUGIN_TEMPLATE.format(0.2))
        wait_until(lambda: step_pitch() == 0.2)
