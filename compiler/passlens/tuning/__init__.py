"""Builds candidates in parallel, benchmarks them one at a time, and picks a winner for each problem."""
