"""Loads this Python's own libexpat, before Qt's fontconfig can load the system's older one in its place."""

import pyexpat  # noqa: F401
