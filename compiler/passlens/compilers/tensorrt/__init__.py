"""Reads the logs of NVIDIA's TensorRT, and the JSON files that trtexec exports."""
