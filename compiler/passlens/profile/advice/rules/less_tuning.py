"""Advises ways to tune less that keep the latency: a shorter mode, a budget, a shorter list, or a few pins."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from passlens.profile.advice import ranges, results
from passlens.profile.advice.action import Action
from passlens.profile.advice.knee import knee_of
from passlens.profile.advice.replay import Choice, Replay, can_replay, is_worth_it
from passlens.profile.advice.rules.variants import kept_passes, with_variants
from passlens.profile.analysis import tradeoff
from passlens.profile.analysis.prompt import step_and_prompt
from passlens.profile.record import Effect, Run
from passlens.profile.text import units
from passlens.profile.text.findings import Evidence, Finding
from passlens.profile.text.ranges import sizes_text

_NEGLIGIBLE, _NEGLIGIBLE_ON_CPU = 0.03, 0.08  # shares of the latency; inside the model, about half remains
_MOST_LOST = 0.25  # a cheaper search may give up this share of what tuning gained
_MOST_PINS = 8
_OF_ONE_MODEL = 0.7  # the weight of pins, which fit only these shapes on this device


def tune_less(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    if run.mode == "eager" or not can_replay(run):
        return
    replay = Replay(run)
    gain = replay.loss(replay.choose())
    actions = [*_eager(replay, gain, runs), *_balanced(replay, gain, runs)]
    if gain > _NEGLIGIBLE and run.options.get("tuning_budget") is None:
        actions += [*_budget(replay, gain), *_shorter_list(replay, gain), *_pins(replay, gain)]
    for action in actions:
        if action.expected and is_worth_it(run, sum(action.expected) / 2):
            yield _at_one_size(action, run)


def _at_one_size(action: Action, run: Run) -> Action:
    """Says which size of a range the gains are those of. Its other sizes have kernels of their own."""
    if not (run.ranges and any(candidate.timing for _, candidate in run.candidates())):
        return action
    why = dataclasses.replace(action.why, text=f"{action.why.text[:-1]}, at {sizes_text(run.ranges.profiled)}.")
    how = f"{action.how} Other sizes may lose more, so compare their latencies too."
    return dataclasses.replace(action, why=why, how=how.lstrip())


def _eager(replay: Replay, gain: float, runs: Sequence[Run]) -> Iterator[Action]:
    run = replay.run
    twin = results.independent_run(run, runs, _changes_to("eager", run))
    if twin and twin.latency_us and run.latency_us:
        bought = "the model is no faster than in eager mode, beyond the noise"
    elif any(candidate.timing for _, candidate in run.candidates()):
        bought = f"tuning them gained {_gains_text(replay, replay.choose())}"
        if not (gain or replay.prompt_loss(replay.choose())):
            bought = "no config beat the one that eager mode picks"
    elif run.hardware and run.hardware.device is None:
        bought = "with no device to time them on, the extra configs went unused"
    else:
        bought = "none of the extra configs was timed"
    text = f"{replay.cost_text}, and {bought}."
    why = _on_tuning(text)
    yield from _shorter_mode(replay, "eager", replay.choose(), why, runs)


def _balanced(replay: Replay, gain: float, runs: Sequence[Run]) -> Iterator[Action]:
    run = replay.run
    if run.mode != "max" or run.options.get("tuning_budget") is not None or not _knows_the_list(run):
        return
    choice = _first_listed(replay, math.inf)
    built = sum(bool(candidate.compile_s) for _, candidate in run.candidates())
    listed = sum(bool(candidate.compile_s) for candidates in choice.values() for candidate in candidates)
    text = f"Max mode built {units.counted(built - listed, 'config')} more than balanced mode would, "
    text += f"and they gained {_gains_text(replay, choice)}."
    yield from _shorter_mode(replay, "balanced", choice, _on_tuning(text), runs)


def _shorter_mode(replay: Replay, mode: str, choice: Choice, why: Finding, runs: Sequence[Run]) -> Iterator[Action]:
    """Yields the action if it costs no more latency than the noise. A run in that mode outranks the estimate."""
    run, loss = replay.run, replay.loss(choice)
    changes = _changes_to(mode, run)
    twin = results.independent_run(run, runs, changes)
    if twin and twin.latency_us and run.latency_us:
        is_cheap = not any(map(_leads, step_and_prompt(run), step_and_prompt(twin)))
    else:
        is_cheap = max(loss, replay.prompt_loss(choice)) <= (_NEGLIGIBLE_ON_CPU if run.on_cpu else _NEGLIGIBLE)
    if is_cheap:
        effects = _effects(run, replay.compile_s(choice, timed=mode != "eager"), loss)
        yield Action(mode, with_variants(f"Use {mode} mode", run), why, effects, changes)


def _leads(run: Run, other: Run) -> bool:
    """Returns whether the run is faster than the other, beyond the noise."""
    ours, theirs = (tradeoff.points([each], need_compile_time=False) for each in (run, other))
    return bool(ours and theirs) and ours[0].leads(theirs[0])


def _budget(replay: Replay, gain: float) -> Iterator[Action]:
    run = replay.run
    if not (knee := knee_of(run)) or knee.loss > _MOST_LOST * knee.untuned_loss:
        return
    text = f"Tuning took {units.seconds(knee.whole_s)} to cut kernel time by {_gain_text(gain)}, but had found about "
    text += f"{1 - knee.loss / knee.untuned_loss:.0%} of that gain after {knee.budget_s:g} s."
    # A budget has little time for trials, and tries no earlier dependent launches.
    latency = ranges.latency_between(run, 1.0, 1 + (knee.loss + knee.untuned_loss) / 2)
    effects = [ranges.compile_near(run, replay.compile_s(replay.choose(), timed=False) + knee.budget_s), latency]
    changes = {"tuning_budget": knee.budget_s} | kept_passes(run, run)
    title = with_variants(f"Tune for {knee.budget_s:g} s", run)
    how = _prompt_cost(replay, replay.choose())
    yield Action("budget", title, Finding(text, Evidence.TRADEOFF), effects, changes, how=how)


def _shorter_list(replay: Replay, gain: float) -> Iterator[Action]:
    run = replay.run
    if run.mode != "balanced" or not _knows_the_list(run):
        return
    places = sorted({candidate.quick_place or 0 for _, candidate in run.candidates()})
    for length in places[:-1]:
        choice = _first_listed(replay, length)
        if (loss := replay.loss(choice)) <= _MOST_LOST * gain:
            needed = f"only the first {length} of the configs" if length else "none of the configs"
            text = f"Tuning cut kernel time by {_gain_text(gain)}, and {1 - loss / gain:.0%} of that needed "
            text += f"{needed} in the quick-tune list."
            title = f"Cut the quick-tune list to {units.counted(length, 'config')}"
            title = title if length else "Tune without the quick-tune list"
            effects = _effects(run, replay.compile_s(choice, timed=True), loss)
            changes, how = {"tune_list_length": length}, _prompt_cost(replay, choice)
            yield Action("tune_list", title, _on_tuning(text), effects, changes, how=how)
            return


def _pins(replay: Replay, gain: float) -> Iterator[Action]:
    run = replay.run
    choice, pins = dict(replay.choose()), {}
    paying = sorted(run.problems, key=lambda problem: -replay.gains_us[problem.id])[
        : min(_MOST_PINS, len(run.problems) // 2)
    ]
    for problem in paying:
        if problem.winner and replay.loss(choice) > _MOST_LOST * gain:
            choice[problem.id], pins[problem.id] = [problem.winner], problem.winner.config
    if (loss := replay.loss(choice)) > _MOST_LOST * gain:
        return
    text = f"Tuning cut kernel time by {_gain_text(gain)}, and {len(pins)} of the {len(run.problems):,} distinct "
    text += f"kernels gave {1 - loss / gain:.0%} of that."
    # On a GPU, pins run the graph passes once more, to find the variant that they belong to.
    seconds = replay.compile_s(choice, timed=False) + (0.0 if run.on_cpu else replay.graph_s)
    changes: dict[str, Any] = {"mode": "eager", "pins": run.options.get("pins", {}) | pins} | kept_passes(run, run)
    title = with_variants(f"Pin {units.counted(len(pins), 'tuned config')}, and use eager mode", run)
    why = _on_tuning(text, paying[0].id)
    effects, how = _effects(run, seconds, loss), _prompt_cost(replay, choice)
    yield Action("pins", title, why, effects, changes, weight=_OF_ONE_MODEL, how=how)


def _on_tuning(text: str, problem: str | None = None) -> Finding:
    return Finding(text, Evidence.KERNELS, problem=problem, chart="tuning")


def _changes_to(mode: str, run: Run) -> dict[str, Any]:
    return {"mode": mode, "tuning_budget": None} | kept_passes(run, run)


def _first_listed(replay: Replay, length: float) -> Choice:
    """Returns what balanced mode tries if the quick-tune list has this length."""
    return replay.choose(lambda candidate: candidate.quick_place is not None and candidate.quick_place <= length)


def _effects(run: Run, compile_s: float, loss: float) -> list[Effect]:
    return [ranges.compile_near(run, compile_s), ranges.latency_after_loss(run, loss)]


def _knows_the_list(run: Run) -> bool:
    """Returns whether the run says which candidates balanced mode tries. Profiles of release 0.2.0 do not."""
    return any(candidate.quick_place is not None for _, candidate in run.candidates())


def _prompt_cost(replay: Replay, choice: Choice) -> str:
    """Warns of a slower prompt, since an action's own figures are those of a step. It is empty if there is no need."""
    if (loss := replay.prompt_loss(choice)) <= _NEGLIGIBLE:
        return ""
    return f"These figures are a step's. The first token may take up to {units.percent(loss)} longer."


def _gains_text(replay: Replay, choice: Choice) -> str:
    """Formats what the candidates outside the choice gained. With a KV cache, it has a step's and the prompt's."""
    text = _gain_text(replay.loss(choice))
    return (
        f"{text} in a step and {_gain_text(replay.prompt_loss(choice))} in the prompt"
        if replay.run.generation
        else text
    )


def _gain_text(loss: float) -> str:
    """Formats what tuning gained, given by how much the model would be slower without it."""
    return units.percent(loss / (1 + loss))
