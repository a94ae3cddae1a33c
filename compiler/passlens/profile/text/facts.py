"""Short descriptions of a run's settings and results, which the window, the terminal and reports share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from passlens.flags.declaration import flags_of
from passlens.flags.kinds import Switch
from passlens.options import Options
from passlens.profile.analysis.deployment import quantised_from, throughput
from passlens.profile.analysis.roofline import Ceilings, RooflinePoint
from passlens.profile.analysis.run_names import option_text
from passlens.profile.private_names import host_of, public_command, public_text
from passlens.profile.record import BEFORE_LANE, Candidate, Export, Origin, Run, RunState, Timing, Verdict, Verification
from passlens.profile.record.setting import default_sizes
from passlens.profile.record.workload import shape_text
from passlens.profile.text import frame_notes, units
from passlens.profile.text.precision import kept_layers
from passlens.profile.text.ranges import sizes_text

Facts = list[tuple[str, str]]


_VERDICTS = {
    Verdict.PASSED: "verified",
    Verdict.FAILED: "failed verification",
    Verdict.NOT_RUN: "not verified",
    Verdict.INCONCLUSIVE: "verification inconclusive",
}


def usual_run(runs: Sequence[Run]) -> Run:
    """Returns the run to show first: a finished one in balanced mode without a budget, if there is one."""
    whole = [run for run in runs if run.state is RunState.FINISHED] or runs
    return next(
        (run for run in whole if run.mode == "balanced" and run.options.get("tuning_budget") is None), whole[-1]
    )


def latency(timing: Timing | None) -> str:
    """Returns a latency with its noise, such as `353 µs ± 290 ns`."""
    if timing is None:
        return units.NOT_MEASURED
    noise = timing.noise
    return units.microseconds(timing.median) + (f" ± {units.microseconds(noise)}" if noise else "")


def serving(run: Run) -> str:
    """Lists the measured figures that matter to a server: tail latencies, the latency with copies, and memory."""
    times = {f"p{percent}": run.latency.percentile(percent) for percent in (90, 99)} if run.latency else {}
    if run.latency_with_copies:
        times["with inputs and outputs copied"] = run.latency_with_copies.median
    if run.latency_without_graph:
        times["without a CUDA graph"] = run.latency_without_graph.median
    parts = [f"{name} {units.microseconds(us)}" for name, us in times.items() if us is not None]
    if run.device_bytes is not None:
        parts.append(f"device memory {units.size(run.device_bytes)}")
    return ", ".join(parts)


def verdict(run: Run) -> str:
    """Returns the verification's result as it appears beside a latency, such as "verified"."""
    if run.verification.empty:
        return "could not be verified"
    if _awaits_check(run):
        return "not yet verified"
    return _VERDICTS[run.verification.status]


def outcome_of_check(run: Run) -> str:
    """Returns the verification's result as it appears after the word "verification", such as "passed"."""
    if run.verification.empty:
        return "could not run"
    return "to come" if _awaits_check(run) else run.verification.status.replace("_", " ")


def _awaits_check(run: Run) -> bool:
    check = run.verification
    return run.state is RunState.RUNNING and check.status is Verdict.NOT_RUN and not check.message


def verification(run: Run) -> str:
    """Returns the verification's result with its reference, and its message or error."""
    check, text = run.verification, outcome_of_check(run)
    if check.reference:
        text += f" against {check.reference}{steps_followed(check)}"
    if check.message:
        return f"{text}: {check.message}"
    if (error := check.error) is not None:
        text += f", relative L2 error {error:.2g} (limit {check.outputs[0].limit:g})"
    return text + float_error(run)


def float_error(run: Run) -> str:
    """Returns a clause on what quantising has lost, which verification against the quantised file cannot show."""
    origin = quantised_from(run)
    return f"; {origin.error:.2g} against the float model" if origin and origin.error is not None else ""


def steps_followed(check: Verification) -> str:
    """Returns a phrase, with a space in front, on how far a passed program with a KV cache was followed."""
    has_steps = check.steps and check.status is Verdict.PASSED
    return f" over a prompt and {units.counted(check.steps or 0, 'step')}" if has_steps else ""


def sizes(run: Run) -> str:
    """Lists the sizes of the symbolic dimensions if those were given, and otherwise the first input's shape."""
    if capacity := run.options.get("kv_cache"):
        tokens = run.generation.tokens if run.generation else {"KV cache": capacity}
        return sizes_text((run.options.get("dim_params") or {}) | tokens)
    if named := _default_dimensions(run) or run.options.get("dim_params"):
        if run.ranges is None:
            return sizes_text(named)
        spans = {name: f"{least}..{largest}" for name, (least, largest) in run.ranges.limits.items()}
        ties = {name: f"= {other}" for name, other in run.ranges.ties.items()}
        timed = f" (timed at {sizes_text(run.ranges.profiled)})" if run.latency else ""
        return sizes_text({**named, **spans, **ties}) + timed
    return next((shape_text(shape) for shape in (run.shapes or {}).values()), "")


def _default_dimensions(run: Run) -> dict[str, int]:
    """Returns the run's size of each dimension for which the model has a default, whether or not that was used."""
    inputs = run.model.inputs if run.model else []
    defaults = default_sizes(inputs)
    return {
        dim: size
        for value in inputs
        for dim, size in zip(value.dims or (), (run.shapes or {}).get(value.name, ()), strict=False)
        if isinstance(dim, str) and dim in defaults
    }


def export(record: Export) -> str:
    """Says what exported a PyTorch model, and how closely the export agrees with PyTorch."""
    made = f"torch {record.versions.get('torch')} in {units.seconds(record.seconds)}"
    if record.error is None:
        return f"{made}, with no measure of its error"
    return f"{made}, within {record.error:.1g} of PyTorch's result at {units.counted(len(record.checked_at), 'size')}"


def export_s(run: Run) -> float | None:
    """Returns how long the export took on which the run's compile rests. torch.compile's rests on none."""
    needs_it = any(span.lane == BEFORE_LANE for span in run.spans)
    return run.model.export.seconds if needs_it and run.model and run.model.export else None


def inputs(run: Run) -> str:
    return ", ".join(f"{name} {shape_text(shape)}" for name, shape in (run.shapes or {}).items())


def divergence(run: Run) -> str | None:
    """Names the first kernel whose result is wrong, if one is known."""
    if (found := run.verification.divergence) is None:
        return None
    nodes = f" (ONNX nodes: {', '.join(found.onnx_nodes[:3])})" if found.onnx_nodes else ""
    return f"{found.kernel}{nodes}: {found.message}"


def device(run: Run) -> str:
    hardware = run.hardware
    if hardware is None:
        return "device to come" if run.state is RunState.RUNNING else "unknown device"
    name = hardware.device or ("unknown device" if run.origin is Origin.LOG else "no device: compile only")
    return name + (f" on {host_of(hardware.remote)}" if hardware.remote else "")


def target(run: Run) -> str:
    chosen = run.options.get("target") == "auto" and run.target != "auto"
    return f"{run.target} (chosen by auto)" if chosen else run.target


def compiler(run: Run) -> str:
    name = " ".join(filter(None, [run.compiler.name, run.compiler.version]))
    return f"{name} ({run.compiler.setting})" if run.compiler.setting else name


def before_compile(run: Run) -> str:
    """Lists the work that came first and is left out of the compile time, such as a PyTorch model's export."""
    return ", ".join(f"{span.name} {units.seconds(span.seconds)}" for span in run.spans if span.lane == BEFORE_LANE)


def why_untimed(run: Run) -> str:
    """Says why a run has no latency."""
    if run.origin is Origin.LOG:
        return "The log does not say. The Overview lists the settings that would record it."
    if run.hardware and run.hardware.device is None:
        return f"Not measured: this run was only compiled for {run.target}. Profile on that device to see times."
    if run.compile_only:
        return "Not measured: this run was only compiled. Profile without --compile-only to see times."
    if run.target == "interpreter":
        return "Not measured: the interpreter only checks results. Choose a GPU or the CPU to see times."
    if run.state is RunState.RUNNING:
        return "Not measured yet."
    return "Not measured." if run.state is RunState.FINISHED else f"Not measured: the run ended ({run.state}) first."


def provenance(run: Run) -> Facts:
    """Returns all that a reader needs to trust a run and to repeat it, as (name, value) pairs."""
    model, hardware = run.model, run.hardware
    missing = "to come" if run.state is RunState.RUNNING else "unknown"
    host = hardware and [hardware.host_cpu, hardware.host_cores and f"{hardware.host_cores} cores", hardware.system]
    found = [
        ("Source", run.source),
        ("Note", run.note),
        ("State", run.state is not RunState.FINISHED and ": ".join(filter(None, [run.state, run.error]))),
        ("Model", model.name if model else missing),
        ("SHA-256", (model and model.sha256) or missing),
        ("Exported by", model and model.export and export(model.export)),
        ("Inputs", inputs(run)),
        ("Compiler", compiler(run)),
        ("Device", ", ".join(filter(None, [device(run), hardware.driver if hardware else None]))),
        ("Target", target(run)),
        ("Host", ", ".join(str(part) for part in host or () if part)),
        ("Traced", frame_notes.summary(run) if run.frames else None),
        ("Before the compile", before_compile(run)),
        ("Verification", verification(run)),
        ("Diverges at", divergence(run)),
        ("Kept in float32", kept_layers(run)),
        ("Options", _options(run)),
        ("Versions", ", ".join(f"{name} {version}" for name, version in run.versions.items())),
        ("Recorded", run.started and run.started.replace("T", " ").replace("+00:00", " UTC")),
        ("Command", public_command(run)),
    ]
    return [(name, value if name == "Note" else public_text(value, run)) for name, value in found if value]


def set_options(run: Run) -> dict[str, Any]:
    """Returns the run's options without the switches at their defaults, which an older profile may not have."""
    switches = {name: flag.default for name, flag in flags_of(Options).items() if isinstance(flag.kind, Switch)}
    return {name: value for name, value in run.options.items() if switches.get(name) is not value}


def _options(run: Run) -> str:
    given = {name: value for name, value in set_options(run).items() if name != "target"}
    words = [
        f"{name.replace('_', ' ')} {text}" for name, v in given.items() if v is not None and (text := option_text(v))
    ]
    if run.origin is Origin.LIVE:
        words.append(f"{run.cache} cache")
    return ", ".join(words)


def trial(candidate: Candidate) -> str | None:
    """Describes a candidate's A/B timing inside the whole model, if it had one."""
    if candidate.trial is None:
        return None
    before, after = (f"{time:,.1f} µs" for time in (candidate.trial.before_us, candidate.trial.after_us))
    count = candidate.trial.companions
    others = f" and the runners-up of {units.counted(count, 'other kernel')}" if count else ""
    return f"an inference took {after} with it{others}, and {before} with {candidate.trial.against}"


def what_elapsed(run: Run) -> str:
    """Names what `elapsed` measures. A log may give the passes without the compile time."""
    return "the logged time" if run.origin is Origin.LOG and run.compile_s is None else "the compile"


def item_noun(run: Run) -> str:
    """Returns what the run's throughput counts."""
    return "tokens" if run.generation else "items"


def rate(run: Run) -> str | None:
    """Returns the throughput with its unit. A log that gives no batch size can only count inferences."""
    per_second, workload = throughput(run), run.workload
    if per_second is None:
        return None
    unit = "inferences" if workload.shapes is None and not workload.batch else item_noun(run)
    return f"{units.significant(per_second)} {unit}/s"


def ceiling_share(roof: Ceilings, kernel: RooflinePoint) -> str:
    """Says how near a kernel comes to its roofline ceiling. If it exceeds the ceiling, says how that is possible."""
    share = kernel.flops / roof.attainable(kernel.intensity)
    if kernel.intensity >= roof.ridge and not roof.is_for(kernel):
        own = kernel.problem.operands
        return f"{units.percent(share)} of the ceiling for {roof.operands} matmuls, though it computes in {own}"
    if kernel.intensity >= roof.ridge:
        bound, reason = "arithmetic", "which is only the measured speed of one large matmul"
    else:
        bound, reason = "memory", "which does not apply to data that stays in a cache"
    text = f"{units.percent(share)} of the {bound} ceiling"
    return f"{text}, {reason}" if share > 1 else text


def problem_noun(*runs: Run) -> str:
    """Returns the word for what these runs tuned. Another compiler's problems need not be its kernels."""
    return "distinct kernel" if all(run.capabilities.problems_are_kernels for run in runs) else "tuning problem"
