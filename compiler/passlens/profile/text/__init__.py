"""Puts a record and its analysis into words, for the window, the terminal and reports."""
