"""A program for ranges, as its user meets it: live and saved, with ties, and where it cannot be padded."""

import numpy as np
import pytest

import passlens
from passlens.driver import ranges
from passlens.runtime.saved import container
from tests.support.padding import plan_of
from tests.support.ranged_graphs import RangedModel, assert_agrees, built, check_sizes, session_of


@pytest.fixture(scope="module")
def pooled():
    """A model whose two inputs must have one length, under two names."""
    m = RangedModel()
    x = m.Mul(m.Relu(m.tensor("n", 64)), m.tensor("other", 1))
    proto = m.proto(m.ReduceMean(m.linear(x, 64, 64), axes=[0]), x)
    with passlens.compile(proto, "cpu", "eager", dim_params={"n": "1..100"}) as program:
        yield m, proto, program


def test_one_program_takes_every_size_with_no_compile(pooled, monkeypatch, tmp_path):
    m, proto, program = pooled
    monkeypatch.delattr(ranges.ExactCompiler, "__call__")
    program.save(path := tmp_path / "m.plx")
    with passlens.load(path) as loaded:
        for each in (program, loaded):
            check_sizes(each, m, proto, [{"n": n, "other": n} for n in range(100, 0, -1)])
    assert container.read(path).version == 2


def test_a_kernels_operations_are_counted_at_the_profiled_size():
    m = RangedModel()
    proto = m.proto(m.MatMul(m.tensor("n", 8), m.weights(8, 8)))
    with passlens.compile(proto, "cpu", "eager", dim_params={"n": "17..40"}, inputs=m.feeds_at(n=20)) as program:
        (problem,) = program.profile.runs[0].problems
    assert (problem.flops, problem.bytes) == (2 * 20 * 8 * 8, 4 * (8 * 8 + 2 * 20 * 8))


def test_the_capacities_share_their_weights_and_arena(pooled):
    _, _, program = pooled
    (run,) = program.profile.runs
    assert run.ranges.capacities == [{"n": 100}, {"n": 40}, {"n": 14}]
    assert sum(problem.uses for problem in run.problems) == len(run.launches) < len(run.problems)
    assert run.ranges.ties == {"other": "n"}
    assert 64 * 64 * 4 <= run.weight_bytes < 2 * 64 * 64 * 4
    arenas = set()
    for _, part in program.padded:
        with part.held() as loaded:
            arenas.add(loaded.arena)
    assert len(arenas) == 1


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(101, 64), (101, 1)], "n is 101, outside the program's range of 1..100"),
        ([(0, 64), (0, 1)], "n is 0, outside"),
        ([(5, 64), (6, 1)], "other is 6, but n is 5 in 'x0', and the two must be equal"),
        ([(5, 63), (5, 1)], r"compiled for \[n 1..100, 64\]"),
        ([(64,), (5, 1)], r"has the shape \[64\]"),
    ],
)
def test_a_size_outside_the_ranges_is_refused(pooled, shapes, message):
    with pytest.raises(passlens.Error, match=message):
        pooled[2].run({f"x{at}": np.zeros(shape, np.float32) for at, shape in enumerate(shapes)})


@pytest.mark.parametrize("size", ["5..1", "1..", "-1..4", "1..99999999", "1.5", "", "nothing", "n"])
def test_a_bad_range_is_refused(pooled, size):
    with pytest.raises(passlens.Error, match=r"such as 1\.\.512"):
        passlens.compile(pooled[1], "cpu", dim_params={"n": size})


def test_dimensions_are_tied_on_request_and_otherwise_only_where_the_model_needs_it():
    m = RangedModel()
    proto = m.proto(m.Concat(m.tensor("n", 2), m.tensor("b", 2), axis=0))
    assert plan_of(proto, {"n": "1..9", "b": "n"}).ranges.ties == {"b": "n"}
    assert plan_of(proto, {"n": "1..9", "b": "1..9"}).ranges.ties == {}
    with pytest.raises(passlens.Error, match="--dim-param b=N"):
        plan_of(proto, {"n": "1..9"})


def test_sizes_at_which_the_model_is_not_valid_are_left_out():
    m = RangedModel()
    plan = plan_of(m.proto(m.Reshape(m.tensor("n", 2), [-1, 8])), {"n": "1..20"})
    assert sorted(size for each in plan.padded for size in each.capacity.dimensions["n"]) == [4, 8, 12, 16, 20]
    assert "does not run at every size. Node 'Reshape_0'" in plan.ranges.unpadded


def test_a_range_past_the_table_of_positions_keeps_the_sizes_within_it():
    plan = plan_of(built("encoder")[1], {"b": "1..4", "n": "1..1200"})
    assert plan.padded[0].capacity.largest == {"b": 4, "n": 600}


def test_a_model_that_cannot_be_padded_names_the_node_and_compiles_each_size(tmp_path):
    m = RangedModel()
    proto = m.proto(m.Resize(m.tensor(1, 1, 2, "n"), "", np.float32([1, 1, 1, 0.7]), mode="linear"))
    with pytest.warns(UserWarning, match="not padded.*'Resize_0'.*its weights would depend on the size"):
        program = passlens.compile(proto, "cpu", "eager", dim_params={"n": "2..20"})
    with program:
        for n in (20, 10):
            assert_agrees(program.run, session_of(proto), m.feeds_at(n=n))
        with pytest.raises(passlens.Error, match=r"cannot take these ranges.*Resize_0"):
            program.save(tmp_path / "m.plx")
    with pytest.raises(passlens.Error, match=r"cannot be padded.*Resize_0"):
        passlens.compile(proto, "cpu", dim_params={"n": "2..20"}, fallback=False)
