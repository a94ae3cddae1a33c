"""Runs jobs on another machine. `client` replaces the local worker, and reaches `server` through ssh."""
