"""Analyses that passes use. None of them changes a graph."""
