"""Passes that move Q/DQ ops and make matmuls run on quantised values."""
