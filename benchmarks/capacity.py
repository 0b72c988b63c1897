"""How many flights at 60 fps a bridge admits, and how many of their frames are late.

All flights connect together. Example: python benchmarks/capacity.py --policy corners --flights 8
"""

import argparse
import contextlib
import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client
from holeshot.clients.connection import wait_for_sockets
from holeshot.protocol import Camera, Frame, Hello, RefusedError

FPS = 60
WARMUP_S = 1.0  # not counted


def create_input(policy, width, height):
    if policy in ("corners", "pencilnet"):
        from holeshot.evaluation.latency_benchmark import render_start_frame

        return render_start_frame(width, height, FPS)
    image = np.random.default_rng(0).integers(0, 255, (height, width, 3), np.uint8)
    return Hello(camera=Camera.from_fov(width, height, 90)), Frame(image)


def try_connect(url, hello):
    with contextlib.suppress(RefusedError):
        return Client(url, hello=hello, encoding="raw")


def run_clients(url, hello, frame, flight_count, phase, seconds, barrier):
    """Fly `flight_count` clients from one thread, with their frames spread over the period.

    Returns the admitted count, the number of frames sent, and the latency of each `ok` reply.
    """
    with ThreadPoolExecutor(flight_count) as pool:
        clients = list(
            filter(None, pool.map(try_connect, [url] * flight_count, [hello] * flight_count))
        )
    barrier.wait()
    clients_by_descriptor = {client.session.connection.fileno: client for client in clients}
    warmup_count = round(WARMUP_S * FPS)
    frame_count = round(seconds * FPS)
    replies = []
    due_s = (math.ceil(time.perf_counter() * FPS) + phase / max(len(clients), 1)) / FPS
    for index in range(warmup_count + frame_count):
        timed_frame = replace(frame, captured_s=index / FPS, imu=())
        for client in clients:
            while True:
                timeout_s = due_s - time.perf_counter()
                for descriptor in wait_for_sockets(list(clients_by_descriptor), (), timeout_s):
                    replies.append(clients_by_descriptor[descriptor].session.poll())
                if timeout_s <= 0:
                    break
            client.send(timed_frame)
            due_s += 1 / FPS / len(clients)
    for client in clients:
        while client.session.pending_frame_count:
            replies.append(client.receive())
        client.close()
    latencies_s = [
        reply.latency_s
        for reply in replies
        if reply and reply.status == "ok" and reply.frame_id > warmup_count
    ]
    return len(clients), len(clients) * frame_count, latencies_s


def measure_capacity(url, hello, frame, flight_count, process_count, seconds):
    shares = [
        len(share) for share in np.array_split(range(flight_count), process_count) if len(share)
    ]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(shares), context) as pool:
        barrier = manager.Barrier(len(shares))
        futures = [
            pool.submit(
                run_clients, url, hello, frame, share, index / len(shares), seconds, barrier
            )
            for index, share in enumerate(shares)
        ]
        admitted_counts, sent_counts, latencies_s = zip(
            *(each.result() for each in futures), strict=True
        )
    latencies_ms = 1000 * np.concatenate(latencies_s)
    late_fraction = 1 - len(latencies_ms) / max(sum(sent_counts), 1)
    p50, p99 = np.percentile(latencies_ms, [50, 99]) if len(latencies_ms) else (math.nan,) * 2
    return (
        f"{flight_count} | {sum(admitted_counts)} | {sum(sent_counts)} | {late_fraction:.2%} | "
        f"{p50:.2f} | {p99:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", default="sticks", help="as for `holeshot serve`")
    parser.add_argument("--flights", type=int, nargs="+", default=[32], help="offered, per row")
    parser.add_argument("--size", default="320x180")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--client-processes", type=int, default=1)
    parser.add_argument("--transport", choices=["tcp", "shm"], default="tcp")
    arguments, serve_arguments = parser.parse_known_args()
    hello, frame = create_input(arguments.policy, *map(int, arguments.size.split("x")))
    print(arguments.policy, arguments.size, arguments.transport, *serve_arguments)
    print("| offered | admitted | frames | late | median of ok, ms | p99 |\n" + "|---" * 6 + "|")
    with launch_bridge(f"--policy={arguments.policy}", *serve_arguments) as bridge:
        url = bridge.url.replace("tcp", arguments.transport)
        for flight_count in arguments.flights:
            row = measure_capacity(
                url, hello, frame, flight_count, arguments.client_processes, arguments.seconds
            )
            print(f"| {row} |", flush=True)


if __name__ == "__main__":
    main()
