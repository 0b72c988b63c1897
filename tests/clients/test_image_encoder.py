import cv2
import numpy as np
import pytest

from holeshot.clients.handshake import estimate_jitter_s
from holeshot.clients.image_encoder import ImageEncoder
from holeshot.protocol.deadline import get_default_budget_s
from holeshot.protocol.jpeg import decode_jpeg

NOISE = np.random.default_rng(0).integers(0, 256, (45, 80, 3), np.uint8)
IMAGE = cv2.resize(NOISE, (640, 360), interpolation=cv2.INTER_LINEAR)


class SimulatedLink:
    """A FIFO queue on a virtual clock, with a send window and 20 ms of feedback delay."""

    def __init__(self, encoder):
        self.encoder = encoder
        encoder.max_downscale = 4
        self._frame_id = 0
        self._idle_s = 0.0
        self._in_flight = []

    def send_frames(self, frame_count, mbit_per_s):
        """Return each frame's transfer time, which is infinite if it was not sent."""
        transfers_s = []
        for _ in range(frame_count):
            self._frame_id += 1
            now_s = self._frame_id / 60
            while self._in_flight and self._in_flight[0][0] + 0.02 < now_s:
                self.encoder.observe_transfer(*self._in_flight.pop(0)[1:])
            if len(self._in_flight) >= 5:
                transfers_s.append(np.inf)
                continue
            payload = self.encoder.encode_image(self._frame_id, IMAGE)[1]
            self._idle_s = max(self._idle_s, now_s) + 8e-6 * len(payload) / mbit_per_s
            transfers_s.append(self._idle_s - now_s)
            self._in_flight.append((self._idle_s, self._frame_id, transfers_s[-1]))
        return np.array(transfers_s)


def test_encoder_recovers_within_1_s_of_bandwidth_drop_and_upgrades_again():
    link = SimulatedLink(ImageEncoder("auto", 60, is_fast_link=False, is_loopback=False))
    link.send_frames(120, 50)
    assert link.encoder.description.endswith("640x360")
    assert link.send_frames(120, 5)[60:].max() < 0.012
    assert not link.encoder.description.endswith("640x360")
    link.send_frames(360, 50)
    assert link.encoder.description.endswith("640x360")


@pytest.mark.parametrize("is_loopback", [False, True])
def test_raw_ends_when_fast_link_slows_down(is_loopback):
    link = SimulatedLink(ImageEncoder("auto", 60, is_loopback=is_loopback))
    link.send_frames(60, 10_000)
    assert link.encoder.description == "raw"
    assert link.send_frames(240, 100)[-60:].max() < 0.012
    link.send_frames(240, 10_000)
    assert (link.encoder.description == "raw") == is_loopback


@pytest.mark.parametrize("is_loopback", [False, True])
def test_4k_stays_raw_on_fast_link(is_loopback):
    encoder = ImageEncoder("auto", 60, is_loopback=is_loopback)
    image = np.zeros((2160, 3840, 3), np.uint8)
    for frame_id in range(1, 60):
        assert encoder.encode_image(frame_id, image)[0] == "rgb"
        encoder.observe_transfer(frame_id, 0.01)


def test_raw_ends_within_1_s_in_slow_tunnel():
    link = SimulatedLink(ImageEncoder("auto", 60))
    link.send_frames(60, 40)
    assert link.encoder.description != "raw"


@pytest.mark.parametrize("mode", ["raw", "jpeg"])
def test_fixed_modes_do_not_adapt(mode):
    link = SimulatedLink(ImageEncoder(mode, 60))
    link.send_frames(60, 5)
    assert link.encoder.description == {"raw": "raw", "jpeg": "JPEG 90, 640x360"}[mode]


def test_quality_returns_if_delay_does_not_depend_on_size():
    encoder = ImageEncoder("auto", 60, is_fast_link=False)
    for frame_id in range(1, 400):
        encoder.encode_image(frame_id, IMAGE[:32, :32])
        encoder.observe_transfer(frame_id, 0.009)
    assert encoder.description == "JPEG 90, 32x32"


def test_short_outage_does_not_lower_quality():
    encoder = ImageEncoder("auto", 60, is_fast_link=False)
    for frame_id, transfer_s in enumerate([0.001, 0.04, 0.025, 0.01, 0.001] * 5, 1):
        encoder.encode_image(frame_id, IMAGE)
        encoder.observe_transfer(frame_id, transfer_s)
    assert encoder.description == "JPEG 90, 640x360"


@pytest.mark.parametrize(("max_downscale", "size"), [(1, (639, 357)), (4, (160, 90))])
def test_image_is_downscaled_only_as_far_as_bridge_allows(max_downscale, size):
    encoder = ImageEncoder("auto", 60, is_fast_link=False)
    encoder.max_downscale = max_downscale
    for frame_id in range(3):
        _, jpeg, downscale = encoder.encode_image(frame_id, IMAGE[:357, :639])
        encoder.observe_throughput(1)
    assert downscale == max_downscale
    expected = cv2.resize(IMAGE, None, None, 1 / downscale, 1 / downscale, cv2.INTER_AREA)
    expected = expected[: size[1], : size[0]]
    difference = cv2.blur(decode_jpeg(jpeg, size).astype(float) - expected, (9, 9))
    assert np.abs(difference).mean() < 4


def test_default_budget_allows_for_jitter_but_not_retransmissions():
    jitter_s = estimate_jitter_s([0.018, 0.022, 0.02, 0.25])
    assert get_default_budget_s(60, 0.018, jitter_s) == pytest.approx(1 / 60 + 0.018 + 0.01)
    assert get_default_budget_s(60, 0.03, 0.05) == 0.05
    assert estimate_jitter_s([0.0001, 0.005]) == 0
