"""The compilers that Passlens profiles, and the readers of their logs."""
