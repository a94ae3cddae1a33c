"""Which decoders can keep a KV cache, and what their graphs do with it. Nothing is built."""

import functools

import pytest
from onnx import helper

import passlens
from passlens.driver import steps
from passlens.frontend.generation.plan import plan_generation
from passlens.frontend.model_file import open_model
from passlens.ir.caches import Append, caches_of
from passlens.ir.joined import JoinedWeights
from passlens.ir.ordering import Scatter
from passlens.ir.types import DType
from passlens.kernels.counts import count
from passlens.kernels.problems import find_problems
from passlens.linking.shared_weights import SharedWeights
from passlens.linking.weights import constants_of
from passlens.options import Options
from passlens.profile.recorder import Recorder
from passlens.runtime.targets import find_target
from tests.support import decoders
from tests.support.decoders import decoder
from tests.support.padding import evaluate_padded, plan_of
from tests.support.ranged_graphs import END, RangedModel, assert_agrees, session_of


def planned(proto, kv_cache=32, **options):
    return plan_generation(open_model(proto), Options(kv_cache=kv_cache, **options))


class NewFirst(decoders.Concat):
    """Its presents have the usual names, by which they are found."""

    def misjoined(self, past, new):
        return self.Concat(new, past, axis=2)

    def extended(self, past, new):
        self._nodes.append(helper.make_node("Identity", [self.misjoined(past, new)], [past.replace("past", "present")]))
        return self._nodes[-1].output[0]


class Windowed(NewFirst):
    def misjoined(self, past, new):
        return self.Slice(self.Concat(past, new, axis=2), [-8], [END], [2])


class NoPresent(decoders.Concat):
    def proto(self, logits, *presents):
        return super().proto(logits)


class FixedPast(NewFirst):
    def past(self, layer):
        return super().past(layer, 7)


class WritesElsewhere(decoders.Scatter):
    def embedded(self):
        embedded = super().embedded()
        self.starts = self.Sub(self.ends, 2)
        return embedded


class ReadsItsBuffer(decoders.Scatter):
    def attend(self, layer, *parts):
        return self.Add(super().attend(layer, *parts), self.ReduceSum("past_key_values.0.key", keepdims=0))


class ReturnsItsMask(decoders.Concat):
    def embedded(self):
        embedded = super().embedded()
        self.presents.append(self.Neg(self.mask))
        return embedded


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (NoPresent, "has no KV cache"),
        (Windowed, r"cannot run on a KV cache of 32 tokens. Node 'And_\d+'"),
        (NewFirst, r"'past_key_values.0.key' cannot be kept as a KV cache: node 'Concat_\d+' does not make"),
        (FixedPast, "fixes the length of 'past_key_values.0.key' at 7"),
        (WritesElsewhere, r"Node 'TensorScatter_\d+' cannot be shown to put the new tokens right after"),
        (ReadsItsBuffer, r"node 'ReduceSum_\d+' also reads it"),
        (ReturnsItsMask, r"The output 'Neg_\d+_0' is no present"),
    ],
)
def test_a_model_that_does_not_simply_append_is_refused_by_name(form, message):
    with pytest.raises(passlens.Error, match=message):
        planned(decoder(form))


def test_a_window_that_holds_the_whole_cache_is_no_obstacle():
    assert planned(decoder(Windowed), 8).decoder.limit == 8


def test_a_model_that_reads_its_whole_buffer_takes_no_larger_cache():
    with pytest.raises(passlens.Error, match="has buffers for 48 tokens"):
        planned(decoder(decoders.StaticCache), 49)


@pytest.mark.parametrize("form", [decoders.Concat, decoders.GroupedQuery])
def test_a_sequence_ends_where_the_table_of_positions_does(form):
    plan = planned(decoder(form, positions=21))
    assert (plan.decoder.capacity, plan.decoder.limit) == (32, 21)
    assert planned(decoder(form, positions=32)).decoder.limit == 32


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
@pytest.mark.parametrize("form", [decoders.Concat, decoders.SharedBuffer, decoders.Attention, decoders.Scatter])
def test_a_step_writes_one_token_and_attends_only_within_the_length(form, target):
    options = Options(precision="fp16", kv_cache=512)
    step = plan_generation(open_model(decoder(form, layers=2)), options).padded[0]
    graph = steps.optimise(step.graph, find_target(target), options, Recorder(options))
    keys_and_values = [node for node in caches_of(graph) if node.rank == 4]
    assert {node.dtype for node in keys_and_values} == {DType.F16}
    readers = [x for x in find_problems(graph) if any(node in keys_and_values for node in x.nodes[0].inputs)]
    writes = [x for x in readers if Append in x.fused.body.kinds]
    assert sum(len(x.nodes) for x in writes) == 2  # one for each layer
    assert all(count(x.kernel, False).bytes < 1024 for x in writes)
    assert all(x.kernel.limits_of(x.kernel.core.key) for x in readers if x not in writes)


class Halved(decoders.Concat):
    """A model converted to fp16, whose inputs and outputs were left in float32."""

    def extended(self, past, new):
        return self.Cast(super().extended(self.Cast(past, to=10), self.Cast(new, to=10)), to=1)


def test_a_cache_between_casts_is_kept_in_their_type():
    plan = planned(decoder(Halved))
    assert {cache.dtype for cache in plan.decoder.caches} == {DType.F32}
    assert {node.dtype for node in caches_of(plan.padded[0].graph) if node.rank == 4} == {DType.F16}


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_an_assignment_to_a_whole_mask_needs_no_scatter(order):
    m = RangedModel()
    mask, updates = m.tensor("n", "n"), m.tensor("n", "n")
    grids = [m.Expand(m.Reshape(m.positions(mask, 0), shape), m.Shape(mask)) for shape in ([-1, 1], [1, -1])]
    proto = m.proto(m.ScatterND(mask, m.Concat(*(m.Unsqueeze(grids[axis], [-1]) for axis in order), axis=-1), updates))
    plan = plan_of(proto, {"n": "2..6"})
    assert (Scatter in plan.padded[0].graph.kinds) == (order != (0, 1))
    for n in range(2, 7):
        assert_agrees(functools.partial(evaluate_padded, plan), session_of(proto), m.feeds_at(n=n))


@pytest.mark.parametrize("batch", [1, 8])
def test_a_gated_gemm_has_one_copy_of_its_weights_for_the_prompt_and_the_step(batch):
    options = Options(precision="fp16", kv_cache=64, dim_params={"batch": batch})
    weights, gated = SharedWeights(), []
    for each in plan_generation(open_model(decoder(decoders.Gated)), options).padded:
        graph = steps.optimise(each.graph, find_target("cuda:sm_90"), options, Recorder(options))
        gated += [
            x for x in weights.add(constants_of(graph)) if isinstance(x.op.value, JoinedWeights) and x.op.value.run
        ]
    assert len(gated) == 1
