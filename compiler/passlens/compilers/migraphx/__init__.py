"""Runs AMD's MIGraphX, and reads its logs."""
