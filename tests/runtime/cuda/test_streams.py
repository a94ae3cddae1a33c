"""Results and inputs that PyTorch uses on streams of its own. These need a real NVIDIA GPU."""

import numpy as np
import pytest

import passlens
from tests.support.graphs import Model

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
SLOW_CYCLES = 40_000_000


@pytest.fixture
def program():
    m = Model()
    with passlens.compile(m.proto(m.Relu(m.input(256, 256))), "cuda", "eager") as compiled:
        yield compiled


def run(program, number):
    (name,) = program.inputs
    (result,) = program.run({name: torch.full((256, 256), float(number), device="cuda")}).values()
    return result


@pytest.mark.parametrize("taken_on_the_side", [True, False])
@pytest.mark.parametrize("closes", [False, True])
def test_a_dropped_result_lasts_until_a_side_stream_has_read_it(program, taken_on_the_side, closes):
    side, copies = torch.cuda.Stream(), torch.zeros(10, 256, 256, device="cuda")
    for number, copy in enumerate(copies, 1):
        result = run(program, number)
        with torch.cuda.stream(side if taken_on_the_side else torch.cuda.default_stream()):
            taken = torch.from_dlpack(result)
        side.wait_stream(torch.cuda.default_stream())
        if closes and number == len(copies):
            program.close()
        with torch.cuda.stream(side):
            torch.cuda._sleep(SLOW_CYCLES)
            copy.copy_(taken)
        del result, taken
    torch.cuda.synchronize()
    assert [copy.unique().tolist() for copy in copies] == [[number] for number in range(1, 11)]


def test_an_input_that_is_made_and_freed_on_a_side_stream_is_read_whole(program):
    results = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for number in range(1, 6):
            torch.cuda._sleep(SLOW_CYCLES)
            results.append(run(program, number))
            torch.zeros(256, 256, device="cuda")  # it would take the input's memory, if that were free
    assert [np.unique(np.asarray(result)).tolist() for result in results] == [[number] for number in range(1, 6)]
