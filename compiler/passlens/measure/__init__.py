"""Times a compiled program, and measures the device's ceilings and the machine's other load."""
