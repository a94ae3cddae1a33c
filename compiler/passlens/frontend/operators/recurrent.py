"""Imports RNN, GRU and LSTM by unrolling them.

One matmul projects the inputs of all time steps, and all steps share their kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np
from msgspec import Struct

from passlens.frontend.call import Call, operator
from passlens.frontend.operators import activations
from passlens.ir import build
from passlens.ir.build import add, apply, cast, mul, reshape, sub, where
from passlens.ir.graph import Node
from passlens.ir.ops import Fn, require

_NODES_PER_STEP = 20
_VECTOR, _MAX_UNPADDED = 8, 32  # a hidden size above _MAX_UNPADDED is padded to a multiple of _VECTOR
# The axes that run over the hidden size, by input position: W, R, the biases, the initial states and the peepholes.
# Each input is viewed as a matrix for one direction.
_HIDDEN_AXES = {1: (0,), 2: (0, 1), 3: (1,), 5: (1,), 6: (1,), 7: (1,)}
# Each entry is a function of a tensor and its parameters, followed by the parameters' defaults.
_ACTIVATIONS: dict[str, tuple[Callable[..., Node], tuple[float, ...]]] = {
    "relu": (lambda x: apply(Fn.RELU, x), ()),
    "tanh": (lambda x: apply(Fn.TANH, x), ()),
    "sigmoid": (lambda x: apply(Fn.SIGMOID, x), ()),
    "affine": (lambda x, alpha, beta: add(mul(x, alpha), beta), (1.0, 0.0)),
    "leakyrelu": (lambda x, alpha: where(apply(Fn.LT, x, 0), mul(x, alpha), x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: where(apply(Fn.LT, alpha, x), x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: mul(apply(Fn.TANH, mul(x, beta)), alpha), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: build.clip(add(mul(x, alpha), beta), 0, 1), (0.2, 0.5)),
    "elu": (activations.elu_of, (1.0,)),
    "softsign": (lambda x: build.div(x, add(apply(Fn.ABS, x), 1)), ()),
    "softplus": (activations.softplus_of, ()),
}


class _Cell(Struct, frozen=True):
    """The recurrent weights and activations of one direction.

    A step function takes a cell, the projected input and the state, and returns the next state.
    """

    call: Call
    recurrence: Node  # [hidden, gates * hidden]
    bias: Node  # the recurrent bias
    peepholes: Node | None
    functions: list[Callable[[Node], Node]]

    def gates(self, x: Node) -> list[Node]:
        """Splits the last axis into one slice for each gate."""
        hidden = self.recurrence.shape[0]
        return [build.slice_axis(x, x.rank - 1, start, hidden) for start in range(0, x.shape[-1], hidden)]

    def activate(self, number: int, x: Node) -> Node:
        limit = self.call.attribute("clip", None)
        return self.functions[number](x if limit is None else build.clip(x, -limit, limit))

    def recur(self, h: Node, first: int, count: int) -> Node:
        """Returns the hidden state times the recurrent weights, plus bias, for `count` gates from gate `first`."""
        hidden = self.recurrence.shape[0]
        weights, bias = (build.slice_axis(x, 1, first * hidden, count * hidden) for x in (self.recurrence, self.bias))
        return add(build.matmul(h, weights), bias)


def _rnn(cell: _Cell, x: Node, state: list[Node]) -> list[Node]:
    return [cell.activate(0, add(cell.recur(state[0], 0, 1), x))]


def _gru(cell: _Cell, x: Node, state: list[Node]) -> list[Node]:
    (h,), inputs, linear = state, cell.gates(x), cell.call.attribute("linear_before_reset", 0)
    recurred = cell.gates(cell.recur(h, 0, 3 if linear else 2))
    keep, reset = (cell.activate(0, add(recurred[gate], inputs[gate])) for gate in (0, 1))
    fresh = cell.activate(1, add(mul(reset, recurred[2]) if linear else cell.recur(mul(reset, h), 2, 1), inputs[2]))
    return [add(mul(sub(1, keep), fresh), mul(keep, h))]


def _lstm(cell: _Cell, x: Node, state: list[Node]) -> list[Node]:
    h, c = state
    gates = list(map(add, cell.gates(cell.recur(h, 0, 4)), cell.gates(x)))

    def gate(number: int, memory: Node) -> Node:
        peeped = add(gates[number], mul(cell.gates(cell.peepholes)[number], memory)) if cell.peepholes else None
        return cell.activate(0, peeped or gates[number])

    input_gate = gate(0, c)
    keep = sub(1, input_gate) if cell.call.attribute("input_forget", 0) else gate(2, c)
    c = add(mul(keep, c), mul(input_gate, cell.activate(1, gates[3])))
    return [mul(gate(1, c), cell.functions[2](c)), c]


# Each entry is the step function, the number of gates, the number of state tensors, and the default activations.
_KINDS = {
    "RNN": (_rnn, 1, 1, ("Tanh",)),
    "GRU": (_gru, 3, 1, ("Sigmoid", "Tanh")),
    "LSTM": (_lstm, 4, 2, ("Sigmoid", "Tanh", "Tanh")),
}


@operator(*_KINDS)
def recurrent(call: Call) -> list[Node]:
    step, gates, states, defaults = _KINDS[call.node.op_type]
    batch_first, dtype = call.attribute("layout", 0), call[0].dtype
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
        call.attribute("direction", "forward")
    ]
    x = cast(build.move_axis(call[0], batch_first, 0), dtype.compute)
    (steps, batch, features), hidden = x.shape, call[2].shape[-1]
    shapes = [(len(backwards), gates * hidden, size) for size in (features, hidden)]
    require([call[1].shape, call[2].shape] == shapes and steps > 0, "the weights do not fit", x.type, call[1].type)
    call.scope.reserve(steps * len(backwards) * _NODES_PER_STEP)
    functions = _functions(call, defaults * len(backwards))
    lengths = call.optional(4)
    running = lengths and apply(Fn.LT, cast(build.iota((steps, 1, 1), 0), lengths.dtype), reshape(lengths, (batch, 1)))

    # The state is padded with zeros, so that each of its rows is aligned for vector loads.
    given_hidden = hidden
    hidden += -hidden % _VECTOR if hidden > _MAX_UNPADDED else 0
    is_given = build.constant(np.arange(hidden) < given_hidden)

    def for_direction(position: int, direction: int, axis: int = 0) -> Node | None:
        if (given := call.optional(position)) is None:
            return None
        row = build.slice_axis(cast(given, x.dtype), axis, direction, 1)
        matrix = reshape(row, (math.prod(row.shape[:-1]), row.shape[-1]))
        for padded_axis in _HIDDEN_AXES[position]:
            matrix = _with_longer_blocks(matrix, padded_axis, given_hidden, hidden)
        return matrix

    sequences, finals = [], []
    for direction, backward in enumerate(backwards):
        w, r = (build.swap_last(given) for position in (1, 2) if (given := for_direction(position, direction)))
        both = for_direction(3, direction) or build.full((1, 2 * gates * hidden), 0, x.dtype)
        bias, inner_bias = (build.slice_axis(both, 1, start, gates * hidden) for start in (0, gates * hidden))
        cell = _Cell(call, r, inner_bias, for_direction(7, direction), [next(functions) for _ in defaults])
        projected, zeros = add(build.matmul(x, w), bias), build.full((batch, hidden), 0, x.dtype)
        state, outputs = [for_direction(5 + number, direction, batch_first) or zeros for number in range(states)], {}
        for time in reversed(range(steps)) if backward else range(steps):
            fresh = step(cell, build.step_of(projected, time), state)
            if hidden > given_hidden:
                fresh[0] = where(is_given, fresh[0], 0)  # an infinite input would leave NaN there
            if running:
                active = build.step_of(build.broadcast(running, (steps, batch, hidden)), time)
                fresh = [where(active, new, old) for new, old in zip(fresh, state, strict=True)]
            state, outputs[time] = fresh, fresh[0]
        sequence = build.stack([outputs[time] for time in range(steps)], 0)
        sequences.append(where(running, sequence, 0) if running else sequence)
        # ONNX does not define the state after an empty sequence; ONNX Runtime gives zeros.
        finals.append([where(build.step_of(running, 0), x, 0) for x in state] if running else state)
    y = build.move_axis(build.stack(sequences, 1), 2, 0) if batch_first else build.stack(sequences, 1)
    results = y, *(build.stack(x, batch_first) for x in zip(*finals, strict=True))
    return [cast(build.slice_axis(result, result.rank - 1, 0, given_hidden), dtype) for result in results]


def _with_longer_blocks(x: Node, axis: int, size: int, longer: int) -> Node:
    """Pads each block of `size` elements along an axis, such as one gate's, with zeros."""
    if size == longer:
        return x
    outer, count, inner = x.shape[:axis], x.shape[axis] // size, x.shape[axis + 1 :]
    blocks = reshape(x, (*outer, count, size, *inner))
    room = [longer - size if each == axis + 1 else 0 for each in range(blocks.rank)]
    return reshape(build.pad(blocks, [0] * blocks.rank, room), (*outer, count * longer, *inner))


def _functions(call: Call, defaults: tuple[str, ...]) -> Iterator[Callable[[Node], Node]]:
    """Yields the activation functions in order. Each consumes as many alphas and betas as it has parameters."""
    supplies = [iter(call.attribute(f"activation_{name}", ())) for name in ("alpha", "beta")]
    names = call.attribute("activations", defaults)
    require(len(names) >= len(defaults), f"it needs {len(defaults)} activations")
    for name in names:
        function, default_values = _ACTIVATIONS[name.lower()]
        yield _bound(function, [next(supply, value) for supply, value in zip(supplies, default_values, strict=False)])


def _bound(function: Callable[..., Node], parameters: list[float]) -> Callable[[Node], Node]:
    return lambda x: function(x, *parameters)
