"""Profiles, models and progress as text in a terminal."""
