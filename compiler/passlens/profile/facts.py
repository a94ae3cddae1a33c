"""What identifies a run, in words: the same in the window, the terminal and every report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from passlens.profile import units
from passlens.profile.record import Origin, Run, RunState, Timing, Verdict
from passlens.profile.workload import shape_text

Facts = list[tuple[str, str]]

_DISTINCTIONS: tuple[Callable[[Run], object], ...] = (
    lambda run: run.model_name,
    lambda run: run.compiler.name,
    lambda run: run.target,
    lambda run: run.precision,
    lambda run: f"{run.cache} cache",
)
_VERDICTS = {
    Verdict.PASSED: "verified",
    Verdict.FAILED: "failed verification",
    Verdict.NOT_RUN: "not verified",
    Verdict.INCONCLUSIVE: "verification inconclusive",
}


def run_names(runs: Sequence[Run]) -> list[str]:
    """Each run's label, with whatever else tells the runs apart."""
    telling = [fact for fact in _DISTINCTIONS if len({fact(run) for run in runs if run.hardware} - {None}) > 1]
    if (varied := _first_varied_input(runs)) is not None:
        telling.append(lambda run: shape_text(run.shapes[varied]) if run.shapes and varied in run.shapes else None)
    names = [" · ".join([run.label, *(str(fact(run)) for fact in telling if fact(run))]) for run in runs]
    totals, seen = Counter(names), Counter[str]()
    for at, name in enumerate(names):
        seen[name] += 1
        if totals[name] > 1:
            names[at] += f" #{seen[name]}"
    return names


def _first_varied_input(runs: Sequence[Run]) -> str | None:
    """An input that has different shapes in runs of one model."""
    first_seen: dict[tuple[str | None, str], list[int]] = {}
    for run in runs:
        for name, sizes in (run.shapes or {}).items():
            if first_seen.setdefault((run.model_name, name), sizes) != sizes:
                return name
    return None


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
    return _VERDICTS[status]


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
    name = hardware.device or ("unknown device" if run.origin is Origin.LOG else "no device: compile only")
    return name + (f" on {hardware.remote}" if hardware.remote else "")


def target(run: Run) -> str:
    chosen = run.options.get("target") == "auto" and run.target != "auto"
    return f"{run.target} (chosen by auto)" if chosen else run.target


def compiler(run: Run) -> str:
    name = " ".join(filter(None, [run.compiler.name, run.compiler.version]))
    return f"{name} ({run.compiler.setting})" if run.compiler.setting else name


def why_untimed(run: Run) -> str:
    if run.origin is Origin.LOG:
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
        ("Note", run.note),
        ("State", run.state is not RunState.FINISHED and ": ".join(filter(None, [run.state, run.error]))),
        ("Model", model.name if model else "unknown"),
        ("SHA-256", (model and model.sha256) or "unknown"),
        ("Inputs", ", ".join(f"{name} {shape_text(sizes)}" for name, sizes in (run.shapes or {}).items())),
        ("Compiler", compiler(run)),
        ("Device", ", ".join(filter(None, [device(run), hardware.driver if hardware else None]))),
        ("Target", target(run)),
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
    if run.origin is Origin.LIVE:
        words.append(f"{run.cache} cache")
    return ", ".join(words)
