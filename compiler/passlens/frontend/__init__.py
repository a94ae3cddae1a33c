"""Translates an ONNX file into the IR. No later stage sees the differences between opsets."""
