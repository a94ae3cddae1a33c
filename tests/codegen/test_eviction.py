"""Which loads carry the L2 cache's evict-first policy."""

import re

import pytest

import passlens
from tests.support.graphs import Model

TILE = "v1:m=64,n=64,k=64,warps=4,stages=3"
REGISTER_OR_PARAMETER = r"%rd\d+|\w+_param_\d+"


def source_parameters(ptx, register):
    """Returns the kernel parameters that a register is computed from."""
    operands = {}
    for result, rest in re.findall(r"^\s*[a-z]\S*\s+(%rd\d+),(.*);", ptx, re.MULTILINE):
        operands.setdefault(result, set()).update(re.findall(REGISTER_OR_PARAMETER, rest))
    seen, pending = set(), {register}
    while pending:
        seen |= pending
        pending = {operand for name in pending for operand in operands.get(name, ())} - seen
    return {name for name in seen if "_param_" in name}


def evict_first(rows, terms, columns, config, instruction):
    """Returns, for each operand of a matmul between two others, whether its loads have the policy.

    The answer for an operand is a set, which is empty if the instruction never loads it.
    """
    m = Model()
    x = m.Relu(m.MatMul(m.input(rows, 8), m.weights(8, terms)))
    y = m.MatMul(m.Relu(m.MatMul(x, m.weights(terms, columns))), m.weights(columns, 8))
    profile = passlens.compile(m.proto(y), "cuda:sm_90", "eager", "fp16", pins={"matmul": config}).profile
    (problem,) = (each for each in profile.runs[0].problems if each.name == f"gemm m{rows} n{columns} k{terms}")
    ptx = profile.artifacts[problem.winner.artifacts["assembly"]]

    # A kernel that uses TMA loads through its tensor maps, which are the parameters of 128 bytes.
    activations, weights = re.findall(r"(\w+_param_\d+)\[128\]", ptx) or re.findall(r"\.ptr .* (\w+_param_[01]),", ptx)
    policies = re.findall(r"createpolicy\S*evict_first\S*\s+(\S+),", ptx)
    found = {activations: set(), weights: set()}
    for suffixes, operands in re.findall(rf"{re.escape(instruction)}(\S*)\s+([^;]*);", ptx):
        (parameter,) = source_parameters(ptx, re.search(r"\[\s*(%rd\d+)", operands)[1])
        found[parameter].add(".L2::cache_hint" in suffixes and operands.split()[-1] in policies)
    return {"activations": found[activations], "weights": found[weights]}


@pytest.mark.parametrize(
    ("rows", "terms", "columns", "activations", "weights"),
    [
        (64, 512, 512, False, True),
        (64, 256, 64, False, False),
        (16384, 512, 64, True, False),
        (16384, 512, 1024, False, False),
    ],
    ids=["large weights", "small weights", "large rows that few tiles read", "large rows that many tiles read"],
)
def test_tma_evicts_the_large_operand_that_is_read_once(rows, terms, columns, activations, weights):
    found = evict_first(rows, terms, columns, f"{TILE},tma=1", "cp.async.bulk.tensor")
    assert found == {"activations": {activations}, "weights": {weights}}


def test_plain_loads_evict_the_weights_and_not_the_activations():
    found = evict_first(8, 512, 512, "v1:m=8,n=16,k=512,warps=8,stages=1,sliced=1", "ld.global")
    assert found == {"activations": {False}, "weights": {True}}


def test_cp_async_never_has_a_policy():
    """With a policy, ptxas can give the instruction registers that it never set."""
    assert evict_first(64, 512, 512, TILE, "cp.async.cg") == {"activations": {False}, "weights": {False}}
