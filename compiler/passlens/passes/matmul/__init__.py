"""Passes that merge, split, pad or retype matmuls."""
