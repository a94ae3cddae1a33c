"""Draws the figures of `presentation`, for the window and the reports alike."""
