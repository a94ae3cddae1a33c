"""What the tests do with the HIP stand-in. A process loads one HIP library for good, so each runs in its own."""

import dataclasses
import json
import os
import sys

import numpy as np
from hip import hip

import passlens
from graphs import Model
from passlens.profile.summary import summarise
from passlens.runtime import dlpack
from passlens.runtime.device import Resources
from passlens.runtime.targets import find_target, open_device

SPLIT = {"matmul": "v1:m=32,n=32,k=32,warps=2,stages=2,split=4"}


def compiled(**options):
    m = Model()
    proto = m.proto(m.Softmax(m.Relu(m.linear(m.input(40, 512), 512, 72))))
    options = {"mode": "eager", "pins": SPLIT, "precision": "fp16", "cache": os.environ["KERNELS"]} | options
    return passlens.compile(proto, **options), m.feeds


def inference():
    program, feeds = compiled()
    program.run(feeds)
    program.close()
    (run,) = program.profile.runs
    winners = [dataclasses.asdict(problem.winner) for problem in run.problems]
    return {"target": run.target, "launches": [launch.name for launch in run.launches], "winners": winners}


def timing():
    program, _ = compiled()
    return program.replay.time(2), program.replay.time_launches(1)


def memory():
    hip.hipSetDevice(1)  # as a host program might have
    device = open_device(find_target("hip").arch)
    first, second = device.allocate(16), device.allocate(16)
    device.upload(first, np.arange(16, dtype=np.uint8))
    device.fill(first + 4, 255, 8)
    device.copy(second, first, 16)
    device.download(second, result := np.zeros(16, np.uint8))
    return result.tolist(), hip.hipGetDevice()[1]


def cluster():
    """No architecture that Triton builds for has clusters, so a plain binary is declared to have one."""
    program, _ = compiled()
    call = program.replay._calls[1]
    resources = Resources(open_device(find_target("hip").arch))
    resources.record([resources.call(dataclasses.replace(call.binary, cluster=2), call.arguments)]).run()
    return call.binary.grid, call.binary.block, call.binary.shared_bytes, call.arguments


def tuning(budget=None):
    program, _ = compiled(mode="balanced", pins={"reduce": "v1:rows=1,warps=1"}, tuning_budget=budget and float(budget))
    return summarise(program.profile)["runs"][0]


def failures(*wishes):
    """The message of each failure in turn. The device must still work after each."""
    messages = []
    for wish in wishes:
        os.environ["STAND_IN_FAIL"] = wish
        try:
            program, feeds = compiled(target="hip")
            program.poison()
            program.run(feeds)
            program.replay.time(1)
            messages.append(None)
        except passlens.Error as error:
            messages.append(str(error))
    return messages


def fallback():
    return summarise(compiled(pins={})[0].profile)["runs"][0]


def serving(path):
    """A saved program, on its own result as the next input."""
    m = Model()
    passlens.compile(m.proto(m.Relu(x := m.input(8, 8))), "hip", "eager", cache=os.environ["KERNELS"]).save(path)
    program = passlens.load(path)
    lent = dlpack.lend(m.feeds[x], m.feeds[x].ctypes.data, program.inputs[x], (dlpack.ROCM, 0))
    (first,) = program.run({x: dlpack.Borrowed(lent)}).values()
    (second,) = program.run({x: first}).values()
    return [m.feeds[x].ctypes.data, *(dlpack.borrow(each).address for each in (first, second))]


def caches():
    return open_device(find_target("hip").arch).cache_sizes


def warnings():
    (run,) = compiled(pins={})[0].profile.runs
    return run.target, run.warnings


def targets(*names):
    found = []
    for name in names:
        os.environ["STAND_IN_ARCH"], _, name = name.partition("=")
        try:
            target = find_target(name)
            found.append([target.name, target.hardware.device, target.arch.units, target.arch.kin])
        except passlens.Error as error:
            found.append(str(error))
    return found


if __name__ == "__main__":
    try:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    except passlens.Error as error:
        print(json.dumps(str(error)))
