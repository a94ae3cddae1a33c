"""The graph passes, grouped by purpose, each in a file of its own name.

`pipeline` lists them in order, and `manager` runs and records them. A pass is written as local rules (`rewrite`) or as
one walk over the graph (`rebuild`).
"""
