"""Runs a program again by kernel or by segment, to explain why its outputs differ from the reference's."""
