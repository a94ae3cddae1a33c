"""Runs with a KV cache that are made up for tests, with figures whose answers can be worked out on paper."""

from passlens.profile.record import Generation, Launch, ProblemWork, StepTime, Timing, Verdict, Verification
from tests.support import records


def generated(gemm=(("first", 4000.0),), gemv=(("first", 50.0),), batch=1, prompt_tokens=32, **fields):
    """Returns a run whose prompt launches `gemm` twice, and whose step launches `gemv` four times.

    Each is a list of configs with their microseconds, the heuristic's pick first.
    """
    of_prompt = records.problem("gemm", dict(gemm), uses=0)
    run = records.run(records.problem("gemv", dict(gemv), uses=4), of_prompt, **fields)
    run.options |= {"kv_cache": 128}
    run.shapes, run.verification = {"input_ids": [batch, 1]}, Verification(Verdict.PASSED, "ONNX Runtime", steps=8)
    gemm_us = of_prompt.winner.time_us
    run.generation = Generation(128, batch, prompt_tokens, 16, 1 << 20)
    run.generation.prompt_launches = [Launch("gemm", "gemm", time_us=gemm_us)] * 2
    run.generation.prompt_work = {"gemm": ProblemWork(2)}
    run.generation.prompt_latency = Timing([[2 * gemm_us * (1 + step / 1000)] for step in (-1, -1, 0, 1, 1)])
    run.generation.steps = [StepTime(1, Timing([[150.0]])), StepTime(run.generation.position, run.latency)]
    return run
