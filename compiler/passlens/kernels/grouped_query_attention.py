"""Merges the heads of a grouped-query attention (GQA) that share keys and values, so that those are read once."""

from __future__ import annotations

from msgspec.structs import replace

from passlens.ir.index import Index, Var, unflatten
from passlens.kernels.dataflow import indices_under
from passlens.kernels.description import Attention, Kernel
from passlens.kernels.substitution import substituted

_FULL_TILE = 32  # With this many queries, one head fills the tensor cores, and the other heads read from the L2 cache.


def with_grouped_queries(kernel: Kernel, core: Attention) -> Kernel:
    """Returns the kernel with each group of heads as one head with more queries, if it has few queries."""
    if core.query.extent >= _FULL_TILE or (group := _heads_in_a_group(kernel, core)) == 1:
        return kernel
    batch, query = Var("batch", core.batch.extent // group), Var("query", group * core.query.extent)
    head, own_query = unflatten(Index.of(query), (group, core.query.extent))
    merged = substituted(kernel, {core.batch: Index.of(batch) * group + head, core.query: own_query})
    return replace(merged, core=replace(core, batch=batch, query=query))


def _heads_in_a_group(kernel: Kernel, core: Attention) -> int:
    """Returns the size of the largest group of consecutive heads that read the same keys and values."""
    heads, indices = core.batch.extent, indices_under(kernel, [core.k, core.v])
    for group in (size for size in range(min(heads, 256), 1, -1) if heads % size == 0):
        head = Var("head", group)
        batch = Index.of(Var("group", heads // group)) * group + Index.of(head)
        if not any(head in index.substitute({core.batch: batch}).atoms() for index in indices):
            return group
    return 1
