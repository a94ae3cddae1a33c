"""Writes reports on runs: a one-page summary (the sheet) as PNG or SVG, a PDF, an HTML page or a trace."""
