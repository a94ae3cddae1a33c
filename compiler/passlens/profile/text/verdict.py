"""Words the verdict of a comparison: how compile time and latency changed, and why."""

from __future__ import annotations

import dataclasses
import statistics

from passlens.profile.analysis.deployment import quantised_from
from passlens.profile.analysis.disturbance import compile_was_disturbed
from passlens.profile.analysis.matching import problem_pairs, tuned
from passlens.profile.diff.causes import Cause, Kind, built, count, counts_candidates, failed
from passlens.profile.diff.comparison import Comparison, Shift
from passlens.profile.diff.layers import most_changed
from passlens.profile.record import UNNAMED, Run, RunState, Verdict
from passlens.profile.text import units
from passlens.profile.text.cause_rows import cause_row
from passlens.profile.text.differences import differences

_WORTH_NAMING = 0.25  # a cause is named if it explains this share of the change
# The differences that change which kernels a run has, with the words for each.
_SHAPING = {
    "model": "another model",
    "model hash": "a changed model",
    "option precision": "another precision",
    "input shapes": "other dimensions",
    "option skip_passes": "other passes",
}


def verdict(comparison: Comparison) -> str:
    """Returns the verdict of a comparison, in one to three sentences."""
    base, new, sentences = comparison.base, comparison.new, []
    if quantised := _quantised_form(base, new) or _quantised_form(new, base):
        sentences.append(quantised)
    elif other_work := comparison.other_work:
        sentences.append(f"The runs do different work: {', '.join(other_work[:3])}.")
    if base.engine != new.engine:
        sentences.append(f"This compares {new.engine} with {base.engine}.")
    return " ".join([*sentences, _change(comparison)])


def _quantised_form(original: Run, run: Run) -> str | None:
    """Says that a run is of the other run's model in quantised form, if it is, and if nothing else differs."""
    origin = quantised_from(run)
    if origin is None or origin.float_sha256 != original.workload.sha256:
        return None
    if original.workload.differences(
        dataclasses.replace(run.workload, model=original.model_name, sha256=origin.float_sha256)
    ):
        return None
    error = "" if origin.error is None else f", with an error of {origin.error:.2g} against it"
    return f"{run.model_name} is {original.model_name} quantised{f' to {origin.form}' if origin.form else ''}{error}."


def _change(comparison: Comparison) -> str:
    shift, base, new = comparison.compile_time, comparison.base, comparison.new
    if shift is None:
        head, clauses = "Compile time is unknown", _from_counts(base, new)
    elif shift.inconclusive:
        head, clauses = f"Compile time is inconclusive ({shift.fraction:+.0%})", [f"{_slower(shift)} was disturbed"]
    elif not shift.significant:
        head, clauses = f"Compile time is within the noise ({shift.fraction:+.0%})", []
    else:
        head = _size(shift, "longer", "shorter")
        head = f"The whole command took {head}" if comparison.whole_command else f"Compile time is {head}"
        clauses = _reasons(comparison, shift) or _from_counts(base, new)
        if compile_was_disturbed(new if shift.delta > 0 else base):
            clauses.append(f"part of the change is because {_slower(shift)} was disturbed")
    times = [_latency(comparison, "latency")]
    if prompt := comparison.prompt:
        times = [_latency(comparison, "a step's latency"), _latency(prompt, "the time to first token")]
    sentence = "; ".join([f"{head}: {clauses[0]}" if clauses else head, *clauses[1:], *times])
    wrong = [name for name, run in (("baseline", base), ("new run", new)) if run.verification.status is Verdict.FAILED]
    return sentence + "".join(f"; the {name} failed verification" for name in wrong) + "."


def _slower(shift: Shift) -> str:
    return "the new run" if shift.delta > 0 else "the baseline"


def _size(shift: Shift, more: str, less: str) -> str:
    ratio = max(shift.after / shift.before, shift.before / shift.after)
    percent = abs(shift.fraction) * 100
    amount = f"{ratio:.1f}x" if ratio >= 2 else f"{percent:.{0 if percent >= 1 else 1}f}%"
    return f"{amount} {more if shift.delta > 0 else less}"


def _latency(comparison: Comparison, name: str) -> str:
    shift = comparison.latency
    if shift is None:
        return f"{name} was not measured in both runs"
    if shift.inconclusive:
        return f"{name} is inconclusive ({shift.fraction:+.1%}), since {_slower(shift)} was disturbed"
    if not shift.significant:
        return f"{name} is within the noise ({shift.fraction:+.1%})"
    text = f"{name} is {_size(shift, 'higher', 'lower')}"
    if layer := most_changed(comparison.layers, shift.delta):
        amount = f"{units.seconds(abs(layer.delta))} {'slower' if layer.delta > 0 else 'faster'}"
        text += f", with the largest change in the layer {layer.name} ({amount})"
    return text


def _reasons(comparison: Comparison, shift: Shift) -> list[str]:
    """Returns a clause for each main cause of the change in compile time."""
    base, new = comparison.base, comparison.new
    along = [cause for cause in comparison.causes if cause.seconds * shift.delta > 0]
    named = along[:1] + [cause for cause in along[1:3] if cause.seconds / shift.delta >= _WORTH_NAMING]
    clauses = []
    for cause in named:
        if cause.kind in (Kind.CANDIDATES, Kind.SKIPS):
            clauses += _candidates(base, new)
        if cause.kind is not Kind.CANDIDATES or not clauses:
            clauses.append(_clause(cause, comparison))
    if named and named[0].kind is Kind.PASS and not counts_candidates(new):
        clauses += _from_counts(base, new)
    return list(dict.fromkeys(clauses))


def _clause(cause: Cause, comparison: Comparison) -> str:
    base, new, row = comparison.base, comparison.new, cause_row(cause, comparison)
    amount = f"{units.seconds(abs(cause.seconds))} {'more' if cause.seconds > 0 else 'less'}"
    match cause.kind:
        case Kind.PASS if cause.pass_change:
            clause = f"the pass {cause.pass_change.name} took {amount}"
            return f"{clause}, {row.detail}" if row.detail else clause
        case Kind.STAGE:
            return f"{row.title} took {amount}"
        case Kind.CANDIDATE_TIME:
            return f"the candidates are {'slower' if cause.seconds > 0 else 'faster'} to build and benchmark ({amount})"
        case Kind.SKIPS:
            return f"skipped configs took {amount} ({row.detail})"
        case Kind.CACHE if base.cache != new.cache:
            return f"the cache was {new.cache}, and {base.cache} in the baseline"
        case Kind.PROBLEMS if other := next((w for name, w in _SHAPING.items() if name in differences(comparison)), ""):
            return f"with {other}, there are {row.title} ({row.detail})"
        case Kind.OTHER:
            return f"{amount} was spent outside any recorded pass"
    return f"{row.title} ({row.detail})"


def _from_counts(base: Run, new: Run) -> list[str]:
    """Returns the clauses that follow from counts of candidates alone, for runs without times to divide."""
    if base.compiler.name != new.compiler.name or RunState.CANCELLED in (base.state, new.state):
        return []
    clauses = _candidates(base, new)
    before, after = count(base, failed), count(new, failed)
    if before != after:
        clauses.append(f"skipped configs went from {before:,} to {after:,}")
    return clauses


def _candidates(base: Run, new: Run) -> list[str]:
    before, after = count(base, built), count(new, built)
    if not (counts_candidates(base) and counts_candidates(new)):
        return []
    shared = {a.id for a, b in problem_pairs(base, new) if a and b}
    old, now = _list_length(base, shared), _list_length(new, shared)
    if base.mode != new.mode:
        clause = f"{new.mode} mode built {units.counted(after, 'candidate')} where {base.mode} built {before:,}"
    elif before != after and (base.options.get("pins") or {}) != (new.options.get("pins") or {}):
        clause = f"the pins differ, and the candidates built went from {before:,} to {after:,}"
    # torch.compile has no list of configs: it chooses them for each kernel.
    elif old != now and not new.frames and base.options.get("tuning_budget") == new.options.get("tuning_budget"):
        what = "the search space" if new.mode == "max" else "the quick-tune list"
        clause = f"{what} {'grew' if now > old else 'shrank'} from {old:,} to {units.counted(now, 'config')}"
    elif before != after:
        clause = f"the candidates built went from {before:,} to {after:,}"
    else:
        return []
    return [clause, *(_new_winners(base, new) if after > before else [])]


def _list_length(run: Run, shared: set[str]) -> int:
    """Counts the configs tried besides the heuristic's picks. For a log, returns the most common count per problem."""
    if not run.capabilities.search_space:
        return statistics.mode([len(p.candidates) for p in tuned(run) if len(p.candidates) > 1] or [1])
    return len({(p.family, p.size_class, c.config) for p, c in run.candidates() if p.id in shared and not c.heuristic})


def _new_winners(base: Run, new: Run) -> list[str]:
    pairs = [(a, b) for a, b in problem_pairs(base, new) if a and b and b.winner and b.winner.time_us]
    if not pairs or any(c.config.startswith(UNNAMED) for a, _ in pairs for c in a.candidates):
        return []
    won = {b.winner.config for a, b in pairs if b.winner and b.winner.config not in {c.config for c in a.candidates}}
    return [f"{len(won) or 'none'} of the new configs won"]
