"""Small models of attentions and loops, each in a spelling that one pass must recognise."""

from __future__ import annotations

import numpy as np
from cliff_models import HEAD, SHORT, TOKENS, Build, Model, given

STEPS, STATE = 256, (8, 1, 1024)
_SWAP = [0, 1, 3, 2]


def _scaled(m: Model, logits: str) -> str:
    return m.Mul(logits, np.float16(HEAD**-0.5))


def _scores(m: Model) -> str:
    return _scaled(m, m.MatMul(given(m, *SHORT), m.Transpose(given(m, *SHORT), perm=_SWAP)))


def channels_first(m: Model) -> str:
    q, k, v = (given(m, *SHORT[:2], HEAD, TOKENS) for _ in "qkv")
    weights = m.Softmax(_scaled(m, m.MatMul(m.Transpose(q, perm=_SWAP), k)))
    return m.MatMul(v, m.Transpose(weights, perm=_SWAP))


def einsums(m: Model) -> str:
    q, k, v = (given(m, SHORT[0], TOKENS, SHORT[1], HEAD) for _ in "qkv")
    weights = m.Softmax(_scaled(m, m.Einsum(k, q, equation="bkhd,bqhd->bhqk")))
    return m.Einsum(weights, v, equation="bhqk,bkhd->bqhd")


def masked_twice(m: Model) -> str:
    is_padding = m.input(value=np.arange(TOKENS) >= m.random.integers(TOKENS // 2, TOKENS, (SHORT[0], 1, 1, 1)))
    weights = m.Softmax(m.Where(is_padding, np.float16(-np.inf), _scores(m)))
    return m.MatMul(m.Where(is_padding, np.float16(0), weights), given(m, *SHORT))


def sinks(m: Model) -> str:
    causal = np.triu(np.full((TOKENS, TOKENS), -np.inf, np.float16), 1)
    column = m.Expand(given(m, SHORT[1], 1, 1), [*SHORT[:3], 1])
    weights = m.Softmax(m.Concat(m.Add(_scores(m), causal), column, axis=-1))
    return m.MatMul(m.Slice(weights, [0], [TOKENS], [-1]), given(m, *SHORT))


def _rows(m: Model) -> list[str]:
    x = m.input(STATE[0], STEPS, STATE[2])
    return [m.Gather(x, [step], axis=1) for step in range(STEPS)]


def assigned_rows(m: Model) -> str:
    state, result = m.input(*STATE), m.Expand(0.0, [STATE[0], STEPS, STATE[2]])
    for step, row in enumerate(_rows(m)):
        state = m.Add(m.Mul(state, 0.9), row)
        result = m.ScatterElements(result, m.Expand(np.int64(step), list(STATE)), state, axis=1)
    return result


def complex_state(m: Model) -> str:
    real, imaginary, results = m.input(*STATE), m.input(*STATE), []
    for row in _rows(m):
        turned = m.Sub(m.Mul(real, 0.8), m.Mul(imaginary, 0.5))
        real, imaginary = m.Add(turned, row), m.Add(m.Mul(real, 0.5), m.Mul(imaginary, 0.8))
        results.append(real)
    return m.Concat(*results, axis=1)


# Each with the pass that recognises it.
SPELLINGS: dict[str, tuple[Build, str]] = {
    "Channels-first heads": (channels_first, "canonicalise_attention"),
    "Keras's einsums": (einsums, "canonicalise_attention"),
    "A mask before and after the softmax": (masked_twice, "canonicalise_attention"),
    "Sinks under a causal mask": (sinks, "canonicalise_attention"),
    "Assignments to rows": (assigned_rows, "roll_loops"),
    "A complex recurrence": (complex_state, "roll_loops"),
}
