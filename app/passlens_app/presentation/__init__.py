"""The content of views and reports as plain data, without Qt: charts, tables, sentences and the selection."""
