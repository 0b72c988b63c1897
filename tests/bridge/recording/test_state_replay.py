"""Replay of Failsafe replies and of state that crosses a swap."""

from holeshot.bridge.launcher import launch_bridge
from holeshot.bridge.recording.reader import Recording
from holeshot.clients import Client, request
from holeshot.policies import Failsafe, Policy
from holeshot.protocol import Control
from tests.bridge.recording.flights import make_noise_image, run_replay


class Counting(Policy):
    """Returns its frame count, and Failsafe on every third frame."""

    frame_count = 0

    def act(self, frame):
        self.frame_count += 1
        if self.frame_count % 3 == 0:
            return Failsafe("lost")
        return Control.sticks(pitch=self.frame_count / 100)

    def export_state(self):
        return {"frame_count": self.frame_count}

    def import_state(self, state):
        self.frame_count = state["frame_count"]


class NeverFailsafe(Counting):
    """Returns the failsafe's stick values as an ordinary control."""

    def act(self, frame):
        control = super().act(frame)
        return Control.sticks() if isinstance(control, Failsafe) else control


def test_failsafe_and_swapped_state_replay_exactly(tmp_path):
    first, second = (f"--policy={name}={__file__}:Counting" for name in ("first", "second"))
    with (
        launch_bridge(first, second, f"--record={tmp_path}") as bridge,
        Client(bridge.url, lockstep=True) as client,
    ):
        replies = [client.step(make_noise_image(number)) for number in range(4)]
        client.swap("second")
        replies += [client.step(make_noise_image(number)) for number in range(4)]
        [recording] = request(bridge.url, "record", stop=True)
    assert replies[4].control == Control.sticks(pitch=0.05)
    with Recording(recording["path"]) as opened:
        steps = list(opened.steps())
    assert [step.reply.status for step in steps] == [reply.status for reply in replies]
    assert [step.turn.failsafe_cause for step in steps] == ([None, None, "lost"] * 3)[:8]
    summary = run_replay(recording["path"], first, second)
    assert (summary["frames"], summary["differing"], summary["warnings"]) == (8, 0, [])
    summary = run_replay(recording["path"], first, f"--policy=second={__file__}:NeverFailsafe")
    assert (summary["differing"], summary["exit"]) == (1, 1)
