"""A profiled run as a job: its options, the worker process that does it, and where its record goes."""
