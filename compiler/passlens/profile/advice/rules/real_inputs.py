"""Advises real inputs, where the model's work depends on values that Passlens had to generate."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from passlens.profile.advice.action import Action, effect_on
from passlens.profile.analysis import segments
from passlens.profile.record import InputSource, InputSummary, Metric, Run
from passlens.profile.text.findings import Evidence, Finding

_TYPED_VALUES, _NAMED = 8, 3  # inputs this small are worth typing, and this many of them are named
# On the host, these operators do more or less work according to the data.
_BY_DATA = frozenset({"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Unique"})
# A latency that is measured on the wrong work makes any other advice on latency doubtful.
_SHAPES_WEIGHT, _HOST_WEIGHT = 1.0, 0.3


def give_real_inputs(run: Run, runs: Sequence[Run]) -> Iterator[Action]:
    sources = {each.source for each in run.inputs}
    if run.latency is None or InputSource.GENERATED not in sources or InputSource.FILE in sources:
        return
    operators = {node.name: node.operator for node in run.graph.nodes} if run.graph else {}
    deciding = [name for each in segments.on_host(run) for name in each.reasons if operators.get(name) in _BY_DATA]
    compiled = segments.compiled_for_data(run).values()
    if guards := [name for segment in compiled for name in segment.guards]:
        cause = f"the model is compiled for the value of '{guards[0]}' that they gave"
    elif compiled:
        cause = "they decide the shapes that part of the model is compiled for"
    elif segments.follows_data(run):
        cause = "they decide the sizes that part of the model runs at"
    elif deciding:
        cause = f"the work of {deciding[0]} depends on their values"
    else:
        return
    generated = [each for each in run.inputs if each.source is InputSource.GENERATED]
    # It has no command, since only the user has the values.
    yield Action(
        "inputs",
        "Give real inputs",
        Finding(f"The inputs were generated, and {cause}, so the real latency may differ.", Evidence.LAYERS),
        [effect_on(run, Metric.LATENCY)],
        weight=_SHAPES_WEIGHT if segments.follows_data(run) else _HOST_WEIGHT,
        how=_how(generated),
    )


def _how(generated: Sequence[InputSummary]) -> str:
    how = "Save typical arrays by name with numpy.savez, and pass --inputs FILE.npz in place of any sizes."
    small = [each for each in generated if math.prod(each.shape) <= _TYPED_VALUES and each.values][:_NAMED]
    if not small:
        return how
    were = "; ".join(f"{each.name} was {each.values}" for each in small)
    return f"{how} Or type a small input with --input-value NAME=VALUES: {were}."
