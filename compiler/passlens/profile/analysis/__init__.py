"""Computes figures from runs: time by pass, kernel and layer, noise, tradeoffs and what to deploy."""
