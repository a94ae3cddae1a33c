"""Writes a quantised copy of a float ONNX model. `quantise.py` has the steps in order."""
