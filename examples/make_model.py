"""Write the smallest ONNX policy: it flies forward, the faster the brighter the image.

python examples/make_model.py bright.onnx
holeshot serve --policy bright=bright.onnx
"""

import sys

import onnx
import onnx.parser

MODEL = """
<ir_version: 9, opset_import: ["": 17]>
bright (float[1, 3, 90, 160] image) => (float[4] sticks) <float[4] gains = {0, 0, 0.5, 0}> {
    brightness = ReduceMean<keepdims = 0>(image)
    sticks = Mul(brightness, gains)
}
"""

with open(sys.argv[1], "xb") as file:
    onnx.save(onnx.parser.parse_model(MODEL), file)
