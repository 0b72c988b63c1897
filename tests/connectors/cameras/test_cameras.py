"""Streams from real servers and encoders, devices, files, and `holeshot camera`."""

import contextlib
import json
import select
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from holeshot.bridge.launcher import launch_bridge
from holeshot.cli import connector_runner, options
from holeshot.clients import fly
from holeshot.connectors.cameras.camera_clients import LiveCameraSource
from holeshot.connectors.cameras.capture import CameraCapture
from holeshot.connectors.common.state_buffer import SENDER_MAX_DRIFT
from holeshot.protocol import Hello, LinkError
from holeshot.protocol.clock_offset import ClockOffsetEstimator
from tests.support.commands import has_logged, run_holeshot, start_holeshot
from tests.support.fakes import streams
from tests.support.fakes.servers import FakeHttpCamera, find_free_udp_port, reserve_closed_port
from tests.support.waiting import wait_until

BROWN, BLUE = (200, 100, 50), (30, 60, 220)
PROBES = Path(__file__).parents[2] / "support/probe_policies.py"
H264 = ("-c:v", "libx264", "-preset", "ultrafast", "-tune", "zerolatency", "-g", "5")
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs: apt install ffmpeg")


def open_capture(source, skipped=None, **mode):
    def try_open():
        with contextlib.suppress(LinkError):  # the server is still starting
            return CameraCapture(source, Counter() if skipped is None else skipped, **mode)

    return contextlib.closing(wait_until(try_open))


def take_image_of_colour(capture, colour):
    captured = capture.take_image()
    return captured and np.abs(captured.image[20, 20] - np.array(colour)).max() < 6 and captured


def make_flat_image(colour, width=64, height=36):
    return np.full((height, width, 3), colour, np.uint8)


def test_rtsp_gives_newest_frame_and_reconnects():
    if not streams.has_rtsp_server():
        pytest.skip("needs: apt install gir1.2-gst-rtsp-server-1.0 python3-gi")
    skipped = Counter()
    with streams.rtsp_server() as server, open_capture(server.url, skipped) as capture:
        assert capture.size == (640, 360)
        red, green, blue = wait_until(capture.take_image).image.mean(axis=(0, 1))
        assert red > green > blue

        def is_fresh_after_pause():
            time.sleep(0.6)
            return (captured := capture.take_image()) and streams.get_age_ms(captured.image) < 300

        wait_until(is_fresh_after_pause)
        server.kill()
        assert server.url in wait_until(lambda: capture.fault_reason)
        capture.take_image()
        with streams.rtsp_server(server.port):
            wait_until(capture.take_image)
            assert capture.fault_reason is None and skipped["camera outages"] >= 1


@needs_ffmpeg
@pytest.mark.parametrize("kind", ["udp", "rtp", "http"])
def test_stream_keeps_colours_and_initial_size(kind, tmp_path):
    source = address = f"{kind}://127.0.0.1:{find_free_udp_port()}"
    output = (*H264, "-f", "mpegts", address)
    if kind == "http":
        with reserve_closed_port() as host_port:
            source = f"http://{host_port}/"
        output = ("-pix_fmt", "yuvj420p", "-f", "mpjpeg", "-listen", "1", source)
    elif kind == "rtp":
        source = tmp_path / "camera.SDP"
        media = f"m=video {address.rpartition(':')[2]} RTP/AVP 96\na=rtpmap:96 H264/90000"
        source.write_text(
            f"v=0\no=- 0 0 IN IP4 127.0.0.1\ns=-\nc=IN IP4 127.0.0.1\nt=0 0\n{media}\n"
        )
        output = (*H264, "-f", "rtp", address)
    with (
        streams.run_ffmpeg("0xC86432", "320x180", *output) as first,
        open_capture(str(source)) as capture,
    ):
        assert wait_until(lambda: take_image_of_colour(capture, BROWN))
        assert kind == "http" or capture.fps == pytest.approx(30, abs=10)
        first.kill()
        with streams.run_ffmpeg("0x1E3CDC", "640x360", *output):
            assert wait_until(lambda: take_image_of_colour(capture, BLUE)).image.shape == (
                180,
                320,
                3,
            )


def test_backlog_counts_as_age_and_clock_drift_does_not():
    backlogged = ClockOffsetEstimator(SENDER_MAX_DRIFT)
    slow = ClockOffsetEstimator(SENDER_MAX_DRIFT)
    for frame in range(300):
        late_s = frame / 29 - backlogged.to_local_s(7 + frame / 30, frame / 29, backlog=True)
        assert slow.to_local_s(7 + frame / 30, frame / 29) == pytest.approx(frame / 29)
    assert late_s == pytest.approx(299 / 29 - 299 / 30)
    assert backlogged.to_local_s(0.0, 11.0, backlog=True) == 11.0  # the sender has restarted


def test_device_is_drained_and_reopened(monkeypatch):
    """No USB camera can be had in a test, so this fakes OpenCV's capture."""
    requested, connected_colours = {}, [BROWN]

    class Capture:
        def __init__(self, index):
            requested["index"] = index

        def isOpened(self):
            return bool(connected_colours)

        def grab(self):
            time.sleep(0.005)
            self._colours = list(connected_colours)
            return bool(self._colours)

        def retrieve(self):
            return True, make_flat_image(self._colours[0][::-1])

        set, release = requested.__setitem__, requested.copy

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    with open_capture("2", size=(64, 36), fps=90) as capture:
        assert (
            requested["index"],
            requested[cv2.CAP_PROP_FRAME_WIDTH],
            requested[cv2.CAP_PROP_FPS],
        ) == (
            2,
            64,
            90,
        )
        assert select.select([capture], (), (), 30)[0] and take_image_of_colour(capture, BROWN)
        connected_colours.clear()
        wait_until(lambda: capture.fault_reason and "plug it in" in capture.fault_reason)
        connected_colours.append(BLUE)
        wait_until(lambda: take_image_of_colour(capture, BLUE))


def test_stopped_camera_gives_failsafe(bridge):
    with (
        FakeHttpCamera(lambda: make_flat_image(BROWN)) as camera,
        open_capture(camera.url) as capture,
    ):
        frame_source, causes = LiveCameraSource(capture, None, Counter()), []

        def handle_reply(reply):
            causes.append(reply.cause)
            if reply.status == "ok":
                camera.close()
            frame_source.stopped = (
                None in causes and reply.status == "failsafe" and bool(capture.fault_reason)
            )

        fly(frame_source, bridge.url, on_reply=handle_reply)
    assert "no frame from the camera" in causes


@pytest.fixture(scope="module")
def colour_bridge():
    with launch_bridge(f"--policy=colour={PROBES}:PixelProbe", "--budget-ms=5000") as running:
        yield running


def test_command_replies_to_each_image_of_directory(colour_bridge, tmp_path):
    for name, colour in {"2.png": BROWN, "10 é.JPG": BLUE}.items():
        (tmp_path / name).write_bytes(cv2.imencode(name[-4:], make_flat_image(colour[::-1]))[1])
    (tmp_path / "3.png").write_bytes(b"cut off")
    result = run_holeshot("camera", tmp_path, "--bridge", colour_bridge.url, "--json", "--lockstep")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["image"], line["status"]) for line in lines] == [
        ("2.png", "ok"),
        ("10 é.JPG", "ok"),
    ]
    assert np.array([line["values"][:3] for line in lines]) == pytest.approx(
        np.divide([BROWN, BLUE], 255), abs=0.02
    )
    assert (
        result.returncode == 0
        and "3.png is damaged" in result.stderr
        and "1 unusable" in result.stderr
    )


def test_command_plays_video_at_its_frame_rate(colour_bridge, tmp_path):
    with av.open(tmp_path / "lap.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 25, width=64, height=36)
        for frame in [*[av.VideoFrame.from_ndarray(make_flat_image(BLUE), "rgb24")] * 5, None]:
            video.mux(stream.encode(frame and frame.reformat(format="yuv420p")))
    result = run_holeshot(
        "camera", tmp_path / "lap.mp4", "--bridge", colour_bridge.url, "--camera", "90"
    )
    assert "25 fps" in result.stderr and "5 frames" in result.stderr
    assert result.stdout.splitlines()[-1].startswith("4  ok   throttle +0.1")


def test_sigint_ends_stream_with_summary(colour_bridge):
    with (
        FakeHttpCamera(lambda: make_flat_image(BROWN)) as camera,
        start_holeshot("camera", camera.url, "--bridge", colour_bridge.url) as command,
    ):
        assert " throttle +0.7" in command.stdout.readline()
        command.send_signal(signal.SIGINT)
        assert command.wait() == 0
        wait_until(lambda: any("capture to control" in line for line in command.stderr_lines))
        assert has_logged(command, "colour answers")


def test_default_bridge_and_image_policy_are_selected(monkeypatch, capsys):
    with reserve_closed_port() as address:
        monkeypatch.setattr(options, "DEFAULT_BRIDGE", f"tcp://{address}")
        with connector_runner.connect_or_start_bridge(
            None, None, f"corners={PROBES}:PixelProbe"
        ) as own_url:
            monkeypatch.setattr(options, "DEFAULT_BRIDGE", own_url)
            with connector_runner.connect_or_start_bridge(None, None, "hover") as found_url:
                assert (
                    found_url == own_url
                    and connector_runner.select_policy(found_url, None, Hello()) == "sticks"
                )
    assert "corners needs a course, so sticks flies" in capsys.readouterr().err


def test_errors_name_source_without_password(bridge, tmp_path):
    with reserve_closed_port() as address:
        for source, message in {
            f"rtsp://pilot:hunter2@{address}/fpv?key=hunter2": f"no video from rtsp://{address}/fpv",
            tmp_path / "lap.mp4": "there is no file or directory",
            "/dev/video999": "cannot open camera /dev/video999",
        }.items():
            result = run_holeshot("camera", source, "--bridge", bridge.url)
            assert (
                result.returncode == 2
                and message in result.stderr
                and "hunter2" not in result.stderr
            )
