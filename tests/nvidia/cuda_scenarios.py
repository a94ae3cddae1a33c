"""What the tests do with the CUDA stand-in. A process loads one driver for good, so each runs in its own."""

import json
import os
import sys
from pathlib import Path

import numpy as np
from cuda.bindings import driver

import passlens
from passlens.runtime import dlpack
from passlens.runtime.targets import find_target, open_device

SPLIT = "v1:m=32,n=32,k=32,warps=2,stages=2,split=4"
TMA = "v1:m=64,n=32,k=64,warps=4,stages=3,tma=1"


def compiled(config=SPLIT, precision="fp16", target="auto"):
    from graphs import Model  # it loads onnx, which `loaded` must do without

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


def saved(path):
    program, feeds = compiled(TMA, target="cuda:sm_90")
    program.save(path)
    np.savez(f"{path}.npz", **feeds)


def loaded(path):
    passlens.load(path).run(np.load(f"{path}.npz"))
    return sorted({"triton", "onnx", "ziglang"} & set(sys.modules))


class Lender:
    """Lends a NumPy array as if it were on a GPU, which to the stand-in it is."""

    def __init__(self, array, ordinal=0):
        self.array, self.device, self.stream = array, (dlpack.CUDA, ordinal), None

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream):
        self.stream, capsule = stream, self.array.__dlpack__()
        described = dlpack._contents(capsule)
        described.device_type, described.device_id = self.device
        return capsule


def serving():
    program, feeds = compiled(TMA)
    ((name, array),) = feeds.items()
    lender, references, addresses = Lender(array), sys.getrefcount(array), []
    Path(os.environ["STAND_IN_LOG"]).write_text("")
    for _ in range(6):
        (result,) = program.run({name: lender}).values()
        addresses.append(dlpack.borrow(result).address)
    taken = dlpack.borrow(result)
    described = [taken.device, taken.dtype.value, taken.shape, taken.is_contiguous]
    held = sys.getrefcount(array) > references
    result.__dlpack__(stream=0xABC0)
    program.close()
    returned = sys.getrefcount(array) == references
    return {
        "input": array.ctypes.data,
        "results": addresses,
        "last": described,
        "loan": [lender.stream, held, returned],
    }


def lifetimes():
    (program, feeds), log = compiled(TMA), Path(os.environ["STAND_IN_LOG"])
    (result,) = program.run({name: Lender(array) for name, array in feeds.items()}).values()
    taken = dlpack.borrow(result)
    freeing = f'"free", "address": {taken.address}'
    shape = np.asarray(result).shape
    program.close()
    del result
    early = freeing in log.read_text()
    del taken
    return shape, early, freeing in log.read_text()


def awkward_tensors():
    program, feeds = compiled(TMA)
    ((name, array),) = feeds.items()
    messages = []
    for lender in (Lender(array, 1), Lender(array.astype(np.float16)), Lender(np.asfortranarray(array))):
        try:
            program.run({name: lender})
        except passlens.Error as error:
            messages.append(str(error))
    long = np.zeros(array.size + 4 * 70, np.float32)
    for start in (1, *range(0, 4 * 70, 4)):
        program.run({name: Lender(long[start : start + array.size].reshape(array.shape))})
    return messages, long.ctypes.data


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
