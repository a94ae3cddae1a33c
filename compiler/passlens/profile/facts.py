"""What identifies a run, in words: the same in the window, the terminal and every report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from passlens.profile import units
from passlens.profile.record import Run, RunState, Timing, Verdict

Facts = list[tuple[str, str]]

_DISTINCTIONS: tuple[Callable[[Run], object], ...] = (
    lambda run: run.model_name,
    lambda run: run.target,
    lambda run: run.options.get("precision"),
    lambda run: f"{run.cache} cache",
)


def run_names(runs: Sequence[Run]) -> list[str]:
    """Each run's label, with whatever else tells the runs apart."""
    telling = [fact for fact in _DISTINCTIONS if len({fact(run) for run in runs if run.hardware} - {None}) > 1]
    names = [" · ".join([run.label, *(str(fact(run)) for fact in telling if fact(run))]) for run in runs]
    totals, seen = Counter(names), Counter[str]()
    for at, name in enumerate(names):
        seen[name] += 1
        names[at] += f" #{seen[name]}" * (totals[name] > 1)
    return names


def usual_run(runs: Sequence[Run]) -> Run:
    """The run to show first."""
    return next((run for run in runs if run.label == "balanced"), runs[-1])


def latency(timing: Timing | None) -> str:
    if timing is None:
        return units.NOT_MEASURED
    noise = timing.noise
    return units.microseconds(timing.median) + ("" if noise is None else f" ± {units.microseconds(noise)}")


def verdict(status: Verdict) -> str:
    """As it stands beside a latency."""
    return {Verdict.PASSED: "verified", Verdict.FAILED: "failed verification", Verdict.NOT_RUN: "not verified"}[status]


def verification(run: Run) -> str:
    check = run.verification
    text = check.status.replace("_", " ") + (f" against {check.reference}" if check.reference else "")
    errors = [output.relative_l2 for output in check.outputs if output.relative_l2 is not None]
    if check.message:
        return f"{text}: {check.message}"
    return text + (f", relative L2 error {max(errors):.2g} (limit {check.outputs[0].limit:g})" if errors else "")


def divergence(run: Run) -> str | None:
    if (found := run.verification.divergence) is None:
        return None
    nodes = f" (ONNX nodes: {', '.join(found.onnx_nodes[:3])})" if found.onnx_nodes else ""
    return f"{found.kernel}{nodes}: {found.message}"


def device(run: Run) -> str:
    hardware = run.hardware
    if hardware is None:
        return "unknown device"
    name = hardware.device or ("unknown device" if run.source else "no device: compile only")
    return name + (f" on {hardware.remote}" if hardware.remote else "")


def why_untimed(run: Run) -> str:
    if run.source:
        return "The log does not say. The Overview lists the settings that would record it."
    if run.hardware and run.hardware.device is None:
        return f"Not measured: this run was only compiled for {run.target}. Profile on that device to see times."
    if run.target == "interpreter":
        return "Not measured: the interpreter only checks results. Choose a GPU or the CPU to see times."
    if run.state is RunState.RUNNING:
        return "Not measured yet."
    return "Not measured." if run.state is RunState.FINISHED else f"Not measured: the run ended ({run.state}) first."


def provenance(run: Run) -> Facts:
    """All that someone needs to trust a run and to repeat it."""
    model, hardware = run.model, run.hardware
    host = hardware and [hardware.host_cpu, hardware.host_cores and f"{hardware.host_cores} cores", hardware.system]
    found = [
        ("Source", run.source),
        ("State", run.state is not RunState.FINISHED and ": ".join(filter(None, [run.state, run.error]))),
        ("Model", model.name if model else "unknown"),
        ("SHA-256", (model and model.sha256) or "unknown"),
        ("Device", ", ".join(filter(None, [device(run), hardware.driver if hardware else None]))),
        ("Target", run.target + " (chosen by auto)" * (run.options.get("target") == "auto" != run.target)),
        ("Host", ", ".join(str(part) for part in host or () if part)),
        ("Verification", verification(run)),
        ("Diverges at", divergence(run)),
        ("Options", _options(run)),
        ("Versions", ", ".join(f"{name} {version}" for name, version in run.versions.items())),
        ("Recorded", run.started and run.started.replace("T", " ").replace("+00:00", " UTC")),
        ("Command", run.command),
    ]
    return [(name, value) for name, value in found if value]


def _options(run: Run) -> str:
    def spell(value: object) -> str:
        if isinstance(value, dict):
            return " ".join(f"{name}={spell(item)}" for name, item in value.items())
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    given = {name: value for name, value in run.options.items() if name != "target" and value is not False}
    words = [f"{name.replace('_', ' ')} {text}" for name, v in given.items() if v is not None and (text := spell(v))]
    return ", ".join(words + [f"{run.cache} cache"] * (run.source is None))
