"""Prints profiles, models and progress in a terminal."""
