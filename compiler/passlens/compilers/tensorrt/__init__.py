"""NVIDIA's TensorRT, from its logs and the JSON files that trtexec exports."""
