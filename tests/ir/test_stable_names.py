"""Problem ids hash the IR's text, and users pin configs to those ids. So the names in that text must not change."""

import importlib
import pkgutil

import pytest

import passlens
from passlens.ir.graph import Op
from passlens.ir.text import printed_fields
from passlens.profile import file
from tests.support.paths import RELEASE_0_2_0

OPS = """
broadcast() cast() concat(axis) conv(operands,strides,dilations,before,after,groups) dequantise() diagonals(rows)
dot(operands) doubled() flip_sign() get(index) look_up(axis) pad(before,after,fill) piece(number,count,run) quantise()
quantise(levels,exact) quantise(saturate) reshape() roll(axis,start) slice(axis,start,step,count) softmax(axes)
sort(count,descending) take(axis) transpose(axes) unpack() window(taps,strides,dilations)
"""


def subclasses(kind):
    for subclass in kind.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def test_ops_keep_their_names_and_fields_in_the_text():
    for package in ("passlens.ir", "passlens.passes"):
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
    named = [kind for kind in subclasses(Op) if "mnemonic" in vars(kind)]
    found = {f"{kind.mnemonic}({','.join(label for _, label in printed_fields(kind))})" for kind in named}
    assert set(OPS.split()) <= found


@pytest.mark.parametrize("name", ["gfx942", "max-with-variants"])
def test_a_model_has_the_problem_ids_that_a_release_gave_it(name, cache):
    (stored,) = file.load(RELEASE_0_2_0 / f"{name}.passlens").runs
    options = {"precision": "fp16", "dim_params": {"batch": 4}, "cache": cache}
    (run,) = passlens.compile(RELEASE_0_2_0 / "mlp.onnx", stored.target, "eager", **options).profile.runs
    assert [(each.id, each.name) for each in run.problems] == [(each.id, each.name) for each in stored.problems]
