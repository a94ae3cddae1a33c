"""Reads and writes saved programs (`.plx` files)."""
