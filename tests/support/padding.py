"""Runs a model's padded graphs with the NumPy evaluator, which is fast enough to try every size in a range."""

import itertools

import numpy as np
from msgspec.structs import replace

from passlens.driver.steps import optimise
from passlens.flags.kinds import range_of
from passlens.frontend.describe import describe
from passlens.frontend.dims import GivenSizes
from passlens.frontend.model_file import open_model
from passlens.frontend.ranges.plan import plan_ranges
from passlens.ir import ops
from passlens.ir.evaluate import evaluate
from passlens.ir.graph import Node
from passlens.ir.lengths import Bounded, lengths_of
from passlens.options import Options
from passlens.profile.recorder import Recorder
from passlens.runtime.ranges import shapes_at
from passlens.runtime.targets import find_target


def ranges_for(m, **largest):
    """Returns `dim_params` with a range from 1 for each of these dimensions that the model has."""
    return {name: f"1..{size}" for name, size in largest.items() if name in m.dimensions}


def every_point(ranges):
    return [dict(zip(ranges, sizes, strict=True)) for sizes in itertools.product(*map(range_of, ranges.values()))]


def plan_of(proto, dim_params):
    model = open_model(proto)
    return plan_ranges(model, GivenSizes.of(describe(model).inputs, {}, dim_params))


def poison(dtype):
    return np.nan if dtype.is_float else dtype.limits[1]


def optimised(plan, target, **options):
    """Returns the plan with each graph as it is after all the passes for a target."""
    options = Options(**options)
    graphs = (optimise(each.graph, find_target(target), options, Recorder(options)) for each in plan.padded)
    return replace(plan, padded=[replace(each, graph=graph) for each, graph in zip(plan.padded, graphs, strict=True)])


def evaluate_padded(plan, feeds):
    """Evaluates the graph that takes these inputs, with poison beyond them and wherever a value is undefined."""
    shapes = {name: x.shape for name, x in feeds.items()}
    ((padded, point),) = [(x, at) for x in plan.padded if (at := x.capacity.point_of(shapes)) is not None]
    graph, capacity = padded.graph, padded.capacity
    lengths = np.array([x.at(point) for x in capacity.lengths], np.int64)
    return evaluate_with_poison(graph, feeds | {capacity.lengths_input: lengths}, shapes_at(capacity.outputs, point))


def evaluate_with_poison(graph, given, shapes):
    """Evaluates a graph on inputs that may fill only the start of their buffers. The outputs have these shapes."""
    lengths, inputs = given[node.op.label] if (node := lengths_of(graph)) else None, []
    for name, node in graph.inputs.items():
        inputs.append(np.full(node.shape, poison(node.dtype), node.dtype.numpy))
        inputs[-1].flat[: given[name].size] = given[name].flat
    results = zip(shapes.items(), _evaluated(graph, inputs, lengths), strict=True)
    return {name: x.flat[: np.prod(shape, dtype=int)].reshape(shape) for (name, shape), x in results}


def _evaluated(graph, inputs, lengths):
    values = dict(zip(graph.inputs.values(), inputs, strict=True))
    for node in (node for node in graph.nodes if node not in values):
        op, operands = node.op, [values[x] for x in node.inputs]
        if isinstance(op, ops.Fused):
            values[node] = _evaluated(op.body, operands, lengths)
        elif isinstance(op, ops.Get):
            values[node] = result = operands[0][op.index].astype(node.dtype.numpy, order="C")
            limits = node.inputs[0].op.limits
            for limit in limits[op.index] if limits else ():  # the kernel may skip what lies beyond them
                beyond = np.arange(result.size) // limit.stride % limit.extent >= lengths[limit.slot]
                result.reshape(-1)[beyond] = poison(node.dtype)
        elif isinstance(op, Bounded) and op.fill is None:
            values[node] = evaluate(Node(replace(op, fill=poison(node.dtype)), node.inputs), operands)
        else:
            values[node] = evaluate(node, operands)
    return [values[node] for node in graph.outputs.values()]
