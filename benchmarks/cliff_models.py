"""Small models that each show one way in which a kernel can fall off its fast path.

They are float16 throughout, as tensors are inside a model, so that no launch only converts a type.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.graphs import Model
from tests.support.loop_graphs import selective_scan

Build = Callable[[Model], str]

# The matmul after a Conformer's convolutions. Its K is CHANNELS times BINS.
CLIPS, FRAMES, CHANNELS, BINS, COLUMNS = 8, 250, 256, 10, 1024
ROWS, DEPTH = CLIPS * FRAMES, CHANNELS * BINS
# The attention of a T5 encoder.
LAYERS, BATCH, HEADS, TOKENS, HEAD = 4, 8, 8, 512, 64
SHORT, LONG = (BATCH, HEADS, TOKENS, HEAD), (1, 24, 4608, 128)  # the long one is FLUX's
EXPERTS, CHOSEN, WIDTH, INNER = 16, 2, 2048, 1024
BLOCK = 128  # quantised weights that share a scale


def half(m: Model, *shape: int, scale: float = 1.0) -> np.ndarray:
    return (m.random.standard_normal(shape, np.float32) * np.float32(scale)).astype(np.float16)


def given(m: Model, *shape: int) -> str:
    return m.input(value=half(m, *shape))


def matmul_of(operand: Build) -> Build:
    return lambda m: m.MatMul(operand(m), half(m, DEPTH, COLUMNS, scale=DEPTH**-0.5))


def flattened(m: Model, shape: tuple[int, ...], order: list[int]) -> str:
    return m.Reshape(m.Transpose(given(m, *shape), perm=order), [ROWS, DEPTH])


MATMULS = {
    "plain": matmul_of(lambda m: given(m, ROWS, DEPTH)),
    "transposed": matmul_of(lambda m: flattened(m, (CLIPS, DEPTH, FRAMES), [0, 2, 1])),
    "channels-last": matmul_of(lambda m: flattened(m, (CLIPS, FRAMES, BINS, CHANNELS), [0, 1, 3, 2])),
    "channels-first": matmul_of(lambda m: flattened(m, (CLIPS, CHANNELS, FRAMES, BINS), [0, 2, 1, 3])),
    "gathered": matmul_of(lambda m: m.Gather(given(m, ROWS, DEPTH), m.input(value=m.random.permutation(ROWS)))),
    "concatenated": matmul_of(lambda m: m.Concat(given(m, ROWS, DEPTH // 2), given(m, ROWS, DEPTH // 2), axis=1)),
}


def attention_with(terms: Callable[[Model], Callable[[str], list[str]]], shape: tuple[int, ...] = SHORT) -> Build:
    """Returns a builder of several attentions in a row. `terms(m)(q)` lists what each adds to its logits."""

    def build(m: Model) -> str:
        (q, k, v), added = (given(m, *shape) for _ in "qkv"), terms(m)
        for _ in range(LAYERS):
            scores = m.Mul(m.MatMul(q, m.Transpose(k, perm=[0, 1, 3, 2])), np.float16(shape[-1] ** -0.5))
            for term in added(q):
                scores = m.Add(scores, term)
            q = m.MatMul(m.Softmax(scores), v)
        return q

    return build


def bias(m: Model) -> str:
    return m.constant(half(m, 1, HEADS, TOKENS, TOKENS))


def padding(m: Model) -> str:
    kept = np.arange(TOKENS) < m.random.integers(TOKENS // 2, TOKENS, (BATCH, 1, 1, 1))
    return m.Where(m.input(value=kept), np.float16(0), np.finfo(np.float16).min)


def shared(term: Build) -> Callable[[Model], Callable[[str], list[str]]]:
    def terms(m: Model) -> Callable[[str], list[str]]:
        name = term(m)
        return lambda q: [name]

    return terms


def gathered_bias(m: Model) -> Callable[[str], list[str]]:
    """Gathers each query's bias from a row of its own by the distance to the key, as DeBERTa does."""
    distances = np.clip(np.subtract.outer(np.arange(TOKENS), np.arange(TOKENS)) + TOKENS // 2, 0, TOKENS - 1)
    indices = m.Expand(distances, [BATCH, HEADS, TOKENS, TOKENS])
    tables = [given(m, BATCH, HEADS, TOKENS, TOKENS) for _ in range(LAYERS)]
    return lambda q: [m.GatherElements(tables.pop(), indices, axis=3)]


ATTENTIONS = {
    "plain": attention_with(lambda m: lambda q: []),
    "padding mask": attention_with(shared(padding)),
    "bias": attention_with(shared(bias)),
    "bias and padding mask": attention_with(shared(lambda m: m.Add(bias(m), padding(m)))),
    "gathered bias": attention_with(gathered_bias),
    "long, with heads of 128": attention_with(lambda m: lambda q: [], LONG),
}


def router(m: Model, tokens: int) -> str:
    """Returns logits under which the tokens take the experts in turn, so that few tokens share none."""
    turns = (np.arange(EXPERTS) - CHOSEN * np.arange(tokens)[:, None]) % EXPERTS
    return m.input(value=(-0.25 * turns).astype(np.float16))


def experts(tokens: int, bits: int = 16) -> Build:
    def weights(m: Model, rows: int, columns: int) -> list[np.ndarray | None]:
        if bits == 16:
            first = half(m, rows, columns, scale=columns**-0.5)  # shifting it is quicker than drawing more numbers
            return [np.stack([np.roll(first, expert, 0) for expert in range(EXPERTS)]), None]
        packed = m.random.integers(0, 256, (EXPERTS, rows, columns * bits // 8), np.uint8)
        scales = m.random.uniform(2, 4, (EXPERTS, rows, columns // BLOCK)) * columns**-0.5 / 2**bits
        return [packed, scales.astype(np.float16), None]

    def build(m: Model) -> str:
        operands = given(m, tokens, WIDTH), router(m, tokens), *weights(m, 2 * INNER, WIDTH), *weights(m, WIDTH, INNER)
        gated = {"k": CHOSEN, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
        if bits == 16:
            return m.microsoft("MoE", *operands, **gated)
        return m.microsoft("QMoE", *operands, expert_weight_bits=bits, block_size=BLOCK, **gated)

    return build


def chosen_bytes(tokens: int, bits: int) -> int:
    """Returns the size of the weights and scales of the experts that `router` chooses."""
    weights = min(tokens * CHOSEN, EXPERTS) * 3 * WIDTH * INNER
    return weights * bits // 8 + (0 if bits == 16 else 2 * weights // BLOCK)


def scan(steps: int) -> Build:
    return lambda m: selective_scan(m, steps, 64)
