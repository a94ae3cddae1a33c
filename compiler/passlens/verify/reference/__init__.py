"""Computes the expected outputs with ONNX Runtime or `onnx.reference`, on an edited copy of the model."""
