"""Drives one compile: it takes a model through the front end, the passes, tuning and linking."""
