"""The term of relative position attention, as in Transformer-XL, the Conformer and DeBERTa."""

from __future__ import annotations

import numpy as np

from passlens.ir.ops import Contraction, require
from passlens.ir.types import Array, TensorType


class RelativeDot(Contraction, frozen=True):
    """The dot product of each query, or of each key, with the row of a table that their distance picks.

    The operands are the queries or keys [..., count, depth] and the table [..., queries + keys - 1, depth]. The result
    [..., query, key] uses the row `key - query + queries - 1`. Only an attention kernel can compute this op.
    """

    mnemonic = "relative_dot"

    of_keys: bool

    def infer(self, *operands: TensorType) -> TensorType:
        x, table = operands
        require(x.dtype is table.dtype, "element types differ", x, table)
        (*batch, count, depth), others = x.shape, table.shape[-2] - x.shape[-2] + 1
        require(others > 0 and table.shape == (*batch, count + others - 1, depth), "the table does not fit", x, table)
        return TensorType(x.dtype, (*batch, others, count) if self.of_keys else (*batch, count, others))

    def evaluate(self, x: Array, table: Array) -> Array:
        count, others = x.shape[-2], table.shape[-2] - x.shape[-2] + 1
        queries, keys = (others, count) if self.of_keys else (count, others)
        query, key = np.ogrid[:queries, :keys]
        products: Array = x @ table.swapaxes(-1, -2)
        return products[..., key if self.of_keys else query, key - query + queries - 1]
