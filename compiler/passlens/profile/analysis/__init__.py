"""Computes figures from a record: time by pass, kernel and layer, tradeoffs and what to deploy."""
