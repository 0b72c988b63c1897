"""The shipped policies and a ResNet-50, on the CPU and on a GPU. Needs torchvision."""

import argparse
import itertools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torchvision

from holeshot.bridge.launcher import launch_bridge
from holeshot.clients import Client
from holeshot.evaluation.latency_benchmark import measure_latency, render_start_frame
from holeshot.evaluation.races import create_simulator, run_race
from holeshot.policies.inference.onnx_model import MODELS_DIRECTORY, Model, open_session
from holeshot.simulators.race import Rules
from holeshot.simulators.tracks import load_track_for_seed

TYPES = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8}


def make_resnet(path):
    """Export an untrained ResNet-50; its run time equals that of a trained one."""
    torch.manual_seed(0)
    network = torchvision.models.resnet50(num_classes=4, zero_init_residual=True)
    network = torch.nn.Sequential(network, torch.nn.Tanh()).eval()
    torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), path, dynamo=False)


class DataDependentModel(torch.nn.Module):
    """How much work it does depends on the image, so it cannot be a CUDA graph."""

    def forward(self, image):
        return image[image > 0.9].sum()


def generate_inputs(model, rng):
    shapes = [item.shape for item in model.inputs]
    if model.path.stem == "corners":
        shapes = (1, 60, 80, 48), (rng.integers(1, 5), 21, 21, 16)
    return [
        rng.uniform(0, 255 if "uint8" in item.type else 1, shape).astype(TYPES[item.type])
        for item, shape in zip(model.inputs, shapes, strict=True)
    ]


def measure_models(resnet):
    """One call of each model, paced at 60 fps, and the GPU's error relative to the CPU."""
    print("| model | CPU, ms | GPU, plain onnxruntime | GPU | graphs | relative error |")
    dynamic_model = resnet.with_name("uneven.onnx")
    torch.onnx.export(
        DataDependentModel(), (torch.rand(1, 3, 64, 64),), dynamic_model, dynamo=False
    )
    for path in dynamic_model, *sorted(MODELS_DIRECTORY.glob("*.onnx")), resnet:
        cpu = Model(path, "cpu")
        gpu = Model(path, "cuda")
        plain = open_session(path, "cuda")
        names = [item.name for item in cpu.inputs]
        rng = np.random.default_rng(0)

        def run_plain_session(*arrays, plain=plain, names=names):
            return plain.run(None, dict(zip(names, arrays, strict=True)))

        times_s = []
        errors = []
        for _ in range(60):
            arrays = generate_inputs(cpu, rng)
            outputs = []
            for run in cpu.run, run_plain_session, gpu.run:
                time.sleep(1 / 60)
                start_s = time.perf_counter()
                outputs.append(run(*arrays))
                times_s.append(time.perf_counter() - start_s)
            for expected, actual in zip(outputs[0], outputs[2], strict=True):
                errors.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        medians = " | ".join(f"{ms:.2f}" for ms in np.median(np.reshape(times_s, (-1, 3)), 0) * 1e3)
        graphs = len(gpu._run.__self__.graphs)
        print(f"| {path.stem} | {medians} | {graphs} | {np.max(errors):.1e} |")
        assert np.max(errors) < 0.03  # `corners` is int8 on the CPU alone


def measure_policies(resnet):
    """Round trips through a bridge at 640x360 and 60 fps."""
    names = "sticks", "pencilnet", "corners"
    print("| device | policy | flights | median ms | p99 | failed frames |")
    for device in "cpu", "cuda":
        options = [f"--policy={name}" for name in (*names, f"resnet={resnet}")]
        with launch_bridge(f"--device={device}", *options) as bridge:
            cases = [(name, 1) for name in (*names, "resnet")]
            for name, count in cases + [("resnet", 4)] * (device == "cuda"):
                with ThreadPoolExecutor(count) as pool:
                    arguments = bridge.url, name, 640, 360, 60, 4 if count == 1 else 10
                    flights = [pool.submit(measure_latency, *arguments) for _ in range(count)]
                replies = [reply for flight in flights for reply in flight.result().replies]
                p50, p99 = np.percentile([1e3 * reply.latency_s for reply in replies], [50, 99])
                failed = sum(reply.status != "ok" for reply in replies)
                print(f"| {device} | {name} | {count} | {p50:.2f} | {p99:.2f} | {failed} |")


def measure_swaps(resnet):
    """Frames at the default budget, while the GPU loads and warms up the next policy."""
    hello, frame = render_start_frame(640, 360, 60)
    options = "--device=cuda", "--policy=sticks", "--policy=corners", f"--policy=resnet={resnet}"
    with launch_bridge(*options) as bridge, Client(bridge.url, hello=hello) as client:
        statuses = []
        for name in ("resnet", "corners", "sticks") * 2:
            with ThreadPoolExecutor(1) as pool:
                swap = pool.submit(client.swap, name)
                after = itertools.count()
                while not swap.done() or next(after) < 30:
                    statuses.append(client.step(frame).status)
                    time.sleep(1 / 60)
                swap.result()
        print(f"{len(statuses) - statuses.count('ok')} of {len(statuses)} frames were not ok")


def measure_races(_resnet):
    """In real time, at the default budget."""
    cases = ("sticks", "stadium-8"), ("corners", "s-shape"), ("pencilnet", "s-shape")
    with launch_bridge("--device=cuda") as bridge:
        for name, track in cases:
            simulator = create_simulator("builtin", load_track_for_seed(track, 0), Rules(laps=1))
            result = run_race(simulator, bridge.url, name)
            outcome = "finished" if result.finished else result.reason
            print(f"{name} on {track}: {outcome}; {result.late_frames} of {result.frames} late")


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("measure_"): part
        for part in (measure_models, measure_policies, measure_swaps, measure_races)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    with tempfile.TemporaryDirectory() as directory:
        selected_parts = parser.parse_args().parts
        make_resnet(resnet := Path(directory, "resnet.onnx"))
        for name in selected_parts:
            parts[name](resnet)
