"""One flight of link.py, run in the drone's namespace: `link_client.py PATH ADDRESS SECONDS`.

It sends the start of `circle` at 640x360 and 60 fps, and prints each frame's outcome as JSON. The
peers get the same JPEGs as `encoding="jpeg"`, and run the `corners` detector on them. They are
pipelined too: ZeroMQ with a DEALER socket, and openpi's blocking client with four connections.
"""

import json
import logging
import queue
import sys
import threading
import time
from dataclasses import replace

import numpy as np

from holeshot.clients import Client
from holeshot.clients.image_encoder import ImageEncoder
from holeshot.evaluation.latency_benchmark import render_start_frame

FPS = 60
OPENPI_CONNECTION_COUNT = 4
ZEROMQ_WINDOW = 5


def generate_ticks(seconds):
    """Yield each frame's index and the time of the next frame."""
    print("flying", flush=True)
    start_s = time.perf_counter()
    for index in range(round(seconds * FPS)):
        yield index, start_s + (index + 1) / FPS


def fly_holeshot(url, encoding, seconds, hello, frame):
    outcomes = {}
    with Client(url, "corners", hello=hello, encoding=encoding) as client:
        watchdog = client.session.watchdog
        watchdog.has_hold_timer = True  # as in fly()
        failsafe_count = 0
        for index, next_s in generate_ticks(seconds):
            imu = tuple(replace(sample, time_s=index / FPS) for sample in frame.imu[-1:])
            client.send(frame, captured_s=index / FPS, imu=imu)
            while time.perf_counter() < next_s:
                reply = client.receive(min(next_s, watchdog.hold_due_s))
                reply = reply or watchdog.expire_hold(time.perf_counter(), "")
                if reply and reply.status == "ok":
                    outcomes[reply.frame_id - 1] = reply.latency_s
                failsafe_count += bool(reply and reply.status == "failsafe" and outcomes)
        link = client.link
        return outcomes, {
            "budget_s": client.budget_s,
            "failsafes": failsafe_count,
            "link": link and f"{link.transport}, {link.encoding}, {link.mbit_per_s:.1f} Mbit/s",
        }


def fly_zeromq(address, seconds, encode):
    import zmq

    dealer = zmq.Context.instance().socket(zmq.DEALER)
    dealer.linger = 0
    dealer.connect(f"tcp://{address}")
    dealer.send_multipart([b"", encode()])
    dealer.recv_multipart()
    outcomes = {}
    pending = []
    for index, next_s in generate_ticks(seconds):
        if len(pending) < ZEROMQ_WINDOW:
            pending.append((index, time.perf_counter()))
            dealer.send_multipart([b"", encode()])
        while (remaining_s := next_s - time.perf_counter()) > 0:
            if dealer.poll(max(1000 * remaining_s, 1)):
                dealer.recv_multipart()
                answered_index, sent_s = pending.pop(0)
                outcomes[answered_index] = time.perf_counter() - sent_s
    return outcomes


def fly_openpi(address, seconds, encode):
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    host, port = address.split(":")
    idle_clients = queue.SimpleQueue()
    for _ in range(OPENPI_CONNECTION_COUNT):
        idle_clients.put(WebsocketClientPolicy(host, int(port)))
    outcomes = {}

    def send_frame(client, index, start_s):
        client.infer({"jpeg": np.frombuffer(encode(), np.uint8)})
        outcomes[index] = time.perf_counter() - start_s
        idle_clients.put(client)

    for index, next_s in generate_ticks(seconds):
        if not idle_clients.empty():
            arguments = idle_clients.get(), index, time.perf_counter()
            threading.Thread(target=send_frame, args=arguments, daemon=True).start()
        time.sleep(max(next_s - time.perf_counter(), 0))
    return dict(outcomes)


def main():
    logging.disable()
    path, address, seconds = sys.argv[1], sys.argv[2], float(sys.argv[3])
    hello, frame = render_start_frame(640, 360, FPS)
    encoder = ImageEncoder("jpeg", FPS)
    details = {}
    if path in ("zeromq", "openpi"):
        fly_peer = fly_zeromq if path == "zeromq" else fly_openpi
        outcomes = fly_peer(address, seconds, lambda: encoder.encode_image(0, frame.image)[1])
    else:
        encoding = "jpeg" if path.endswith("jpeg") else "auto"
        outcomes, details = fly_holeshot(address, encoding, seconds, hello, frame)
    latencies_s = [outcomes.get(index) for index in range(round(seconds * FPS))]
    print(json.dumps({"latencies_s": latencies_s, **details}), flush=True)


if __name__ == "__main__":
    main()
