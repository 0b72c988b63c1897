"""GStreamer's RTSP server and x264, run by the system's Python: rtsp_server.py PORT FPS.

It prints its port. Each 640x360 frame is reddish, and shows the millisecond of its capture as
24 bands down its left edge, beside a moving texture.
"""

import random
import sys
import threading
import time

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

PORT, FPS = sys.argv[1], int(sys.argv[2])
TEXTURE = b"".join(bytes([random.randrange(60, 190)]) * 8 for _ in range(4096))
CHROMA = bytes([100]) * (320 * 180) + bytes([160]) * (320 * 180)


def push_frames(source):
    due_s = time.monotonic()
    frame_count = 0
    while True:
        due_s = max(due_s + 1 / FPS, time.monotonic())
        frame_count += 1
        time.sleep(max(due_s - time.monotonic(), 0))
        timestamp_ms = int(time.monotonic() * 1000)
        shift = 2 * frame_count % 4000
        bands = [
            bytes([200 if timestamp_ms >> band & 1 else 40]) * 64 + TEXTURE[start : start + 576]
            for band in range(24)
            for start in [1000 * band + shift]
        ]
        frame = Gst.Buffer.new_wrapped(b"".join(band * 15 for band in bands) + CHROMA)
        source.emit("push-buffer", frame)


def start_capture(_, media):
    source = media.get_element().get_by_name("camera")
    threading.Thread(target=push_frames, args=(source,), daemon=True).start()


Gst.init(None)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    "( appsrc name=camera is-live=true do-timestamp=true format=time "
    f"caps=video/x-raw,format=I420,width=640,height=360,framerate={FPS}/1 ! "
    "x264enc tune=zerolatency speed-preset=ultrafast key-int-max=30 bitrate=3000 threads=1 ! "
    "rtph264pay name=pay0 config-interval=-1 )"
)
factory.set_shared(True)
factory.connect("media-configure", start_capture)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=PORT)
server.get_mount_points().add_factory("/fpv", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
