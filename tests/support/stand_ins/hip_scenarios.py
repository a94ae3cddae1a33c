"""What the tests do with the HIP stand-in. See scenarios.py."""

import dataclasses
import os
import threading

from hip import hip

import passlens
from passlens.profile.summary import summarise
from passlens.runtime import dlpack
from passlens.runtime.device import Resources
from passlens.runtime.targets import find_target, open_device
from tests.support.graphs import Model
from tests.support.stand_ins.scenarios import compiled, found_targets, main, round_trip


def memory():
    hip.hipSetDevice(1)  # as a host program might have
    return round_trip("hip"), hip.hipGetDevice()[1]


def cluster():
    """Launches a plain binary as a cluster, since Triton builds for no AMD architecture that has clusters."""
    program, _ = compiled()
    call = program.replay._calls[1]
    resources = Resources(open_device(find_target("hip").arch))
    resources.record([resources.call(dataclasses.replace(call.binary, cluster=2), call.arguments)]).run()
    return call.binary.grid, call.binary.block, call.binary.shared_bytes, call.arguments


def tuning(budget=None):
    program, _ = compiled(mode="balanced", pins={"reduce": "v1:rows=1,warps=1"}, tuning_budget=budget and float(budget))
    return summarise(program.profile)["runs"][0]


def fallback():
    return summarise(compiled(pins={})[0].profile)["runs"][0]


def serving(path):
    """Runs a saved program on its own result, and returns the addresses of the tensors."""
    m = Model()
    passlens.compile(m.proto(m.Relu(x := m.input(8, 8))), "hip", "eager", cache=os.environ["KERNELS"]).save(path)
    program = passlens.load(path)
    lent = dlpack.lend(m.feeds[x], m.feeds[x].ctypes.data, program.inputs[x], (dlpack.ROCM, 0))
    (first,) = program.run({x: dlpack.Borrowed(lent)}).values()
    (second,) = program.run({x: first}).values()
    addresses = [m.feeds[x].ctypes.data, *(dlpack.borrow(each).address for each in (first, second))]
    del first
    program.run({x: second})  # its input is held until the next run
    program.run({x: second})
    return addresses


def first_caller(target):
    from passlens.runtime import hip as runtime

    threads, call = [], runtime._call
    runtime._call = lambda *arguments: (threads.append(threading.current_thread().name), call(*arguments))[1]
    compiled(target=target)
    return threads[0]


def built_for(*names):
    targets = []
    for name in names:
        os.environ["STAND_IN_ARCH"] = name
        targets.append(compiled(target="hip")[0].profile.runs[0].target)
    return targets


def caches():
    return open_device(find_target("hip").arch).cache_sizes


def warnings():
    (run,) = compiled(pins={})[0].profile.runs
    return run.target, run.warnings


def targets(*requests):
    def describe(target):
        return [target.name, target.hardware.device, target.arch.units, target.arch.kin]

    return found_targets("STAND_IN_ARCH", describe, requests)


if __name__ == "__main__":
    main(globals())
