"""Runs on another machine: `client` stands in for the worker here, and reaches `server` there through ssh."""
