"""What recording costs, and what it survives. Files go to a temporary directory; see --directory.

cost     round trips of `hover` at 60 fps, alone and while recorded with two viewers (25 s)
long     memory and seeks, for a usual race and one ten times as long (30 s, 3 GB of disk)
kills    SIGKILL at random moments of real-time flights of `sticks`, then a replay (3 s a kill)
replays  each shipped policy races in real time and is replayed; then with swaps (1 min)
"""

import argparse
import json
import multiprocessing
import os
import random
import signal
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from round_trip import PERIOD_S, make_test_image
from websockets.sync.client import connect

from holeshot.bridge.launcher import launch_bridge
from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.replay import RecordingReplayer
from holeshot.clients import Client, fly, request
from holeshot.protocol import ImuSample, Odometry

HOLESHOT = [sys.executable, "-m", "holeshot.cli.main"]
ROUNDS = 5
BLOCK_FRAMES = 90
WARM_UP_FRAMES = 10
TYPICAL_FRAME_COUNT = 1200


def generate_sensor_data(index):
    """Odometry and IMU samples with as many digits as real ones."""
    values = np.random.default_rng(index).normal(size=(12, 3)).tolist()
    odometry = Odometry(tuple(values[0]), tuple(values[1]), (*values[2], 1.0), tuple(values[3]))
    imu = tuple(ImuSample(index / 60, *map(tuple, values[n : n + 2])) for n in (4, 6, 8, 10))
    return {"odometry": odometry, "imu": imu}


def step_paced(client, image, frames):
    times_s = []
    tick_s = time.perf_counter()
    for index in range(frames):
        fields = generate_sensor_data(index)
        tick_s = tick_s + PERIOD_S
        time.sleep(max(tick_s - time.perf_counter(), 0))
        start_s = time.perf_counter()
        client.step(image, **fields)
        times_s.append(time.perf_counter() - start_s)
    return times_s


def run_viewer(ws_url, image_count):
    """Send the web UI's requests at its rate without rendering, as a remote browser would."""

    def send_request(request_type, **fields):
        socket.send(json.dumps({"id": 0, "method": request_type, **fields}))
        size = struct.unpack_from("<II", data := socket.recv())[1]
        return json.loads(data[8 : 8 + size])

    with connect(f"{ws_url}/page", proxy=None, max_size=None) as socket:
        flight_id = None
        cursor = {}
        while True:
            flights = [each for each in send_request("flights")["flights"] if not each["ended_s"]]
            list_due_s = time.monotonic() + 0.4
            if flights and flights[-1]["flight"] != flight_id:
                flight_id = flights[-1]["flight"]
                cursor = {}
            while flights and time.monotonic() < list_due_s:
                response = send_request("poll", flight=flight_id, cursor=cursor)
                cursor = response.get("cursor", {})
                image_count.value += "frame_info" in response
            if not flights:
                time.sleep(0.05)


def run_recorded_block(bridge, image, frames):
    with Client(bridge.url, budget_s=5.0) as client:
        times_s = step_paced(client, image, frames)
        name = request(bridge.url, "record", stop=True)[0]["path"]
    with Recording(name) as recording:
        saved = sum(recording.frame(step) is not None for step in recording.steps())
        counts = np.array([frames, saved, recording.end_record.dropped])
    os.remove(name)
    return times_s, counts


def measure_cost(directory, _):
    image = make_test_image(640, 360)
    unrecorded_s = []
    recorded_s = []
    counts = 0
    image_count = multiprocessing.Value("i", 0)
    with (
        launch_bridge("--policy=hover") as plain_bridge,
        launch_bridge("--policy=hover", f"--record={directory}") as recording_bridge,
    ):
        viewers = [
            multiprocessing.Process(target=run_viewer, args=(recording_bridge.ws_url, image_count))
            for _ in "ab"
        ]
        for viewer in viewers:
            viewer.start()
        try:
            for _ in range(ROUNDS):
                with Client(plain_bridge.url, budget_s=5.0) as client:
                    unrecorded_s += step_paced(client, image, WARM_UP_FRAMES + BLOCK_FRAMES)[
                        WARM_UP_FRAMES:
                    ]
                times_s, more = run_recorded_block(
                    recording_bridge, image, WARM_UP_FRAMES + BLOCK_FRAMES
                )
                recorded_s = recorded_s + times_s[WARM_UP_FRAMES:]
                counts = counts + more
            viewed = image_count.value / 2 / (counts[0] * PERIOD_S)
            large_s, large = run_recorded_block(recording_bridge, make_test_image(1280, 720), 240)
        finally:
            for viewer in viewers:
                viewer.kill()
    print("| flight | median us | p99 us | sent | saved | dropped |\n|---|---|---|---|---|---|")
    for name, times_s, counted in (
        ("640x360 alone", unrecorded_s, ["", "", ""]),
        ("640x360, recorded, two viewers", recorded_s, counts),
        ("1280x720, recorded, two viewers", large_s, large),
    ):
        cells = [*np.percentile(np.multiply(times_s, 1e6), (50, 99)).astype(int), *counted]
        print(f"| {name} | {' | '.join(map(str, cells))} |")
    added_ms = 1000 * (np.median(recorded_s) - np.median(unrecorded_s))
    print(
        f"\nAdded to the median: {added_ms:.3f} ms. Each viewer got {viewed:.0f} pictures a second."
    )


def measure_peak_mb(processes, is_running):
    peak = 0
    while is_running():
        try:
            peak = max(peak, sum(each.memory_info().rss for each in processes))
        except psutil.NoSuchProcess:
            break
    return peak / 1e6


def measure_long(directory, _):
    print("| frames | file MB | bridge MB | replay MB | open ms | slowest of 50 seeks, ms |")
    print("|---|---|---|---|---|---|")
    for frames in TYPICAL_FRAME_COUNT, 10 * TYPICAL_FRAME_COUNT:
        path = directory / f"{frames}.mcap"
        writing_mb = write_long_recording(path, frames)
        with psutil.Popen([*HOLESHOT, "replay", path, "--json"], stdout=subprocess.PIPE) as replay:
            replay_mb = measure_peak_mb([replay], lambda: time.sleep(0.02) or replay.poll() is None)
            assert json.load(replay.stdout)["frames"] == frames
        start_s = time.perf_counter()
        seeks_s = []
        with Recording(path) as recording:
            open_s = time.perf_counter() - start_s
            for time_s in np.random.default_rng(0).uniform(0, recording.duration_s, 50):
                start_s = time.perf_counter()
                assert recording.frame(recording.get_step_at(time_s))
                seeks_s.append(time.perf_counter() - start_s)
        cells = path.stat().st_size / 1e6, writing_mb, replay_mb, 1000 * open_s, 1000 * max(seeks_s)
        print(f"| {frames} | {' | '.join(f'{cell:.0f}' for cell in cells)} |", flush=True)
        path.unlink()


def write_long_recording(path, frames):
    image = make_test_image(320, 240)
    fields = generate_sensor_data(0)
    with (
        launch_bridge("--policy=hover", f"--record={path}") as bridge,
        Client(bridge.url, lockstep=True) as client,
    ):

        def send_batch():
            more = min(frames - client.session.frame_count, 20)
            return [client.step(image, **fields) for _ in range(more)]

        return measure_peak_mb(bridge.list_processes(), send_batch)


def replay_recording(path):
    with Recording(path) as recording:
        comparisons = [item.differs for item in RecordingReplayer(recording).run()]
        return len(comparisons), sum(comparisons)


def measure_kills(directory, count):
    rng = random.Random(1)
    lost_s = []
    frames = 0
    differing = 0
    images = np.random.default_rng(0).integers(0, 256, (7, 180, 320, 3), np.uint8)
    for index in range(count):
        path = directory / f"{index}.mcap"
        with (
            launch_bridge("--policy=sticks", f"--record={path}") as bridge,
            Client(bridge.url) as client,
        ):
            start_s = time.perf_counter()
            kill_s = start_s + rng.uniform(0.05, 2.5)
            while (now_s := time.perf_counter()) < kill_s:
                client.send(images[client.session.frame_count % len(images)])
                while client.receive(min(now_s + PERIOD_S, kill_s)):
                    pass
            os.killpg(bridge.process.pid, signal.SIGKILL)
            killed_s = time.perf_counter()
        with Recording(path) as recording:
            saved_times_s = [
                step.header.captured_s for step in recording.steps() if recording.frame(step)
            ]
        lost_s.append(killed_s - max(saved_times_s, default=start_s))
        frames, differing = np.add((frames, differing), replay_recording(path))
        path.unlink()
    print("| kills | frames replayed | differing | median lost, s | most lost, s |")
    print("|---|---|---|---|---|")
    print(f"| {count} | {frames} | {differing} | {np.median(lost_s):.2f} | {max(lost_s):.2f} |")


def measure_replays(directory, _):
    print("| policies | frames sent | not ok | replayed | differing |\n|---|---|---|---|---|")
    with launch_bridge(f"--record={directory}") as bridge:
        for track, *policies in (
            ("circle", "corners"),
            ("circle", "pencilnet"),
            ("stadium-8", "sticks"),
            ("circle", "hover"),
            ("circle", "corners", "pencilnet", "hover", "corners"),
        ):
            tally, path = race_with_swaps(bridge.url, track, policies)
            cells = tally.frames, tally.late_frames, *replay_recording(path)
            print(f"| {', '.join(policies)} | {' | '.join(map(str, cells))} |", flush=True)
            os.remove(path)


def race_with_swaps(url, track, policies, duration_s=8.0):
    from concurrent.futures import ThreadPoolExecutor

    from holeshot.simulators.builtin.simulator import Simulator
    from holeshot.simulators.tracks import load_track

    simulator = Simulator(load_track(track))
    pending_policies = policies[1:]
    paths = []
    swaps = []

    def on_reply(_):
        if simulator.time_s > duration_s:
            simulator.race.reason = "time is up"
        elif pending_policies and simulator.time_s > duration_s * (
            1 - len(pending_policies) / len(policies)
        ):
            swaps.append(swapper.submit(request, url, "swap", policy=pending_policies.pop(0)))

    def on_done(_):
        for swap in swaps:
            swap.result()
        paths.append(request(url, "record", stop=True)[0]["path"])

    with ThreadPoolExecutor(1) as swapper:
        return fly(simulator, url, policy=policies[0], on_reply=on_reply, on_done=on_done), paths[0]


def main():
    measures = {
        item.__name__.removeprefix("measure_"): item
        for item in (measure_cost, measure_long, measure_kills, measure_replays)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", nargs="?", default="cost", choices=measures)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--directory", help="on the disk to be measured")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
        measures[arguments.measure](Path(directory), arguments.kills)


if __name__ == "__main__":
    main()
