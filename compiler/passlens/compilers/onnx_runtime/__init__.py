"""Microsoft's ONNX Runtime, with any of its execution providers."""
