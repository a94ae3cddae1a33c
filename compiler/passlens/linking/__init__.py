"""Joins a fused graph and its built kernels into a linked program."""
