"""Runs compiled models: the devices, the loader, the kinds of `Program`, and the `.plx` file."""
