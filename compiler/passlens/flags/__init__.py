"""How an option is declared, once, for Python, the commands, the window and a remote run."""
