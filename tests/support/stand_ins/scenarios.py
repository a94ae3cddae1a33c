"""What the tests do with either vendor's stand-in. A process loads one driver for good, so each runs in its own."""

import json
import os
import sys

import numpy as np

import passlens
from passlens.runtime.targets import find_target, open_device

SPLIT = "v1:m=32,n=32,k=32,warps=2,stages=2,split=4"


def compiled(**options):
    from tests.support.graphs import Model  # it loads onnx, which a saved program must do without

    m = Model()
    proto = m.proto(m.Softmax(m.Relu(m.linear(m.input(40, 512), 512, 72))))
    usual = {"mode": "eager", "pins": {"matmul": SPLIT}, "precision": "fp16", "cache": os.environ["KERNELS"]}
    return passlens.compile(proto, **usual | options), m.feeds


def inference(config=SPLIT, precision="fp16"):
    program, feeds = compiled(pins={"matmul": config}, precision=precision)
    program.run(feeds)
    program.close()
    (run,) = program.profile.runs
    matmul, launches = run.problems[0].winner, [launch.name for launch in run.launches]
    return {"target": run.target, "launches": launches, "shared": matmul.shared_bytes, "registers": matmul.registers}


def timing():
    program, _ = compiled()
    return program.time(2), program.time_launches(1)


def round_trip(target):
    device = open_device(find_target(target).arch)
    first, second = device.allocate(16), device.allocate(16)
    device.upload(first, np.arange(16, dtype=np.uint8))
    device.fill(first + 4, 255, 8)
    device.copy(second, first, 16)
    device.download(second, result := np.zeros(16, np.uint8))
    return result.tolist()


def failures(target, *requests):
    """Makes each named driver call fail in turn, and returns the messages. The device must still work after each."""
    messages = []
    for request in requests:
        os.environ["STAND_IN_FAIL"] = request
        try:
            program, feeds = compiled(target=target)
            program.poison()
            program.run(feeds)
            program.time_launches(1)
            messages.append(None)
        except passlens.Error as error:
            messages.append(str(error))
    return messages


def found_targets(variable, describe, requests):
    """Returns the target or the error for each request GPUS=TARGET, where GPUS is what the stand-in reports."""
    found = []
    for request in requests:
        os.environ[variable], _, name = request.partition("=")
        try:
            found.append(describe(find_target(name)))
        except passlens.Error as error:
            found.append(str(error))
    return found


def main(own):
    """Prints as JSON what the function that the command line names gives, or the message of its error."""
    try:
        print(json.dumps((globals() | own)[sys.argv[1]](*sys.argv[2:])))
    except passlens.Error as error:
        print(json.dumps(str(error)))
