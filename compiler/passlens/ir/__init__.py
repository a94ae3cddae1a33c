"""The graph IR: types, a few primitive ops, index arithmetic, a text form and a NumPy evaluator."""
