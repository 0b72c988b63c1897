"""Real stream servers and encoders, as processes."""

import contextlib
import subprocess
import time
from pathlib import Path

SYSTEM_PYTHON = "/usr/bin/python3"


def has_rtsp_server():
    probe = "import gi; gi.require_version('GstRtspServer', '1.0')"
    return Path(SYSTEM_PYTHON).exists() and not subprocess.call([SYSTEM_PYTHON, "-c", probe])


@contextlib.contextmanager
def run_process(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as running:
        try:
            yield running
        finally:
            running.kill()


@contextlib.contextmanager
def rtsp_server(port=0, fps=30):
    with run_process(
        SYSTEM_PYTHON, Path(__file__).with_name("rtsp_server.py"), port, fps
    ) as server:
        server.port = int(server.stdout.readline())
        server.url = f"rtsp://127.0.0.1:{server.port}/fpv"
        yield server


def get_age_ms(image, now_s=None):
    """Return the time since the RTSP server captured `image`."""
    timestamp_ms = sum(int(image[15 * band + 7, 32, 1] > 110) << band for band in range(24))
    return (1000 * (now_s or time.monotonic()) - timestamp_ms) % 2**24


def run_ffmpeg(colour, size, *output):
    source = f"color={colour}:size={size}:rate=30"
    return run_process(
        "ffmpeg", "-nostdin", "-v", "fatal", "-re", "-f", "lavfi", "-i", source, *output
    )
