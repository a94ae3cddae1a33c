"""A dropped result's memory is not written again or freed before all streams have been waited for."""

import itertools

from passlens.runtime.result_pool import ResultPool


class Memory:
    def __init__(self):
        self.addresses, self.held, self.calls = itertools.count(1), set(), []

    def allocate(self, size):
        self.held.add(address := next(self.addresses))
        return address

    def free(self, address):
        self.held.remove(address)
        self.calls.append("free")

    def wait_for_all_streams(self):
        self.calls.append("wait")


def test_a_dropped_block_is_taken_only_after_a_wait_and_at_its_own_size():
    pool = ResultPool(Memory(), most_kept=4)
    dropped = pool.take(8).address
    held = pool.take(8)
    assert held.address != dropped
    pool.wait()
    assert pool.take(16).address not in (dropped, held.address)
    again = pool.take(8)
    assert (again.address, again.may_be_read) == (dropped, False)


def test_the_latest_block_is_reused_at_once_and_asks_for_a_wait():
    pool = ResultPool(Memory(), most_kept=4)
    first, second = pool.take_latest(8), pool.take_latest(8)
    address = second.address
    assert not first.may_be_read
    del first, second
    again = pool.take_latest(8)
    assert (again.address, again.may_be_read) == (address, True)


def test_blocks_past_the_limits_are_freed_after_a_wait():
    pool = ResultPool(device := Memory(), most_kept=2, largest_kept=8)
    pool.take(16)
    assert (device.held, device.calls) == (set(), ["wait", "free"])
    blocks = [pool.take(8) for _ in range(3)]
    del blocks
    assert (len(device.held), device.calls) == (2, ["wait", "free"] * 2)


def test_a_result_outlives_its_pool():
    pool = ResultPool(device := Memory(), most_kept=2)
    held = pool.take(8)
    pool.take(8)
    pool.close()
    assert (device.held, device.calls) == ({held.address}, ["wait", "free"])
    del held
    assert not device.held
