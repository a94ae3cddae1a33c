"""Checks a compiled program against a reference.

`verification.py` is the entry point, and `decide` in `verdict.py` gives the verdict. It draws on:

- `compare.py`, `small_values.py` and `error_limit.py`: whether two sets of outputs agree;
- `reference/` and `fallback_references.py`: the expected outputs;
- `flips.py`: how far the reference moves when rounding decides a near tie the other way, which is called a flip;
- `replay/`: whether flips cause the program's difference, and which kernel diverges first.
"""
