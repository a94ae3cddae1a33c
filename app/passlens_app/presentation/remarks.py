"""Finds the nodes that get a badge in the graph: those that caused a failure, and those that run on the host."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from passlens.profile.analysis import segments
from passlens.profile.analysis.layers import LayerTree
from passlens.profile.record import ModelInfo, Run
from passlens.profile.record.model_graph import ModulePath
from passlens_app.presentation import colours
from passlens_app.presentation.figures import Swatch, SwatchShape

AT_FAULT = Swatch("at fault", colours.RED, SwatchShape.CROSS)
ON_HOST = Swatch("on the host", colours.VIOLET, SwatchShape.DOT)
_NODE_IN_ERROR = re.compile(r"Node '(.+?)' \(")  # matches how an import error names its node


class Remark(NamedTuple):
    """A badge on a layer, with the reason for it."""

    swatch: Swatch
    text: str


class Remarks:
    """The badges of a model's layers. A module shows that of its first marked node, and faults take priority."""

    def __init__(self, tree: LayerTree, faults: Mapping[str, str], on_host: Mapping[str, str]) -> None:
        """Takes two mappings from a node's name to the reason for its badge."""
        self.by_path: dict[ModulePath, Remark] = {}
        self.at_fault: list[ModulePath] = []
        for swatch, reasons in ((AT_FAULT, faults), (ON_HOST, on_host)):
            for leaf in tree.leaves if reasons else ():
                if leaf.node and (reason := reasons.get(leaf.node.name)) is not None:
                    if swatch is AT_FAULT:
                        self.at_fault.append(leaf.path)
                    for layer in leaf.lineage():
                        text = reason if layer is leaf else f"{leaf.node.name}: {reason}"
                        self.by_path.setdefault(layer.path, Remark(swatch, text))
        self.swatches = list(dict.fromkeys(remark.swatch for remark in self.by_path.values()))


def faults_of(run: Run) -> dict[str, str]:
    """Returns why the run failed or its results were wrong, by node."""
    faults = dict(run.model.at_fault) if run.model else {}
    if run.error and (found := _NODE_IN_ERROR.search(run.error)):
        faults.setdefault(found[1], run.error)
    if divergence := run.verification.divergence:
        faults |= dict.fromkeys(divergence.onnx_nodes, f"the results first go wrong here: {divergence.message}")
    return faults


def remarks_on(tree: LayerTree, model: ModelInfo | None, other_faults: Mapping[str, str]) -> Remarks:
    """Returns the badges for a tree. Before a compile, nodes with unsupported operators are marked as on the host."""
    if run := tree.run:
        hosted = {
            node: segment.reasons.get(node, "cheap node that follows one that cannot be compiled")
            for segment in segments.on_host(run)
            for node in segment.nodes
        }
        return Remarks(tree, {**faults_of(run), **other_faults}, hosted)
    lacking = model.unsupported if model else {}
    hosted = {node: f"Passlens does not compile {operator}" for operator, nodes in lacking.items() for node in nodes}
    return Remarks(tree, {**(model.at_fault if model else {}), **other_faults}, hosted)
