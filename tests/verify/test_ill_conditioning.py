"""When the reference's own rounding makes the verdict on several outputs inconclusive."""

from types import SimpleNamespace

import numpy as np
import pytest

from passlens.verify.fallback_references import ill_conditioning
from passlens.verify.reference.session import ONNX_RUNTIME, Answer


def off_by(*errors):
    return {f"y{at}": np.full(64, 1 + error, np.float32) for at, error in enumerate(errors)}


@pytest.mark.parametrize(
    ("ours", "theirs", "doubted"),
    [
        ((4e-4, 1.2e-4), (3e-4, 0.9e-4), True),  # the limit falls between the second output's errors
        ((4e-4, 1.2e-4), (3e-4, 0.1e-4), False),  # the reference has the second output right
        ((0, 1.2e-4), (3e-4, 0.9e-4), False),  # it is within the limit wherever the program is not
    ],
)
def test_the_reference_must_miss_the_same_outputs_about_as_far(ours, theirs, doubted):
    references = SimpleNamespace(
        is_quantised=False,
        example=SimpleNamespace(dtypes=()),
        first=Answer(ONNX_RUNTIME, off_by(*theirs)),
        canonical=lambda: None,
        in_float64=lambda: Answer(ONNX_RUNTIME, off_by(0, 0)),
    )
    assert bool(ill_conditioning(references, off_by(*ours), 1e-4)) == doubted
