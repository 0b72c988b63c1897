"""Feature maps of a network's convolutions for one recorded frame."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import onnx

from holeshot.bridge.recording.reader import Recording
from holeshot.bridge.recording.records import PolicyResultRecord
from holeshot.bridge.recording.replay import RecordingReplayer
from holeshot.policies.inference.onnx_model import Model, onnxruntime

MAX_LAYERS = 5
MAX_CHANNELS = 16
_EARLY_S = 3.0
_SHEET_PX = 1280
_COLUMNS = 8
_POST_CONVOLUTION_OPS = {"BatchNormalization", "Add", "Relu", "LeakyRelu", "PRelu", "Clip", "Elu"}
Call = tuple[Model, Sequence[np.ndarray]]


@dataclass(frozen=True)
class Layer:
    title: str
    sheet: np.ndarray  # RGB


@dataclass(frozen=True)
class FeatureMaps:
    policy: str
    model: str
    time_s: float
    layers: list[Layer]


def compute_feature_maps(
    recording: Recording, at_s: float | None, options: Sequence[str]
) -> FeatureMaps | None:
    """Replay the flight up to `at_s`, since a network's input may depend on earlier frames."""
    replay = RecordingReplayer(recording, options)
    last = None
    at_s = _select_frame_time_s(recording) if at_s is None else at_s
    with _capture_model_calls() as calls:
        for comparison in replay.run():
            last = comparison, list(calls)
            calls.clear()
            if comparison.time_s >= at_s:
                break
    if last is None or not last[1]:
        return None
    comparison, frame_calls = last
    policy = (
        replay.comparison_policy.name if replay.comparison_policy else comparison.recorded.policy
    )
    layers = _compute_layers(*frame_calls[0], "Convolution")
    if len(frame_calls) > 1:  # `corners` runs a refiner on each candidate
        layers += _compute_layers(*frame_calls[1], "Second network, convolution")
    return (
        FeatureMaps(policy, frame_calls[0][0].label, comparison.time_s, layers) if layers else None
    )


def _select_frame_time_s(recording: Recording) -> float:
    """Return the time of the last early frame with the most detections."""
    early_s = min(recording.duration_s / 2, _EARLY_S)
    records = itertools.takewhile(
        lambda item: item[0] <= early_s, recording.read_records(PolicyResultRecord)
    )
    return max(((len(record.seen), time_s) for time_s, record in records), default=(0, 0.0))[1]


@contextlib.contextmanager
def _capture_model_calls() -> Iterator[list[Call]]:
    """Record every `Model.run` call, so that policies need no reporting hook."""
    calls: list[Call] = []
    run = Model.run

    def run_and_record(self: Model, *arrays: np.ndarray) -> list[np.ndarray]:
        calls.append((self, [array.copy() for array in arrays]))
        return run(self, *arrays)

    Model.run = run_and_record  # type: ignore[method-assign]
    try:
        yield calls
    finally:
        Model.run = run  # type: ignore[method-assign]


def _compute_layers(model: Model, arrays: Sequence[np.ndarray], title: str) -> list[Layer]:
    network = onnx.load(model.path)
    if not (names := _find_activations(network.graph)):
        return []
    del network.graph.output[:]
    network.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(
        network.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    inputs = {item.name: array for item, array in zip(model.inputs, arrays, strict=True)}
    maps = [item[0] for item in session.run(names, inputs) if item.ndim == 4 and item.size]
    selected = np.unique(np.linspace(0, len(maps) - 1, min(len(maps), MAX_LAYERS)).round())
    return [_draw_layer(f"{title} {n + 1} of {len(maps)}", maps[n]) for n in selected.astype(int)]


def _find_activations(graph: onnx.GraphProto) -> list[str]:
    """Return each convolution's output name, after its normalization and activation."""
    names: list[str] = []
    for node in graph.node:
        if node.op_type in ("Conv", "QLinearConv", "ConvInteger"):
            names.append(node.output[0])
        elif names and node.op_type in _POST_CONVOLUTION_OPS and names[-1] in node.input:
            names[-1] = node.output[0]
    return names


def _draw_layer(title: str, maps: np.ndarray) -> Layer:
    """Tile the channels with the highest variance, each scaled to its own range."""
    channels, height, width = maps.shape
    maps = np.nan_to_num(maps.astype(np.float32))
    selected = np.sort(np.argsort(-maps.std(axis=(1, 2)))[:MAX_CHANNELS])
    tile_width = _SHEET_PX // _COLUMNS - 4
    tile_height = min(max(round(tile_width * height / width), 1), 2 * tile_width)
    sheet = np.full(
        (math.ceil(len(selected) / _COLUMNS) * (tile_height + 4), _SHEET_PX, 3), 255, np.uint8
    )
    for index, channel in enumerate(maps[selected]):
        grey = (255 * (channel - channel.min()) / max(np.ptp(channel), 1e-9)).astype(np.uint8)
        tile = cv2.resize(grey, (tile_width, tile_height), interpolation=cv2.INTER_NEAREST_EXACT)
        top = index // _COLUMNS * (tile_height + 4)
        left = index % _COLUMNS * (tile_width + 4)
        coloured = cv2.applyColorMap(tile, cv2.COLORMAP_INFERNO)
        sheet[top : top + tile_height, left : left + tile_width] = coloured[..., ::-1]
    return Layer(f"{title}: {width}x{height}, {len(selected)} of {channels} channels", sheet)
