"""Made-up runs on a GPU with round ceilings: 100 multiprocessors, 100 TFLOP/s in f16, 1 TB/s, and launches of 1 µs."""

from passlens.profile.record import Hardware, Occupancy, OccupancyLimit
from tests.support import records

TILE = "v1:m=128,n=128,k=64,warps=4,stages=3"


def kernel(name, time_us, gflop=0.0, megabytes=1.0, family="matmul", config=TILE, uses=1, ops=(), **build):
    """Returns a problem whose one candidate has 1,000 blocks at half occupancy, unless `build` says otherwise."""
    problem = records.problem(name, {config: time_us}, uses)
    problem.family, problem.ops = family, list(ops)
    problem.flops, problem.bytes = round(gflop * 1e9), round(megabytes * 1e6)
    problem.operands = "f16" if family == "matmul" else None
    vars(problem.winner).update({"grid": 1000, "occupancy": Occupancy(32, 64, OccupancyLimit.REGISTERS, 8)} | build)
    return problem


def gpu_run(*problems, counters=None, **fields):
    """`counters` gives those of each launch of a problem, by its name."""
    hardware = Hardware("Test GPU", 100, peak_flops=1e14, peak_bytes_per_s=1e12, peak_operands="f16", launch_us=1.0)
    run = records.run(*problems, **{"target": "cuda:sm_90", "hardware": hardware} | fields)
    for launch in run.launches:
        launch.counters = (counters or {}).get(launch.problem)
    return run
