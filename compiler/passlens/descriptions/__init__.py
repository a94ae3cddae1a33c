"""One line for each name that users meet: passes, other spans, build steps, perf config fields and outcomes.

The window, `--help`, error messages and docs/reference all take their text from here. It is plain data that imports no
part of the compiler, and no profile stores it. After a change, run scripts/write_reference.py.
"""
