"""Reports on runs: a PNG sheet, a PDF, an HTML page, a trace, and tables as CSV."""
