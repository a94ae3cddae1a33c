"""What the tests do with the CUDA stand-in. A process loads one driver for good, so each runs in its own."""

import json
import os
import sys

import numpy as np
from cuda.bindings import driver

import passlens
from graphs import Model
from passlens.runtime.targets import find_target, open_device

SPLIT = "v1:m=32,n=32,k=32,warps=2,stages=2,split=4"


def compiled(config=SPLIT, precision="fp16", target="auto"):
    m = Model()
    proto = m.proto(m.Softmax(m.Relu(m.linear(m.input(40, 512), 512, 72))))
    return passlens.compile(
        proto, target, "eager", precision, pins={"matmul": config}, cache=os.environ["KERNELS"]
    ), m.feeds


def inference(*how):
    program, feeds = compiled(*how)
    program.run(feeds)
    program.close()
    (run,) = program.profile.runs
    launches = [launch.name for launch in run.launches]
    return {"target": run.target, "launches": launches, "shared": run.problems[0].winner.shared_bytes}


def timing():
    program, _ = compiled()
    return program.time(2), program.time_launches(1)


def memory():
    device = open_device(find_target("cuda").arch)
    first, second = device.allocate(16), device.allocate(16)
    device.upload(first, np.arange(16, dtype=np.uint8))
    device.fill(first + 4, 255, 8)
    device.copy(second, first, 16)
    device.download(second, result := np.zeros(16, np.uint8))
    return result.tolist(), int(driver.cuCtxGetCurrent()[1])


def failures(*wishes):
    """The message of each failure in turn. The device must still work after each."""
    messages = []
    for wish in wishes:
        os.environ["STAND_IN_FAIL"] = wish
        try:
            program, feeds = compiled(target="cuda")
            program.poison()
            program.run(feeds)
            program.time_launches(1)
            messages.append(None)
        except passlens.Error as error:
            messages.append(str(error))
    return messages


def targets(*wishes):
    found = []
    for wish in wishes:
        os.environ["STAND_IN_GPUS"], _, name = wish.partition("=")
        try:
            target = find_target(name)
            found.append([target.name, target.hardware.device == "Stand-in", target.arch.kin, *target.passed_over])
        except passlens.Error as error:
            found.append(str(error))
    return found


if __name__ == "__main__":
    try:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    except passlens.Error as error:
        print(json.dumps(str(error)))
