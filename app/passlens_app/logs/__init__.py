"""Reads saved MIGraphX logs as runs."""
