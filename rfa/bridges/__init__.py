"""The library for other tools: Gymnasium, ONNX and TensorBoard. Each needs its extra."""
