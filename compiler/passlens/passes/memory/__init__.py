"""Passes that choose the layout and the element type of the tensors between kernels."""
