"""The `.plx` file, which holds a program."""
