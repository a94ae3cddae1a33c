"""Where fusion stops, and how it copes with long chains."""

from passlens.kernels.problems import find_problems
from tests.support.graphs import Model
from tests.support.passes import after, kernels


def test_attention_whose_weights_are_also_an_output_is_not_fused():
    m = Model()
    weights = m.Softmax(m.MatMul(m.input(2, 5, 4), m.input(2, 4, 6)))
    y = m.MatMul(weights, m.input(2, 6, 3))
    assert kernels(after(m, y)) == ["attention"]
    assert kernels(after(m, [y, weights])) == ["gemm_kernel", "softmax_kernel", "gemm_kernel"]


def test_an_epilogue_stops_where_it_would_close_a_cycle():
    m = Model()
    first = m.MatMul(m.input(4, 4), m.weights(4, 4))
    y = m.Add(m.MatMul(first, m.weights(4, 4)), first)
    assert kernels(after(m, y)) == ["gemm_kernel", "gemm_add"]


def test_a_long_chain_needs_no_deep_recursion():
    m = Model()
    x = m.input(4)
    for _ in range(1500):
        x = m.Tanh(m.Neg(x))
    assert 1 < len(kernels(after(m, x))) < 50


def test_no_kernel_grows_with_a_chain_of_views():
    def largest_kernel(pairs):
        m = Model()
        x = m.Reshape(m.linear(m.input(6, 9), 9, 35), [2, 3, 5, 7])
        for number in range(pairs):
            x = m.Reshape(m.Transpose(x, perm=[[0, 2, 1, 3], [3, 1, 0, 2], [1, 3, 2, 0]][number % 3]), [2, 3, 5, 7])
        return max(len(repr(problem.kernel)) for problem in find_problems(after(m, m.linear(x, 7, 4))))

    assert largest_kernel(600) <= 2 * largest_kernel(24)


def test_a_concatenation_of_many_parts_does_not_compute_them_all_for_each_element():
    m = Model()
    x = m.input(9, 3)
    few, many = (kernels(after(m, m.Concat(*(m.Sin(m.Mul(x, 2.0 + at)) for at in range(n)), axis=1))) for n in (4, 6))
    assert few == ["mul_sin_concat"]
    assert not any("sin" in name and "concat" in name for name in many)
