"""The compilers that Passlens can profile, and the readers of their logs."""
