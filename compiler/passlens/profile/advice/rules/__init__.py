"""The rules. Each yields the actions that a run supports, and nothing if it has no evidence."""
