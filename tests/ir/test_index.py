"""Index expressions: simplifying never changes a value, and does cancel what a view and its inverse add."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from passlens.ir.index import Digit, Index, Var, flatten, offset, unflatten

VARIABLES = Var("a", 6), Var("b", 4), Var("c", 5)
SIZES = st.sampled_from([1, 2, 3, 4, 6, 8, 12, 20, 24])
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "c"]),
    lambda inner: st.one_of(
        st.builds("({} * {} + {})".format, inner, st.integers(-6, 24), inner),
        st.builds("({} + {})".format, inner, st.integers(-9, 9)),
        st.builds("({} {} {})".format, inner, st.sampled_from(["//", "%"]), SIZES),
        st.builds("({0} // {1} % {2} * {1} + {0} % {1})".format, inner, SIZES, SIZES),
    ),
    max_leaves=6,
)


def value_at(index, point):
    def atom_value(atom):
        if not isinstance(atom, Digit):
            return point[atom.name]
        base = value_at(atom.base, point)
        assert base >= 0, "kernels divide by truncating"
        return base // atom.divisor % (atom.modulus or 10**9)

    return index.constant + sum(scale * atom_value(atom) for atom, scale in index.terms)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(EXPRESSIONS)
def test_an_expression_has_pythons_value_everywhere_and_stays_in_its_range(text):
    index = eval(text, {variable.name: Index.of(variable) for variable in VARIABLES})
    for values in itertools.product(*(range(variable.extent) for variable in VARIABLES)):
        point = dict(zip("abc", values, strict=True))
        assert index.low <= value_at(index, point) == eval(text, point) <= index.high


def test_unflattening_and_flattening_cancel():
    flat = Index.of(Var("i", 2 * 7 * 12 * 5))
    assert flatten(unflatten(flat, (2, 7, 12, 5)), (2, 7, 12, 5)) == flat


def test_a_convolutions_tap_depends_on_the_step_alone():
    step, lane = Var("step", 18), Var("lane", 32)
    row, column, channel = unflatten(Index.of(step) * 32 + Index.of(lane), (3, 3, 64))
    assert lane not in {*row.atoms(), *column.atoms()}
    assert offset((row, column, channel), (56 * 64, 64, 1)).stride(lane) == 1
