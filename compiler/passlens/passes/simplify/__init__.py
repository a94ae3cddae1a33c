"""Passes that remove work or bring the graph into a canonical form."""
