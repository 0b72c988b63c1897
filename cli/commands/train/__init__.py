"""Train a network and export it as ONNX."""
