"""Joins a fused graph and its built kernels into an image."""
