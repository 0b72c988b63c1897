import socket
import subprocess
import sys

import numpy as np
import pytest

from holeshot.clients import fly
from holeshot.protocol import Control, Frame, Hello, InputError
from tests.support.raw_client import make_image


class RecordingSource:
    def __init__(self):
        self.replies = []
        self.frames = 0

    def hello(self):
        return Hello(fps=50)

    def apply(self, reply):
        self.replies.append(reply)


class SteppedSimulator(RecordingSource):
    time_s = 0.0

    @property
    def done(self):
        return self.frames == 10

    def capture(self):
        assert self.time_s == pytest.approx(self.frames / 50)
        self.frames += 1
        return Frame(make_image(), self.time_s)

    def advance(self, dt_s):
        assert dt_s > 0
        self.time_s += dt_s


class SingleFrameCamera(RecordingSource):
    def __init__(self):
        super().__init__()
        self.read_socket, self.write_socket = socket.socketpair()

    @property
    def done(self):
        return sum(reply.status == "failsafe" for reply in self.replies) == 2

    def fileno(self):
        return self.read_socket.fileno()

    def capture(self):
        self.frames += 1
        return Frame(make_image()) if self.frames == 1 else None


def test_lockstep_applies_each_reply_before_time_passes(bridge):
    tally = fly(simulator := SteppedSimulator(), bridge.url, lockstep=True)
    assert (tally.frames, tally.late_frames) == (10, 0)
    assert [reply.frame_id for reply in simulator.replies[:-1]] == list(range(1, 11))


def test_real_time_flight_is_paced(bridge):
    tally = fly(simulator := SteppedSimulator(), bridge.url)
    assert (tally.frames, simulator.replies[0].status) == (10, "ok")
    assert tally.duration_s >= 0.2


def test_stopped_camera_fails_safe(bridge):
    fly(camera := SingleFrameCamera(), bridge.url)
    assert camera.replies[0].status == "ok"
    assert camera.replies[-2].cause == "no frame from the camera"
    with pytest.raises(InputError, match="cannot run in lockstep"):
        fly(camera, bridge.url, lockstep=True)


class InvalidImages(SteppedSimulator):
    def __init__(self, invalid_image, invalid_ids):
        super().__init__()
        self._invalid_image = invalid_image
        self._invalid_ids = invalid_ids

    def capture(self):
        frame = super().capture()
        return Frame(self._invalid_image) if self.frames in self._invalid_ids else frame


@pytest.mark.parametrize("lockstep", [False, True])
@pytest.mark.parametrize("invalid_image", [np.zeros((0, 0, 3), np.uint8), make_image() / 255, None])
def test_invalid_image_is_skipped_and_counted(bridge, invalid_image, lockstep):
    tally = fly(InvalidImages(invalid_image, {3}), bridge.url, lockstep=lockstep)
    assert (tally.frames, tally.skipped_frames) == (9, 1)


def test_invalid_images_in_lockstep_fail_safe_after_50_ms(bridge):
    fly(source := InvalidImages(None, range(2, 6)), bridge.url, lockstep=True)
    statuses = [reply.status for reply in source.replies[:5]]
    assert statuses == ["ok", "late", "failsafe", "failsafe", "ok"]
    assert "must be a numpy array" in source.replies[3].cause


@pytest.mark.parametrize("error_type", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("lockstep", [False, True])
def test_exception_in_callback_applies_failsafe(bridge, error_type, lockstep):
    def raise_error(reply):
        raise error_type

    with pytest.raises(error_type):
        fly(source := SteppedSimulator(), bridge.url, lockstep=lockstep, on_reply=raise_error)
    assert [reply.status for reply in source.replies] == ["ok", "failsafe"]


def test_normal_exit_applies_failsafe(bridge):
    fly(source := SteppedSimulator(), bridge.url, lockstep=True)
    assert (source.replies[-1].status, source.replies[-1].control) == ("failsafe", Control.sticks())


def test_client_imports_no_inference_library():
    code = "import sys, holeshot.clients; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "holeshot.clients.session" in loaded
    assert not loaded & {"cv2", "numba", "onnxruntime", "scipy", "torch"}
