"""Tells whether a model can generate with --kv-cache, and which of its dimensions a sequence then decides."""

from __future__ import annotations

from passlens.frontend.describe import tensor_info
from passlens.frontend.generation.caches import OF_THE_ENCODER, find_caches
from passlens.frontend.model_file import ModelFile
from passlens.frontend.symbols import Symbols
from passlens.profile.record import KvCacheInfo
from passlens.runtime.generation.decoder import CacheKind


def describe_kv_cache(model: ModelFile) -> KvCacheInfo | None:
    """Returns None unless the model has a KV cache whose length can vary. It reads only names and declared shapes."""
    caches = {cache.past: cache for cache in find_caches(model) if cache.kind is not CacheKind.CROSS}
    if not caches or any(cache.kind is CacheKind.CONCAT and cache.buffer is not None for cache in caches.values()):
        return None
    inputs = [tensor_info(value) for value in model.inputs]
    counting, others = set[int | str | None](), set[int | str | None]()
    for value in inputs:
        dims = value.dims or []
        if value.name in caches:
            counting.add(dims[caches[value.name].axis])
        elif OF_THE_ENCODER.search(value.name):
            others.update(dims)
        else:
            counting.update(dims[1:] if "mask" in value.name else dims[1:2])
    basic = Symbols(inputs).basic
    names = {name for dim in counting - others if isinstance(dim, str) for name in (dim, *basic(dim))}
    return KvCacheInfo(sorted(names), min((cache.buffer for cache in caches.values() if cache.buffer), default=None))
