"""Runs Microsoft's ONNX Runtime with any of its execution providers, and reads its logs and profiles."""
