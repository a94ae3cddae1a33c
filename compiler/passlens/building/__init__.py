"""Builds a model into a saved program. `saved_program.py` is the entry point."""
