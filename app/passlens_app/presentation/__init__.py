"""What a view or a report shows, as plain data: figures, tables, sentences and the selection. No Qt."""
