"""Runs made up for tests of the analyses, with figures whose answers can be worked out on paper."""

from passlens.profile.record import (
    MAIN_LANE,
    Candidate,
    Hardware,
    Launch,
    ModelInfo,
    Outcome,
    Problem,
    Run,
    RunState,
    Span,
    Stage,
    Timing,
)


def problem(name, times, uses=1, size_class="any", build_s=1.0, failure=Outcome.PRUNED):
    """Returns a problem. `times` are µs by config, with the heuristic's pick first. None marks a skipped config."""
    best = min(time for time in times.values() if time)
    candidates = [
        Candidate(config, Outcome.MEASURED, compile_s=build_s, benchmark_s=0.1, timing=Timing([[time]]))
        if time
        else Candidate(config, failure, compile_s=0.0 if failure is Outcome.PRUNED else build_s)
        for config, time in times.items()
    ]
    candidates[0].heuristic = True
    next(candidate for candidate in candidates if candidate.time_us == best).selected = True
    return Problem(name, name, "matmul", name, uses, size_class=size_class, candidates=candidates)


def run(*problems, passes=None, builders=2, jitter=0.001, name="model.onnx", **fields):
    """Returns a finished balanced run, whose latency is the sum of its winners' times."""
    result = Run("balanced", "cpu", {"mode": "balanced"}, RunState.FINISHED, problems=list(problems))
    result.model, result.hardware = ModelInfo(name), Hardware("Test CPU")
    candidates = [candidate for _, candidate in result.candidates()]
    steps = [(label, Stage.OPTIMISE, seconds) for label, seconds in (passes or {"simplify": 1.0}).items()]
    steps.append(("compile_kernels", Stage.BUILD, sum(c.compile_s or 0 for c in candidates) / builders))
    steps.append(("benchmark_kernels", Stage.BENCHMARK, sum(c.benchmark_s or 0 for c in candidates)))
    result.compile_s = 0.0
    for label, stage, seconds in steps:
        start, result.compile_s = result.compile_s, result.compile_s + seconds
        result.spans.append(Span(len(result.spans), None, MAIN_LANE, label, stage, start, result.compile_s))
    result.launches = [Launch(p.kernel, p.id, time_us=p.winner.time_us) for p in problems for _ in range(p.uses)]
    latency = sum(launch.time_us for launch in result.launches)
    result.latency = Timing([[latency * (1 + jitter * step)] for step in (-1, -1, 0, 1, 1)])
    for field, value in fields.items():
        setattr(result, field, value)
    return result
