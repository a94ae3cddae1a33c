"""What identifies a run, in words: the same in the window, the terminal and every report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from passlens.flags.declaration import flags_of
from passlens.flags.kinds import Switch
from passlens.options import Options
from passlens.profile.record import BEFORE_LANE, Candidate, Origin, Run, RunState, Timing, Verdict
from passlens.profile.record.workload import shape_text
from passlens.profile.text import units
from passlens.profile.text.private_names import host_of, public_command, public_text

Facts = list[tuple[str, str]]

_engine = attrgetter("engine")
_Fact = Callable[[Run], str | None]

_TELLING_OPTIONS = ("threads", "jobs", "opt_level", "skip_passes", "deterministic", "pins")
_DISTINCTIONS: tuple[_Fact, ...] = (
    lambda run: run.model_name,
    _engine,
    lambda run: run.target,
    lambda run: run.precision,
    lambda run: None if run.cache == "unknown" else f"{run.cache} cache",
)
_VERDICTS = {
    Verdict.PASSED: "verified",
    Verdict.FAILED: "failed verification",
    Verdict.NOT_RUN: "not verified",
    Verdict.INCONCLUSIVE: "verification inconclusive",
}


def run_names(runs: Sequence[Run]) -> list[str]:
    """The user's name for each run; or its label, with whatever else sets it apart."""
    known = [run for run in runs if run.hardware]  # one that has only just started knows little of itself
    telling = [fact for fact in (*_size_facts(runs), *_DISTINCTIONS) if len(set(map(fact, known)) - {None}) > 1]
    if _engine not in telling and any(run.engine_label and run.origin is Origin.LIVE for run in runs):
        telling.insert(0, _engine)
    if len({(run.target, _device_name(run)) for run in known}) > len({run.target for run in known}):
        telling.append(_device_name)
    telling += _option_facts([run for run in known if run.origin is Origin.LIVE])
    names = [run.name or " · ".join(filter(None, [run.label, *(fact(run) for fact in telling)])) for run in runs]
    totals, seen = Counter(names), Counter[str]()
    for at, name in enumerate(names):
        seen[name] += 1
        if totals[name] > 1:
            names[at] += f" #{seen[name]}"
    return names


def _device_name(run: Run) -> str | None:
    return device(run) if run.hardware and run.hardware.device else None


def _size_facts(runs: Sequence[Run]) -> list[_Fact]:
    """The named dimensions that differ, if they explain all the shapes that do; or else one input's shape."""
    if (varied := _first_varied_input(runs)) is None:
        return []

    def dimension(name: str, run: Run) -> str | None:
        size = (run.options.get("dim_params") or {}).get(name)
        return None if size is None else f"{name} {size}"

    if all(run.options.get("dim_params") and not run.options.get("input_dims") for run in runs):
        names = dict.fromkeys(name for run in runs for name in run.options["dim_params"])
        return [partial(dimension, name) for name in names]
    return [lambda run: shape_text(run.shapes[varied]) if run.shapes and varied in run.shapes else None]


def _option_facts(runs: Sequence[Run]) -> list[_Fact]:
    def option(name: str, run: Run) -> str | None:
        value, words = run.options.get(name), name.replace("_", " ")
        if value is None or value is False or not _spelled(value):
            return None
        return words if value is True or isinstance(value, dict) else f"{words} {_spelled(value)}"

    # Only among the runs of one compiler, since another may lack the option.
    engines = {run.engine for run in runs}
    facts: list[_Fact] = [partial(option, name) for name in _TELLING_OPTIONS]
    return [fact for fact in facts if len({(run.engine, fact(run)) for run in runs}) > len(engines)]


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
    whole = [run for run in runs if run.state is RunState.FINISHED] or runs
    return next(
        (run for run in whole if run.mode == "balanced" and run.options.get("tuning_budget") is None), whole[-1]
    )


def latency(timing: Timing | None) -> str:
    if timing is None:
        return units.NOT_MEASURED
    noise = timing.noise
    return units.microseconds(timing.median) + ("" if noise is None else f" ± {units.microseconds(noise)}")


def serving(run: Run) -> str:
    """What matters to a server beside the latency, as far as it was measured."""
    times = {f"p{percent}": run.latency.percentile(percent) for percent in (90, 99)} if run.latency else {}
    if run.latency_with_copies:
        times["with inputs and outputs copied"] = run.latency_with_copies.median
    parts = [f"{name} {units.microseconds(us)}" for name, us in times.items() if us is not None]
    if run.device_bytes is not None:
        parts.append(f"device memory {units.size(run.device_bytes)}")
    return ", ".join(parts)


def verdict(run: Run) -> str:
    """As it stands beside a latency."""
    if run.verification.empty:
        return "could not be verified"
    if _awaits_check(run):
        return "not yet verified"
    return _VERDICTS[run.verification.status]


def outcome_of_check(run: Run) -> str:
    """As it stands after the word "verification"."""
    if run.verification.empty:
        return "could not run"
    return "to come" if _awaits_check(run) else run.verification.status.replace("_", " ")


def _awaits_check(run: Run) -> bool:
    check = run.verification
    return run.state is RunState.RUNNING and check.status is Verdict.NOT_RUN and not check.message


def verification(run: Run) -> str:
    check, text = run.verification, outcome_of_check(run)
    if check.reference:
        text += f" against {check.reference}"
    if check.message:
        return f"{text}: {check.message}"
    if (error := check.error) is not None:
        text += f", relative L2 error {error:.2g} (limit {check.outputs[0].limit:g})"
    return text


def sizes(run: Run) -> str:
    """The sizes of the symbolic dimensions where those were given, or else the first input's shape."""
    if named := run.options.get("dim_params"):
        return ", ".join(f"{name} {size}" for name, size in named.items())
    return next((shape_text(shape) for shape in (run.shapes or {}).values()), "")


def inputs(run: Run) -> str:
    return ", ".join(f"{name} {shape_text(shape)}" for name, shape in (run.shapes or {}).items())


def divergence(run: Run) -> str | None:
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
    """What another compiler did first, and counts as no part of its compile time."""
    return ", ".join(f"{span.name} {units.seconds(span.seconds)}" for span in run.spans if span.lane == BEFORE_LANE)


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
    missing = "to come" if run.state is RunState.RUNNING else "unknown"
    host = hardware and [hardware.host_cpu, hardware.host_cores and f"{hardware.host_cores} cores", hardware.system]
    found = [
        ("Source", run.source),
        ("Note", run.note),
        ("State", run.state is not RunState.FINISHED and ": ".join(filter(None, [run.state, run.error]))),
        ("Model", model.name if model else missing),
        ("SHA-256", (model and model.sha256) or missing),
        ("Inputs", inputs(run)),
        ("Compiler", compiler(run)),
        ("Device", ", ".join(filter(None, [device(run), hardware.driver if hardware else None]))),
        ("Target", target(run)),
        ("Host", ", ".join(str(part) for part in host or () if part)),
        ("Before the compile", before_compile(run)),
        ("Verification", verification(run)),
        ("Diverges at", divergence(run)),
        ("Options", _options(run)),
        ("Versions", ", ".join(f"{name} {version}" for name, version in run.versions.items())),
        ("Recorded", run.started and run.started.replace("T", " ").replace("+00:00", " UTC")),
        ("Command", public_command(run)),
    ]
    return [(name, value if name == "Note" else public_text(value, run)) for name, value in found if value]


def _spelled(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={_spelled(item)}" for name, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def set_options(run: Run) -> dict[str, Any]:
    """Without the switches that were left alone, which a profile from before such a switch does not have."""
    switches = {name: flag.default for name, flag in flags_of(Options).items() if isinstance(flag.kind, Switch)}
    return {name: value for name, value in run.options.items() if switches.get(name) is not value}


def _options(run: Run) -> str:
    given = {name: value for name, value in set_options(run).items() if name != "target"}
    words = [f"{name.replace('_', ' ')} {text}" for name, v in given.items() if v is not None and (text := _spelled(v))]
    if run.origin is Origin.LIVE:
        words.append(f"{run.cache} cache")
    return ", ".join(words)


def trial(candidate: Candidate) -> str | None:
    if candidate.trial is None:
        return None
    before, after = (f"{time:,.1f} µs" for time in (candidate.trial.before_us, candidate.trial.after_us))
    others = f" and {candidate.trial.companions} other kernels' rivals" if candidate.trial.companions else ""
    return f"an inference took {after} with it{others}, and {before} with {candidate.trial.against}"
