"""Runs torch.compile, and reads the traces of TORCH_TRACE and torch.profiler."""
