"""Compares two runs: what changed, what caused it, and whether it exceeds a limit."""
