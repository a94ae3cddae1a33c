"""Charts as plain data that any QPainter can draw: the window, pictures and reports show the same ones."""
