"""The Passlens application: command line, worker process and window."""
