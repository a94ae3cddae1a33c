"""Devices behind one interface, and the Program that runs on them."""
