"""ONNX inference, with session settings for low latency."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from holeshot.policies.inference import onnx_graph
from holeshot.policies.inference.interface import DEVICE_VARIABLE, AffineMap, TensorInfo, make_label
from holeshot.protocol import InputError, PolicyError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import

import onnxruntime

from holeshot.policies.inference.cuda_graphs import GpuSession

MODELS_DIRECTORY = Path(__file__).parents[1] / "models"
_DTYPE_NAMES = {"float": "float32", "double": "float64"}  # where ONNX and numpy differ


class Model:
    """One session, shared by every flight. `run` may be called from many threads."""

    def __init__(self, path: Path, device: str) -> None:
        self.path = path
        load = functools.partial(open_session, path, device)
        if device == "cpu":
            session = load()
            self._run = session.run
        else:
            gpu_session = GpuSession(load, device)
            session, self._run = gpu_session.session, gpu_session.run
        self.inputs: Sequence[TensorInfo] = [_describe_tensor(arg) for arg in session.get_inputs()]
        self.outputs: Sequence[TensorInfo] = [
            _describe_tensor(arg) for arg in session.get_outputs()
        ]
        self.metadata: dict[str, str] = session.get_modelmeta().custom_metadata_map
        self.label = make_label(path.name, onnx_graph.list_model_files(path))
        self._input_names = [item.name for item in self.inputs]
        self._output_names = [item.name for item in self.outputs]

    def run(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return self._run(self._output_names, dict(zip(self._input_names, arrays, strict=True)))

    def find_input_scaling(self, input_name: str) -> AffineMap:
        return onnx_graph.find_input_scaling(self.path, input_name)


def _describe_tensor(argument: onnxruntime.NodeArg) -> TensorInfo:
    type_name = argument.type.removeprefix("tensor(").removesuffix(")")
    dtype = np.dtype(np.sctypeDict.get(_DTYPE_NAMES.get(type_name, type_name), np.object_))
    shape = tuple(size if isinstance(size, int) else None for size in argument.shape)
    return TensorInfo(argument.name, shape, dtype)


def open_session(path: Path, device: str, **settings: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4  # errors are raised as exceptions
    if device != "cpu":  # int8 weights become floats once, and not on the CPU at every run
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    provider, default_settings = find_provider(device)
    try:
        session = onnxruntime.InferenceSession(
            path, options, [(provider, default_settings | settings)]
        )
    except Exception as error:  # onnxruntime's errors share no base class
        raise PolicyError(f"{path} is not a model that onnxruntime loads: {error}") from None
    if provider not in session.get_providers():
        raise PolicyError(f"{device} did not start; check the driver with nvidia-smi")
    session.disable_fallback()
    return session


def find_provider(device: str) -> tuple[str, dict[str, str]]:
    """Return the provider and settings for `cpu`, `cuda` or `cuda:N`, with no CPU fallback."""
    kind, _, index = device.partition(":")
    if device == "cpu":
        return "CPUExecutionProvider", {}
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"there is no device {device!r}; use cpu, cuda or cuda:N")
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise InputError(
            f"{device} needs the GPU build of onnxruntime: "
            "pip uninstall onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'"
        )
    onnxruntime.set_default_logger_severity(4)  # its warnings would corrupt the JSON log
    onnxruntime.preload_dlls()
    return "CUDAExecutionProvider", {
        "device_id": index or "0",
        "cudnn_conv_algo_search": "HEURISTIC",
    }


def load_model(path: Path) -> Model:
    """Return the cached model, which is loaded again when one of its files has changed."""
    if not path.is_file():
        raise InputError(f"there is no model file {path}")
    files = onnx_graph.list_model_files(path)
    versions = tuple(file.stat().st_mtime_ns for file in files if file.is_file())
    return _load(path.resolve(), versions, os.environ.get(DEVICE_VARIABLE, "cpu"))


@functools.lru_cache(maxsize=8)
def _load(path: Path, _versions: tuple[int, ...], device: str) -> Model:
    return Model(path, device)
