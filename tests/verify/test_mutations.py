"""Plants real errors in compiled programs. None that changes an output by over three times its limit may pass.

`PASSLENS_MUTATION_SEEDS=20 pytest tests/verify/test_mutations.py` tries more models of each kind.
"""

import os
import zlib

import numpy as np
import pytest

import passlens
from passlens.profile.record import Verdict
from passlens.verify.verification import verify_program
from tests.support.graphs import Model

SEEDS = int(os.environ.get("PASSLENS_MUTATION_SEEDS", "1"))
ROWS, WIDTH = 16, 32
IN_THE_COMPILE = ("other weights", "dropped bias", "zeroed channel", "swapped axes", "wrong scale", "wrong bias")


class Layers:
    """A builder of dense layers, one of which has the mutation. The mutation does not change the random numbers."""

    def __init__(self, seed, mutation=None, at=0, size=0.0):
        self.m, self.count = Model(21, seed), 0
        self._mutation, self._at, self._size = mutation, at, size

    def input(self):
        return self.m.input(ROWS, WIDTH)

    def parameters(self):
        w, b = self.m.weights(WIDTH, WIDTH), self.m.normal(WIDTH, scale=0.3)
        mutation, self.count = self._mutation if self.count == self._at else None, self.count + 1
        if mutation == "other weights":
            w = Model(seed=10**6).weights(WIDTH, WIDTH)
        elif mutation == "dropped bias":
            b = 0 * b
        elif mutation == "zeroed channel":
            w[:, 5], b[5] = 0, 0
        elif mutation == "swapped axes":
            w = w.T.copy()
        elif mutation == "wrong scale":
            w = w * np.float32(1 + self._size)
        elif mutation == "wrong bias":
            b[5] += self._size * WIDTH**0.5
        return w, b

    def dense(self, x):
        w, b = self.parameters()
        return self.m.Add(self.m.MatMul(x, w), b)

    def int8_dense(self, x):
        w, b = self.parameters()
        step = np.float32(np.abs(w).max() / 127)
        weights = self.m.DequantizeLinear(np.round(w / step).astype(np.int8), step)
        return self.m.Add(self.m.MatMul(self.rounded(x), weights), b)

    def rounded(self, x):
        grid = np.float32(0.03), np.int8(0)
        return self.m.DequantizeLinear(self.m.QuantizeLinear(x, *grid), *grid)


# Each returns the model's output, and the part of it in which a change is measured.


def plain(n):
    return n.dense(n.m.Relu(n.dense(n.input()))), np.s_[:]


def masked(n):
    fill = n.m.random.choice(np.float32([-1e4, -1e9, -3.4e38, -np.inf]))
    mask = n.m.input(value=np.tile(np.arange(WIDTH) < 12, (ROWS, 1)))
    return n.m.Where(mask, plain(n)[0], fill), np.s_[:, :12]


def boxes_and_scores(n):
    x = n.input()
    boxes = n.m.Mul(n.m.Sigmoid(n.m.MatMul(x, n.m.weights(WIDTH, 4))), 640.0)
    return n.m.Concat(boxes, n.m.Sigmoid(n.dense(x)), axis=1), np.s_[:, 4:]


def quantised(n):
    x = n.m.input(512, WIDTH)
    for _ in range(6):
        x = n.m.Tanh(n.int8_dense(x))
    return x, np.s_[:]


def quantised_output(n):
    return n.m.QuantizeLinear(n.int8_dense(n.int8_dense(n.input())), np.float32(0.04), np.int8(0)), np.s_[:]


def segmented(n):
    x = n.dense(n.input())
    keep = n.m.Greater(n.m.Gather(n.m.input(ROWS, 1), 0, axis=1), -0.5)
    return n.dense(n.m.Compress(x, keep, axis=0)), np.s_[:]


def ill_conditioned(n):
    """Adds 3,000 to a layer's result, which leaves float32 three or four digits."""
    x = n.m.MatMul(n.m.Add(n.dense(n.input()), 3e3), np.float32(np.eye(WIDTH) - 1 / WIDTH))
    return n.dense(x), np.s_[:]


KINDS = {
    "float": (plain, "native"),
    "fp16": (plain, "fp16"),
    "masked": (masked, "native"),
    "boxes and scores": (boxes_and_scores, "fp16"),
    "quantised": (quantised, "native"),
    "quantised fp16": (quantised, "fp16"),
    "quantised output": (quantised_output, "native"),
    "segmented": (segmented, "fp16"),
    "ill-conditioned": (ill_conditioned, "native"),
}
# A change of less than ten times this, or the right program's error, may be inconclusive.
NOISE = {"ill-conditioned": 3e-4}  # the reference's own error


def spoil_run(program, mutation, feeds):
    """Changes what `run` returns, and nothing else of the program."""
    run = program.run
    stale = run({name: np.roll(x, 1, 0) if x.shape[-1] == WIDTH else x for name, x in feeds.items()})
    scaled = {name: (x * 1.2).astype(x.dtype) for name, x in run(feeds).items()}
    program.run = lambda inputs: stale if mutation == "stale output" else scaled


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", KINDS)
def test_no_planted_error_passes_and_the_right_program_does_not_fail(kind, seed, tmp_path):
    (build, precision), seed = KINDS[kind], zlib.crc32(f"{kind} {seed}".encode())
    right, random = Layers(seed), np.random.default_rng(seed)
    output, part = build(right)
    proto, feeds = right.m.proto(output), right.m.feeds

    def compiled(model):
        return passlens.compile(model, "cpu", "eager", precision, inputs=feeds, jobs=1, cache=tmp_path)

    with compiled(proto) as program:
        verification = verify_program(proto, program, None, feeds)[0]
        expected = program.run(feeds)[output][part].astype(np.float64)
    sound = {Verdict.PASSED, Verdict.INCONCLUSIVE} if kind == "ill-conditioned" else {Verdict.PASSED}
    assert verification.status in sound, verification.message
    limit, noise, caught = verification.outputs[0].limit, max(verification.error, NOISE.get(kind, 0)), 0

    for mutation in (*IN_THE_COMPILE, "stale output", "scaled output"):
        wrong = Layers(seed, mutation, random.integers(right.count), limit * 4 * 10 ** random.random())
        with compiled(wrong.m.proto(build(wrong)[0])) as program, np.errstate(over="ignore"):
            if mutation not in IN_THE_COMPILE:
                spoil_run(program, mutation, feeds)
            change = np.linalg.norm(program.run(feeds)[output][part] - expected) / np.linalg.norm(expected)
            verification = verify_program(proto, program, None, feeds)[0]
        if change > 3 * limit:
            allowed = {Verdict.FAILED} if change > 10 * noise else {Verdict.FAILED, Verdict.INCONCLUSIVE}
            assert verification.status in allowed, (mutation, change, verification.message)
            caught += 1
    assert caught >= 4
