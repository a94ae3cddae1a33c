"""A batch norm is folded into a convolution's filters only where that keeps the result."""

import numpy as np
import pytest

from passlens.passes import pipeline
from tests.support.graphs import Model
from tests.support.passes import after, op_names


@pytest.mark.parametrize(("shared", "expected"), [(False, ["conv", "add"]), (True, ["conv", "add", "mul", "add"])])
def test_a_batch_norm_folds_unless_the_convolution_has_another_reader(shared, expected):
    m = Model()
    conv = m.Conv(m.input(1, 3, 5, 5), m.weights(4, 3, 3, 3), m.normal(4))
    y = m.BatchNormalization(conv, m.normal(4), m.normal(4), m.normal(4), np.abs(m.normal(4)))
    assert op_names(after(m, [y, conv][: 1 + shared], pipeline.fold_batch_norm)) == expected


def test_a_scale_along_the_width_is_not_folded_into_the_filters():
    m = Model()
    y = m.Mul(m.Conv(m.input(1, 3, 6, 6), m.weights(4, 3, 3, 3)), m.normal(4))
    assert op_names(after(m, y, pipeline.fold_batch_norm)) == ["conv", "mul"]
