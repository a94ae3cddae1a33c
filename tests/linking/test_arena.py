"""The memory plan of the arena."""

import numpy as np

from passlens.linking.arena import Lifetime, plan_memory
from passlens.runtime.device import ALIGNMENT


def test_buffers_that_are_live_together_never_overlap_and_others_share():
    random = np.random.default_rng(0)
    buffers = [
        Lifetime(step, int(random.integers(1, 5000)), step, step + int(random.integers(4))) for step in range(200)
    ]
    offsets, total = plan_memory(buffers)
    for a in buffers:
        assert offsets[a.key] % ALIGNMENT == 0
        assert offsets[a.key] + a.bytes <= total
        for b in (b for b in buffers if a.key < b.key <= a.last):
            assert offsets[a.key] + a.bytes <= offsets[b.key] or offsets[b.key] + b.bytes <= offsets[a.key]
    assert total < sum(buffer.bytes for buffer in buffers) / 10
