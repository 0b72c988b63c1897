"""8-bit models, for CPUs: about a third faster."""

import logging
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx

from holeshot.policies.inference.onnx_model import onnxruntime  # with its telemetry off
from holeshot.training.export import FLOAT_PREFIX, read_weights


def quantise_model(source: Path, target: Path, samples: Iterable[Mapping[str, np.ndarray]]) -> None:
    """Quantise all layers without `head` in their name, with ranges from `samples`.

    The float weights stay in the file, unused, for `load_weights`.
    """
    from onnxruntime import quantization

    original = onnx.load(source)
    with tempfile.TemporaryDirectory() as temporary_directory:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = folded = str(Path(temporary_directory, "folded.onnx"))
        onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        logging.disable(logging.WARNING)  # it advises folding, which has been done
        try:
            quantization.quantize_static(
                folded,
                Path(temporary_directory, "small.onnx"),
                _CalibrationReader(samples),
                op_types_to_quantize=["Conv", "Gemm", "MatMul", "Relu", "Add", "Resize", "Flatten"],
                nodes_to_exclude=[
                    node.name for node in onnx.load(folded).graph.node if "head" in node.name
                ],
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # 8-bit weights overflow on CPUs without VNNI
            )
        finally:
            logging.disable(logging.NOTSET)
        model = onnx.load(Path(temporary_directory, "small.onnx"))
    _append_float_weights(model, original)
    onnx.helper.set_model_props(model, {item.key: item.value for item in original.metadata_props})
    partial = target.with_name(target.name + ".partial")
    partial.write_bytes(model.SerializeToString())
    partial.replace(target)


class _CalibrationReader:
    def __init__(self, samples: Iterable[Mapping[str, np.ndarray]]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Mapping[str, np.ndarray] | None:
        return next(self._samples, None)


def _append_float_weights(model: onnx.ModelProto, original: onnx.ModelProto) -> None:
    for name, array in read_weights(original).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, FLOAT_PREFIX + name))
