"""Declares each option once, for the Python API, the commands, the window and remote runs."""
