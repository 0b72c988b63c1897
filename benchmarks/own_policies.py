"""A manifest's overhead, a slow policy with action chunks, and `load` during races."""

import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client, request
from holeshot.policies import Policy
from holeshot.policies.loader import load_policy
from holeshot.protocol import Control, Frame

MODEL = """<ir_version: 9, opset_import: ["": 17]>
m (float[1, 3, 90, 160] image) => (float[4] actions) <float[4] gains = {0, 0, 0.5, 0}> {
    level = ReduceMean<keepdims = 0>(image)
    index = Cast<to = 7>(level)
    weight = Gather(weights, index)
    scaled = Mul(level, weight)
    actions = Mul(scaled, gains)
}"""
IMAGE = np.random.default_rng(0).integers(0, 256, (180, 320, 3), np.uint8)


class SlowChunks(Policy):
    def act(self, frame):
        time.sleep(0.1)
        return [Control.sticks(pitch=0.1)] * 15


def write_model(path, weight_bytes):
    model = onnx.parser.parse_model(MODEL)
    weights = np.random.default_rng(0).random(weight_bytes // 4, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    onnx.save(model, path)
    return path


def measure_manifest_overhead(directory):
    from holeshot.policies.inference.onnx_model import load_model
    from holeshot.policies.resize import resize_image

    model = load_model(write_model(directory / "small.onnx", 400))
    (directory / "small.toml").write_text('model = "small.onnx"\n[inputs.image]\nrange = [0, 1]')

    def act_by_hand(frame):
        pixels = np.ascontiguousarray(resize_image(frame.image, 160, 90).transpose(2, 0, 1))
        tensor = np.multiply(pixels, 1 / 255, dtype=np.float32)
        return Control.sticks(*model.run(tensor[None])[0].clip(-1, 1))

    acts = {"class": act_by_hand, "manifest": load_policy(f"{directory}/small.toml")().act}
    times_s = {name: [] for name in acts}
    for _ in range(2000):
        for name, act in acts.items():
            start_s = time.perf_counter()
            act(Frame(IMAGE))
            times_s[name].append(time.perf_counter() - start_s)
    for name, samples_s in times_s.items():
        print(f"{name}: {1000 * statistics.median(samples_s):.3f} ms a frame")


def stream_statuses(url, policy, is_done):
    statuses = []
    with Client(url, policy) as client:
        due_s = time.perf_counter()
        while not is_done(statuses):
            time.sleep(max((due_s := due_s + 1 / 60) - time.perf_counter(), 0))
            statuses.append(client.step(IMAGE).status)
    return statuses


def measure_chunks():
    with launch_bridge(f"--policy=slow={__file__}:SlowChunks") as bridge:
        statuses = stream_statuses(bridge.url, "slow", lambda statuses: len(statuses) == 900)
    statuses = statuses[statuses.index("ok") :]
    print(f"100 ms policy, 15 controls: {statuses.count('ok')} of {len(statuses)} frames ok")


def measure_load(directory):
    path = write_model(directory / "large.onnx", 100_000_000)
    holeshot = [sys.executable, "-m", "holeshot.cli.main"]
    finished = []
    with (
        launch_bridge("--policy=sticks", "--tls", f"--state={directory}") as bridge,
        ThreadPoolExecutor(2) as pool,
    ):
        flights = [
            pool.submit(stream_statuses, bridge.url, "sticks", lambda _: finished) for _ in range(2)
        ]
        try:
            time.sleep(5)
            start_s = time.perf_counter()
            subprocess.run([*holeshot, "load", f"large={path}", "--bridge", bridge.url], check=True)
            request(bridge.url, "swap", flight=1, policy="large")
            duration_s = time.perf_counter() - start_s
            time.sleep(1)
        finally:
            finished.append(True)
        statuses = [status for flight in flights for status in flight.result()]
    print(
        f"load of 100 MB over TLS and swap: {duration_s:.1f} s; "
        f"{statuses.count('ok')} of {len(statuses)} frames of two flights ok"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        measure_manifest_overhead(Path(directory_name))
        measure_chunks()
        measure_load(Path(directory_name))
