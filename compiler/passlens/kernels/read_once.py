"""Which of a kernel's inputs are not worth keeping in a GPU's cache once it has read them.

They would push out what is about to be needed: the kernel's results, and small things such as biases.
"""

from __future__ import annotations

from passlens.kernels.dataflow import buffers_under, weights_of
from passlens.kernels.description import Attention, Kernel, Load, Matmul

# Beyond these, a product's tiles come back to a factor long after the first has read it.
_MOST_ROWS, _MOST_COLUMNS = 512, 256
_LEAST_WEIGHT_BYTES = 64 << 10
_LEAST_ACTIVATION_BYTES = 16 << 20  # a smaller one may be read again, or overwritten, while it is still in the cache


def read_once(kernel: Kernel) -> tuple[int, ...]:
    """The numbers of those buffers."""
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
