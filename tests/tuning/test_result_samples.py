"""The samples on which two candidates' results are compared."""

import numpy as np
import pytest

from passlens.ir.slices import SliceType, elements_in, span
from passlens.ir.types import DType, TensorType
from passlens.platforms import back_end_of
from passlens.runtime.targets import find_target
from passlens.tuning.result_samples import SampleReader, sampled_numbers


@pytest.mark.parametrize(
    "tensor",
    [
        TensorType(DType.I32, ()),
        TensorType(DType.I32, (3, 0)),
        TensorType(DType.I32, (3, 1111, 1500), (0, 2, 1)),
        SliceType(DType.I32, (2, 24, 200, 190), (0, 2, 3, 1), within=(2, 64, 200, 190)),
    ],
    ids=["a scalar", "empty", "several pieces", "a slice with gaps"],
)
def test_a_sample_has_the_same_elements_as_one_of_the_whole_tensor(tensor):
    memory = np.arange(span(tensor), dtype=np.int32)
    whole = elements_in(memory, tensor).transpose(tensor.axes).reshape(-1)
    sample = SampleReader(back_end_of(find_target("cpu").arch).open_device()).read(memory.ctypes.data, tensor)
    np.testing.assert_array_equal(sample, whole[sampled_numbers(tensor)])
    np.testing.assert_array_equal(sample[-4096:], whole[-4096:])
    assert len(sample) >= min(tensor.size, 60_000)
