"""The record of a compile, with its events, file format, analysis and wording. It imports nothing of the compiler.

`record` is the schema. `analysis` computes figures from runs, `diff` compares two runs, and `text` puts the results
into words. Each imports only those before it.
"""
