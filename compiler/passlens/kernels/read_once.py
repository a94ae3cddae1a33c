"""Finds the inputs that a kernel reads only once, which are not worth keeping in the GPU's L2 cache.

They would evict data that is needed soon: the kernel's results, and small tensors such as biases.
"""

from __future__ import annotations

from passlens.kernels.dataflow import buffers_under, weights_of
from passlens.kernels.description import Attention, Kernel, Load, Matmul

# In a larger matmul, later tiles read an operand again long after the first tile did.
_MOST_ROWS, _MOST_COLUMNS = 512, 256
_LEAST_WEIGHT_BYTES = 64 << 10
_LEAST_ACTIVATION_BYTES = 16 << 20  # a smaller one may be read again, or overwritten, while it is still in the cache


def read_once(kernel: Kernel) -> tuple[int, ...]:
    """Returns the numbers of the buffers that should be evicted from the cache first."""
    core, buffers = kernel.core, kernel.buffers
    if isinstance(core, Attention):
        return ()
    loaded = (value.buffer for value in kernel.values if isinstance(value, Load))
    found = {at for at in loaded if not buffers[at].constant and buffers[at].bytes >= _LEAST_ACTIVATION_BYTES}
    if isinstance(core, Matmul):
        found -= set(buffers_under(kernel, [core.a, core.b] if core.n.extent > _MOST_COLUMNS else [core.b]))
        weights = weights_of(kernel, core)
        if weights and weights.bytes >= _LEAST_WEIGHT_BYTES and core.m.extent <= _MOST_ROWS:
            found.add(buffers.index(weights))
    return tuple(sorted(found))
