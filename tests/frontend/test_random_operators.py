"""Each random node draws noise of its own wherever it stands, and the reference draws the same."""

import numpy as np
import onnx
import pytest

import passlens
from passlens.errors import LimitError
from passlens.verify.reference.session import reference_outputs

# Each computes b from a.
DRAWS = {
    "RandomNormalLike": "b = RandomNormalLike (a)",
    "RandomUniformLike": "b = RandomUniformLike (a)",
    "RandomNormal": "b = RandomNormal <shape = [1, 64]> ()",
    "RandomUniform": "b = RandomUniform <shape = [1, 64]> ()",
    "Bernoulli": "b = Bernoulli (a)",
    "Multinomial": "c = Multinomial <sample_size = 64> (a) b = Cast <to = 1> (c)",
    "Dropout": "on = Constant <value = bool {1}> () ratio = Constant <value_float = 0.5> () b = Dropout (a, ratio, on)",
}
FEEDS = {"x": np.full((1, 64), 0.5, np.float32), "flag": np.array(True)}


def model_of(nodes, **bodies):
    """Returns a model whose nodes compute y and z from x. Each body is a function of the domain `my`."""
    opsets = 'opset_import: ["": 21, "my": 1]'
    text = f"<ir_version: 10, {opsets}> g (float[1, 64] x, bool flag) => (float[] y, float[] z) {{ {nodes} }}"
    for name, body in bodies.items():
        text += f'<domain: "my", {opsets}> {name} <start> (a) => (b) {{ {body} }}'
    return onnx.parser.parse_model(text)


def in_subgraph(draw):
    return draw.replace("(a", "(x")


def branch(draw):
    taken = f"then_branch = t () => (float[] b) {{ {in_subgraph(draw)} }}"
    return f"If (flag) <{taken}, else_branch = e () => (float[] b) {{ b = Neg (x) }}>"


def loop(body):
    return f'Loop (two, "") <body = l (int64 i, bool go) => (bool again, float[] b) {{ again = Identity (go) {body} }}>'


def places(draw):
    twice, two = "y = my.F (x) z = my.F (x)", "two = Constant <value_int = 2> ()"
    return {
        "two calls": model_of(twice, F=draw),
        "two functions": model_of("y = my.F (x) z = my.G (x)", F=draw, G=draw),
        "nested calls": model_of(twice, F="b = my.G (a)", G=draw),
        "two branches": model_of(f"y = {branch(draw)} z = {branch(draw)}"),
        "two loops": model_of(f"{two} y = {loop(in_subgraph(draw))} z = {loop(in_subgraph(draw))}"),
        "calls in loops": model_of(f"{two} y = {loop('b = my.F (x)')} z = {loop('b = my.F (x)')}", F=draw),
    }


def two_runs(model):
    with passlens.compile(model, target="cpu", mode="eager", jobs=1, inputs=FEEDS) as program:
        return program.run(FEEDS), program.run(FEEDS)


def assert_noise_of_their_own(model):
    first, second = two_runs(model)
    rows = np.concatenate([x.reshape(-1, 64) for x in (*first.values(), *second.values())])
    assert len(np.unique(rows, axis=0)) == len(rows)
    for name, expected in reference_outputs(model, FEEDS)[1].items():
        np.testing.assert_allclose(first[name], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("place", places("b = Neg (a)"))
@pytest.mark.parametrize("operator", DRAWS)
def test_no_two_draws_are_equal(operator, place):
    assert_noise_of_their_own(places(DRAWS[operator])[place])


def test_a_function_that_is_cut_into_segments():
    body = "n = RandomNormalLike (a) t = Transpose (a) w = MatMul (t, a) p = MatMul (n, w) b = Add (p, n)"
    assert_noise_of_their_own(model_of("y = my.F (x) z = my.F (x)", F=body))


def test_a_seed_that_a_call_gives_is_kept():
    body = "b = RandomNormalLike <seed: float = @start> (a)"
    assert_noise_of_their_own(model_of("y = my.F (x) z = my.F (x)", F=body))
    first, _ = two_runs(model_of("y = my.F <start = 7.0> (x) z = my.F <start = 7.0> (x)", F=body))
    np.testing.assert_array_equal(first["y"], first["z"])


def test_a_random_function_that_calls_itself_is_refused():
    with pytest.raises(LimitError, match="nest more than"):
        two_runs(model_of("y = my.F (x) z = Neg (x)", F="n = RandomNormalLike (a) b = my.F (n)"))
