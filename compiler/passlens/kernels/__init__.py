"""Target-neutral kernel descriptions, and the spaces of configs in which each can be scheduled."""
