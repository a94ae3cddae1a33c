"""Advises real inputs, where the model's work depends on values that Passlens had to generate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passlens.profile.advice import commands
from passlens.profile.advice.action import Action, effect_on
from passlens.profile.analysis import segments
from passlens.profile.record import InputSource, Metric, Run
from passlens.profile.text.findings import Evidence, Finding

_FILE = "inputs.npz"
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
    elif deciding:
        cause = f"the work of {deciding[0]} depends on their values"
    else:
        return
    names = ", ".join(each.name for each in run.inputs if each.source is InputSource.GENERATED)
    own = commands.command_of(run)
    yield Action(
        "inputs",
        "Give real inputs",
        Finding(f"The inputs were generated, and {cause}, so the real latency may differ.", Evidence.LAYERS),
        [effect_on(run, Metric.LATENCY)],
        command=own and commands.with_changes(own, {"--inputs": _FILE}),
        weight=_SHAPES_WEIGHT if compiled else _HOST_WEIGHT,
        how=f"Save a typical {names} by name with numpy.savez as {_FILE}, or type a small one with --input-value.",
    )
