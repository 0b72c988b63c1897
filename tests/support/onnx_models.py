"""Small ONNX models, written in the ONNX text syntax."""

import onnx
import onnx.parser

IMAGE_INPUT = "float[1, 3, 8, 8] image"
MEAN = "level = ReduceMean<keepdims = 0>(image)"


def write_model(directory, inputs, outputs, constants, body, **save_options):
    text = f"""<ir_version: 9, opset_import: ["": 17]>
    m ({inputs}) => ({outputs}) <{constants}> {{ {body} }}"""
    model = onnx.parser.parse_model(text)
    for tensor in model.graph.initializer:  # only raw data can be saved externally
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    directory.mkdir(exist_ok=True)
    onnx.save(model, directory / "m.onnx", **save_options)
    return directory / "m.onnx"
