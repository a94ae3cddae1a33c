"""A step's results lie in pinned memory, which is never handed out while an array or a view still uses it."""

import os

import numpy as np
import pytest

from passlens.ir.types import DType, TensorType
from passlens.runtime.pinned import PinnedArrays
from passlens.runtime.targets import find_target, open_device
from tests.support.harness import NO_GPU

LOGITS = TensorType(DType.F16, (2, 1, 50_001))


class Pins:
    dlpack_type = 2

    def __init__(self):
        self.pinned = set()

    def pin(self, address, size):
        self.pinned.add(address)
        return True

    def unpin(self, address):
        self.pinned.remove(address)


def test_memory_is_used_again_only_when_every_view_of_it_is_dropped():
    pool = PinnedArrays(device := Pins())
    rows = [pool.empty(LOGITS)[0, -1] for _ in range(6)]
    addresses = [row.ctypes.data for row in rows]
    assert len(set(addresses)) == 6
    assert device.pinned == set(addresses[:4])
    del rows[2]
    assert pool.empty(LOGITS).ctypes.data == addresses[2]
    rows[0][:] = 3
    pool.unpin()
    assert not device.pinned
    assert (rows[0] == 3).all()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("target", [] if NO_GPU else ["cuda"])
def test_a_pinned_result_survives_a_fork(target):
    device, values = open_device(find_target(target).arch), np.arange(LOGITS.size).astype(np.uint16)
    device.upload(address := device.allocate(LOGITS.bytes), values)
    pool = PinnedArrays(device)
    device.download(address, result := pool.empty(LOGITS))
    assert not result.flags.owndata
    if not (child := os.fork()):
        os._exit(result.tobytes() != values.tobytes())
    assert os.waitpid(child, 0)[1] == 0
    device.download(address, again := pool.empty(LOGITS))
    assert result.tobytes() == again.tobytes() == values.tobytes()
    pool.unpin()
    device.free(address)
