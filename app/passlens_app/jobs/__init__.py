"""Runs profiling jobs: their options, their worker processes, and the saving of their results."""
