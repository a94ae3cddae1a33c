"""The layers of a built engine: their times, their ONNX nodes, and the tuning problems that they came from."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from passlens.compilers.tensorrt.tactics import Tuned
from passlens.profile.analysis.attribution import Work, work_of
from passlens.profile.analysis.module_paths import operator_in_name
from passlens.profile.record import Launch, Problem

_MAX_LAYERS = 50_000
_ONNX_LAYER = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f\[]|\s*$|\s*\[)")
_FUSED_PARTS = re.compile(r" \+ | \|\| |\+|, |PWN\(|\)+(?=$|,| \+)")
_GENERATED = re.compile(r"__my|Reformatting |\(Unnamed |\{ForeignNode|ONNXTRT_|.*\[\w+\]$|.* copy$")
# As exporters name initializers: `conv.weight`, `dense/kernel:0`, `fc.w_0`, `onnx::MatMul_12`, or a bare number.
_WEIGHT = re.compile(
    r"(?:.*[._/])?(?:weights?|bias|kernel|gamma|beta|running_(?:mean|var)|scale|zero_point|[wb]_\d+)"
    r"(?:_quantized|_\d+|_clone_\d+)*|.*:\d+|onnx::.*|\d+"
)
_REGION_SUFFIX = re.compile(r"_myl\d+_\d+$")


def nodes_in_metadata(metadata: str) -> list[str]:
    """Returns the ONNX nodes that a layer's metadata names."""
    return list(dict.fromkeys(_ONNX_LAYER.findall(metadata)))


@dataclass
class Layer:
    """A layer of a built engine, with the tactic that it runs."""

    name: str
    kind: str = "layer"
    tactic: str | None = None
    input_type: str | None = None  # the type of its first input, as the tuner's formats spell it


@dataclass
class Engine:
    """What a log and its exports say about an engine's layers."""

    layers: dict[str, Layer] = field(default_factory=dict)  # as the builder or an export lists them
    times: list[tuple[str, float]] = field(default_factory=list)  # the mean microseconds of each, in order
    metadata: dict[str, list[str]] = field(default_factory=dict)  # ONNX nodes by layer
    parsed: dict[str, str] = field(default_factory=dict)  # the ONNX node of each layer that the parser made
    exported_times: bool = False
    dropped: int = 0  # how many times were left out for lack of room

    def add_layer(self, layer: Layer) -> None:
        if len(self.layers) < _MAX_LAYERS:
            self.layers.setdefault(layer.name, layer)

    def add_time(self, name: str, milliseconds: float) -> None:
        if len(self.times) < _MAX_LAYERS:
            self.times.append((name, milliseconds * 1e3))
        else:
            self.dropped += 1

    def add_metadata(self, name: str, metadata: str) -> None:
        if len(self.metadata) < _MAX_LAYERS:
            self.metadata[name] = nodes_in_metadata(metadata)

    def add_parsed(self, name: str, node: str) -> None:
        if len(self.parsed) < _MAX_LAYERS:
            self.parsed[name] = node

    def absorb(self, export: Engine) -> bool:
        """Adds an export's data, unless it is of another engine or would replace another export's times.

        Returns whether it did.
        """
        names, theirs = self._names(), export._names()
        # A fused region is one layer to the builder and several to an export, so a name in common is enough.
        if any("ForeignNode" not in name for name in names) and names.isdisjoint(theirs):
            return False
        if export.times and self.exported_times:
            return False
        self.times, self.exported_times = export.times or self.times, self.exported_times or export.exported_times
        if export.layers:
            self.layers = {name: self.layers.get(name, layer) for name, layer in export.layers.items()}
        self.metadata |= export.metadata
        self.dropped += export.dropped
        return True

    def _names(self) -> set[str]:
        return {*self.layers, *(name for name, _ in self.times)}

    def onnx_nodes(self, name: str) -> list[str]:
        """Returns a layer's ONNX nodes, from its metadata or else from its name, which lists the fused nodes."""
        if name in self.metadata:
            return self.metadata[name]
        if name.startswith(("Reformatting ", "{ForeignNode", "Optimizer Reformat")):
            return []
        parts = _without_weights([part.strip() for part in _FUSED_PARTS.split(_REGION_SUFFIX.sub("", name))])
        if self.parsed:
            return list(dict.fromkeys(self.parsed[part] for part in parts if part in self.parsed))
        return [part for part in dict.fromkeys(parts) if part and not _GENERATED.match(part)]

    def kernels(self, tuning: Sequence[tuple[Tuned, Problem]]) -> tuple[list[Problem], list[Launch]]:
        """Returns the problems and launches. A layer that matches no tuning problem gets a problem of its own."""
        problems = {problem.id: problem for _, problem in tuning}
        by_layer: dict[str | None, list[tuple[Tuned, Problem]]] = defaultdict(list)
        running: list[tuple[str, float | None]] = [*self.times] or [(name, None) for name in self.layers]
        for tuned, problem in tuning:
            by_layer[tuned.layer].append((tuned, problem))
            problem.onnx_nodes = self.onnx_nodes(tuned.layer or "") if tuned.onnx_nodes is None else tuned.onnx_nodes
            problem.uses = 0 if running else 1
        launches = []
        for name, microseconds in running:
            layer, nodes = self.layers.get(name, Layer(name)), self.onnx_nodes(name)
            own = Problem(f"kernel {name}", name, layer.kind, name, 0, onnx_nodes=nodes)
            problem = _origin(layer, by_layer[name]) or problems.setdefault(own.id, own)
            problem.uses += 1
            launches.append(Launch(name, problem.id, nodes, microseconds))
        return list(problems.values()), launches


def _without_weights(parts: list[str]) -> list[str]:
    """Drops the parts of a layer's name that name fused weights rather than nodes."""
    operators = [operator_in_name(part) for part in parts]
    # In `W + QuantizeLinear + Conv`, W is the weight whatever it is called.
    quantised = operators[1:2] == ["QuantizeLinear"] and any(work_of(each) is Work.MATMUL for each in operators[2:])
    return [part for part in parts[quantised:] if not _WEIGHT.fullmatch(part)] or parts


def _origin(layer: Layer, tuning: Sequence[tuple[Tuned, Problem]]) -> Problem | None:
    """Returns the problem whose winner the layer runs, if only one combination of formats fits."""
    fitting = {
        tuned.formats: problem
        for tuned, problem in tuning
        if tuned.winner and tuned.winner[1] == layer.tactic and tuned.formats.startswith(layer.input_type or "")
    }
    return fitting.popitem()[1] if len(fitting) == 1 else None
