"""The record of a compile: its schema, events, file format and analysis. Imports nothing of the compiler."""
