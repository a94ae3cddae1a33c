"""Lists the settings in which two runs differ."""

from __future__ import annotations

from typing import Any

from passlens.profile.diff.comparison import Comparison
from passlens.profile.record import Origin, Run
from passlens.profile.text.facts import inputs, set_options
from passlens.profile.text.frame_notes import graph_breaks, recompiles


def differences(comparison: Comparison) -> dict[str, tuple[str, str]]:
    """Returns the options, versions, hardware and model details that differ, each as (baseline, new)."""
    base, new = comparison.base, comparison.new
    old, now = _facts(base), _facts(new)
    names = list(old | now)
    if base.compiler.name != new.compiler.name:  # each has options and packages that mean nothing to the other
        names = [name for name in names if (name in old and name in now) or not name.startswith(("option", "version"))]
    else:
        unrecorded = {"input shapes", "compiler setting"} & (old.keys() ^ now.keys())  # format 1 did not store these
        names = [name for name in names if name not in unrecorded]
    pairs = {name: (old.get(name, "none"), now.get(name, "none")) for name in names}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _facts(run: Run) -> dict[str, str]:
    facts: dict[str, Any] = {f"option {name}": value for name, value in set_options(run).items()}
    facts |= {"option mode": run.mode, "option target": run.target, "cache": run.cache}
    facts |= {
        "builders reused": run.builders_reused or None,
        "source": "a log" if run.origin is Origin.LOG else "Passlens",
    }
    facts |= {
        "compiler": run.compiler.name,
        "compiler setting": run.compiler.setting,
        "input shapes": inputs(run) or None,
    }
    facts |= {f"version of {name}": version for name, version in run.versions.items()}
    for name in ("device", "units", "memory_bytes", "driver", "host_cpu", "host_cores", "system", "remote"):
        facts[f"hardware {name.replace('_', ' ')}"] = getattr(run.hardware, name, None)
    if model := run.model:
        facts |= {"model": model.name, "model hash": model.sha256 and model.sha256[:12], "model nodes": model.nodes}
    if run.generation:
        facts |= {"prompt tokens": run.generation.prompt_tokens, "new tokens": run.generation.new_tokens}
    if run.frames:
        facts |= {"graph breaks": len(graph_breaks(run)) or None, "recompiles": len(recompiles(run)) or None}
    facts |= {"state": run.state, "verification": run.verification.status.replace("_", " ")}
    return {name: str(value) for name, value in facts.items() if value not in (None, [], {}, ())}
