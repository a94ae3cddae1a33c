"""Checks a compiled program against a reference. `verdict.py` decides whether it passed."""
