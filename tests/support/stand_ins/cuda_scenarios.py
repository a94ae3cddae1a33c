"""What the tests do with the CUDA stand-in. See scenarios.py."""

import dataclasses
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from cuda.bindings import driver
from msgspec.structs import replace

import passlens
from passlens.runtime import dlpack
from passlens.runtime.targets import find_target, open_device
from tests.support.stand_ins.scenarios import compiled, found_targets, inference, main, round_trip

TMA = {"matmul": "v1:m=64,n=32,k=64,warps=4,stages=3,tma=1"}


def memory():
    return round_trip("cuda"), int(driver.cuCtxGetCurrent()[1])


def sending():
    """Returns whether arrays that many threads send at once arrive whole."""
    device = open_device(find_target("cuda").arch)
    arrays = [np.random.default_rng(size).integers(0, 255, size, np.uint8) for size in (9, 2**20, 2**22, 2**23 + 5)]

    def arrives(array):
        device.send(address := device.allocate(array.nbytes), array)
        device.download(address, found := np.zeros_like(array))
        return np.array_equal(found, array)

    with ThreadPoolExecutor(len(arrays)) as threads:
        return list(threads.map(arrives, arrays * 2))


def converting():
    from passlens.driver import conversion  # a saved program must do without the compiler

    conversion._LEAST_FOR_A_WEIGHT = conversion._LEAST_FOR_A_CONVERTER = 1000
    inference()


def max_mode_trials():
    """Compiles in max mode, with A/B timings of which only the first is won. Returns the configs that were tried.

    Each problem starts from eager mode's one config, so that the compile is short, and trials have no time limit.
    """
    from passlens.tuning import ab_timing, candidates, plan, tuner  # a saved program must do without the compiler

    def eager_plan(problem, arch, options):
        return plan.plan(problem, arch, dataclasses.replace(options, mode="eager"))

    wins, timed = iter([True]), ab_timing.compare
    ab_timing.compare = lambda *programs: replace(timed(*programs), is_faster=next(wins, False))
    candidates.plan, tuner._TRIAL_SHARES = eager_plan, {"max": 1000.0}
    (run,) = compiled(mode="max", pins={}, cache=None)[0].profile.runs
    return {
        "first": [problem.candidates[0].config for problem in run.problems],
        "trials": [span.config or span.name for span in run.spans if span.name.endswith("in the model")],
        "winners": [problem.winner.config for problem in run.problems],
    }


def searches():
    """Returns the outcomes in max mode, with and without --exhaustive, if no gain is worth a further build."""
    from passlens.tuning import search, tuner
    from tests.support.graphs import Model

    search._NEGLIGIBLE, tuner.Tuner.wants_trials = 10.0, False
    m, found = Model(), {}
    proto = m.proto(m.Relu(m.input(64, 512)))
    for exhaustive in (False, True):
        (run,) = passlens.compile(proto, "cuda", "max", exhaustive=exhaustive).profile.runs
        found[str(exhaustive)] = sorted({candidate.outcome for _, candidate in run.candidates()} - {"pruned"})
    return found


def budget_trials():
    """Returns how many trials follow a budget's search, in which each later config times faster."""
    from passlens.tuning.bench import Bench
    from tests.support.graphs import Model

    call, times, m = Bench.call, {}, Model()

    def with_falling_times(bench, method, *arguments):
        answer = call(bench, method, *arguments)
        return {x: [[times.setdefault(x, 50.0 - len(times))] * 3] * 5 for x in answer} if method == "time" else answer

    Bench.call = with_falling_times
    proto = m.proto(m.Relu(m.input(64, 512)))
    (run,) = passlens.compile(proto, "cuda", "max", tuning_budget=100).profile.runs
    return sum(candidate.trial is not None for _, candidate in run.candidates())


def first_timing():
    """Returns the seconds from the end of the pick's timing to the start of the budget."""
    from tests.support.graphs import Model

    m = Model()
    (run,) = passlens.compile(m.proto(m.Relu(m.input(64, 512))), "cuda", "max", tuning_budget=100).profile.runs
    (budget,) = (span for span in run.spans if span.name == "tune_within_budget")
    return budget.start - min(span.end for span in run.spans if span.lane == "benchmark")


def saved(path):
    program, feeds = compiled(pins=TMA, target="cuda:sm_90")
    program.save(path)
    np.savez(f"{path}.npz", **feeds)


def saved_convolution(path):
    from tests.support.graphs import Model

    m = Model()
    y = m.Conv(m.Tanh(m.input(2, 16, 12, 17)), m.weights(8, 16, 3, 3), strides=[2, 3], pads=[1, 0, 0, 2])
    pins = {"matmul": "v1:m=64,n=16,k=32,warps=4,stages=3,tma=1,im2col=1"}
    passlens.compile(m.proto(y), "cuda:sm_90", "eager", "fp16", pins=pins).save(path)
    passlens.load(path).run(m.feeds)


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
    program, feeds = compiled(pins=TMA)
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
    (program, feeds), log = compiled(pins=TMA), Path(os.environ["STAND_IN_LOG"])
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
    program, feeds = compiled(pins=TMA)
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


def targets(*requests):
    def describe(target):
        return [target.name, target.hardware.device == "Stand-in", target.arch.kin, *target.passed_over]

    return found_targets("STAND_IN_GPUS", describe, requests)


if __name__ == "__main__":
    main(globals())
