"""Target-neutral kernel descriptions, their rewrites and analyses, and the perf configs that can schedule them."""
