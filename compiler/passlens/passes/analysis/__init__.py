"""Analyses that several passes use. They change no graph."""
