"""Passes that turn the unrolled steps of a loop back into a few ops."""
