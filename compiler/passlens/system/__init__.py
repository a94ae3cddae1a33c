"""Deals with the operating system: processes, signals, temporary files and safe writes."""
