"""Decides which nodes of a model are compiled, and which run on the host."""
