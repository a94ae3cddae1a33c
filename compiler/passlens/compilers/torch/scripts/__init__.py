"""Scripts that run in the Python that has PyTorch."""
