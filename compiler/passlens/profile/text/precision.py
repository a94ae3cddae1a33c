"""Words a run's errors by layer, and the layers that it keeps in float32."""

from __future__ import annotations

import math

from passlens.profile.analysis.layer_errors import LayerError, error_tree, layers_of_nodes
from passlens.profile.analysis.layers import Layer, LayerTree, layer_tree
from passlens.profile.record import Run
from passlens.profile.record.precision import Float32Search, TensorError
from passlens.profile.text import units

NOT_FINITE = "not finite"
ADDED = (
    "The relative L2 error of a kernel's result when it is given the reference's inputs. It covers all the layers that "
    "are fused into the kernel, and stands where the kernel's time does. A module shows that of its worst kernel."
)
BUILT_UP = "The relative L2 error of the layer's last result in an ordinary run, with that of all earlier layers."
LARGEST = "The largest magnitude that the layer's results should have, in the one that fills most of its range."
OF_RANGE = "The largest value as a share of the largest that its type holds. Above 100%, it overflows or is clipped."
_TYPE_NAMES = {"f16": "fp16", "f32": "float32", "f64": "float64", "i8": "int8", "u8": "uint8"}
_MOST_NAMED = 4


def error_text(error: float) -> str:
    return NOT_FINITE if error == math.inf else f"{error:.1e}" if error else "0"


def value_text(value: float) -> str:
    return units.significant(value) if 0.01 <= value < 1e7 else f"{value:.1e}" if value else "0"


def type_name(tensor: TensorError) -> str:
    return _TYPE_NAMES.get(tensor.dtype, "fp8" if tensor.dtype.startswith("f8") else tensor.dtype)


def range_text(error: LayerError) -> str:
    """Returns a layer's share of its type's range, such as "216% of fp16"."""
    share = error.share_of_range
    amount = "<0.1%" if share < 1e-3 else units.percent(share) if share < 100 else f"{value_text(share)}×"
    return f"{amount} of {type_name(error.fullest)}"


def reference_note(run: Run) -> str:
    """Says what the errors are measured against."""
    if (errors := run.layer_errors) and errors.float_model:
        return f"Errors are against the float model, {errors.float_model}."
    if errors and errors.is_quantised:
        return (
            "Errors are against the quantised model's own reference. Give --float-model to see what quantising loses."
        )
    return "Errors are against the reference."


def worst_layer(run: Run) -> tuple[Layer, str] | None:
    """Returns the layer that first overflows or adds the most error, with a sentence about it."""
    errors = error_tree(tree := layer_tree(run))
    if not errors.worst_first:
        return None
    layer, error = errors.worst_first[0]
    name = tree.short_name(layer)
    if (tensor := next((x for x in error.tensors if x.overflows and not x.after_overflow), None)) is not None:
        limit = f"{type_name(tensor)} ends at {tensor.range:,g}"
        return layer, f"{name} overflows: its values reach {value_text(tensor.largest)}, and {limit}."
    if error.added == math.inf:
        return layer, f"{name} gives results that are not finite, even from the reference's inputs."
    if not error.added:
        return None
    sentence = f"{name} adds the most error, {error_text(error.added)}."
    if earlier := errors.included_in(layer):
        sentence += f" That includes the error of {tree.short_name(earlier[-1])}, whose result could not be compared."
    return layer, sentence


def kept_layers(run: Run) -> str | None:
    """Names the layers that are kept in float32, and says what they cost."""
    if (kept := run.kept_float32) is None:
        return None
    tree, search = layer_tree(run), kept.search
    if not kept.nodes:
        return "none was needed" if search and search.passed else "none, since no choice passes verification"
    names = [tree.short_name(layer) for layer in layers_of_nodes(tree, kept.nodes)] if run.graph else kept.nodes
    found = f", found in {units.counted(search.trials, 'trial')}" if search and search.nodes else ""
    sentences = [
        f"{units.first_few(names, _MOST_NAMED)}{found}.",
        _time_of(tree, kept.nodes),
        _cost(search),
    ]
    return " ".join(filter(None, sentences))


def _time_of(tree: LayerTree, nodes: list[str]) -> str | None:
    names = set(nodes)
    places = {place for place, node in enumerate(tree.graph.nodes) if node.name in names}
    times = [us for use, us in zip(tree.uses, tree.use_times, strict=True) if not places.isdisjoint(use.nodes)]
    if not (tree.root.time_us and times):
        return None
    share = units.percent(sum(times) / tree.root.time_us)
    return f"The kernels with these layers take {units.microseconds(sum(times))}, {share} of all."


def _cost(search: Float32Search | None) -> str | None:
    if not (search and search.before_us and search.after_us):
        return None
    before, after = map(units.microseconds, (search.before_us, search.after_us))
    is_noise = abs(search.after_us - search.before_us) <= (search.noise_us or 0)
    change = "within the noise" if is_noise else f"{search.after_us / search.before_us - 1:+.1%}"
    return f"Untuned, the model takes {after} with them and {before} without ({change})."
