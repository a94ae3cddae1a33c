"""Imports a model for ranges of sizes, and pads its graph to a capacity. See docs/internals/ranges.md."""
