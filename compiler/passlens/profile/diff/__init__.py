"""Two runs compared: what changed, what caused it, and whether that passes a limit."""
