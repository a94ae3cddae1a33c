"""Tiny decoders in each form in which exporters write a KV cache, and ONNX Runtime's results for them."""

import functools

import numpy as np
import onnxruntime
from onnx import helper

from passlens.runtime.generation.model_feeds import ModelFeeds
from tests.support.graphs import Model

VOCABULARY, WIDTH, HEADS, KV_HEADS, DEPTH = 40, 64, 4, 2, 16
POSITIONS, BUFFER = 640, 48


class DecoderModel(Model):
    """A decoder of a few attention layers. A subclass supplies `attend`, and any inputs that it needs."""

    version = 18

    def __init__(self, layers=1, positions=POSITIONS, tokens="sequence"):
        super().__init__(self.version)
        self.layers, self.table_rows, self.tokens, self.presents = layers, positions, tokens, []
        self.ids = self.declare("input_ids", np.int64, "batch", tokens)

    def declare(self, name, dtype, *dims):
        return self.input(value=np.zeros((), dtype), name=name, declared=dims)

    def past(self, layer, length="past"):
        names = (f"past_key_values.{layer}.{kind}" for kind in ("key", "value"))
        return [self.declare(name, np.float32, "batch", KV_HEADS, length, DEPTH) for name in names]

    def heads(self, x):
        return self.Transpose(self.Reshape(x, [0, 0, -1, DEPTH]), perm=[0, 2, 1, 3])

    def joined(self, x):
        return self.Reshape(self.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])

    def with_positions(self, x, positions):
        return self.Add(x, self.Gather(self.normal(self.table_rows, WIDTH), positions))

    def by_matmuls(self, query, key, value, bias):
        """Builds attention as PyTorch's exporter writes it, with each KV head repeated and both operands scaled."""

        def repeated(x):
            shape = self.Concat(self.Shape(x, end=1), [HEADS, -1, DEPTH], axis=0)
            return self.Reshape(self.Expand(self.Unsqueeze(x, [2]), [1, 1, HEADS // KV_HEADS, 1, 1]), shape)

        keys = self.Transpose(repeated(key), perm=[0, 1, 3, 2])
        scores = self.MatMul(self.Mul(query, DEPTH**-0.25), self.Mul(keys, DEPTH**-0.25))
        return self.joined(self.MatMul(self.Softmax(self.Add(scores, bias)), repeated(value)))

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def embedded(self):
        return self.Gather(self.normal(VOCABULARY, WIDTH), self.ids)

    def build(self):
        x = self.embedded()
        for layer in range(self.layers):
            parts = [self.MatMul(x, self.weights(WIDTH, count * DEPTH)) for count in (HEADS, KV_HEADS, KV_HEADS)]
            x = self.Add(x, self.MatMul(self.attend(layer, *parts), self.weights(WIDTH, WIDTH)))
        logits = self.MatMul(x, self.weights(WIDTH, VOCABULARY))
        self._nodes.append(helper.make_node("Identity", [logits], ["logits"]))
        return self.proto("logits", *self.presents)


class Concat(DecoderModel):
    """Optimum's form: Concat joins past and present, and the mask covers both."""

    def embedded(self):
        self.mask = self.declare("attention_mask", np.int64, "batch", "past + sequence")
        return self.with_positions(super().embedded(), self.declare("position_ids", np.int64, "batch", self.tokens))

    def extended(self, past, new):
        return self.Concat(past, new, axis=-2)

    def attend(self, layer, query, key, value):
        pasts = self.past(layer)
        key, value = (self.extended(past, self.heads(x)) for past, x in zip(pasts, (key, value), strict=True))
        self.presents += key, value
        total = self.size(key, 2)
        own = self.Unsqueeze(self.Range(self.size(pasts[0], 2), total, 1), [1])
        seen = self.And(
            self.LessOrEqual(self.Range(0, total, 1), own), self.Cast(self.Unsqueeze(self.mask, [1, 2]), to=9)
        )
        return self.by_matmuls(self.heads(query), key, value, self.Where(seen, 0.0, np.finfo(np.float32).min))


class GroupedQuery(DecoderModel):
    """The form of ONNX Runtime's model builder: GroupQueryAttention with RoPE, and lengths from the mask."""

    length, window = "past", -1

    def embedded(self):
        mask = self.declare("attention_mask", np.int64, "batch", "total")
        self.lengths = self.Cast(self.Sub(self.ReduceSum(mask, [1]), 1), to=6), self.Cast(self.size(mask, 1), to=6)
        return super().embedded()

    def attend(self, layer, query, key, value):
        angles = np.arange(self.table_rows)[:, None] * 100.0 ** -np.linspace(0, 1, DEPTH // 2)
        tables = (function(angles).astype(np.float32) for function in (np.cos, np.sin))
        result, *presents = self.microsoft(
            "GroupQueryAttention",
            *(query, key, value, *self.past(layer, self.length), *self.lengths, *tables, *self.last_operands()),
            outputs=3,
            num_heads=HEADS,
            kv_num_heads=KV_HEADS,
            do_rotary=1,
            local_window_size=self.window,
        )
        self.presents += presents
        return result

    def last_operands(self):
        return ()


class WithSinks(GroupedQuery):
    """Each head has an attention sink, as in GPT-OSS."""

    def last_operands(self):
        return None, None, self.normal(HEADS)


class Gated(GroupedQuery):
    """A gated GEMM follows each attention."""

    def attend(self, layer, *parts):
        x = super().attend(layer, *parts)
        gate, up = (self.MatMul(x, self.weights(WIDTH, WIDTH)) for _ in range(2))
        return self.Mul(self.Sigmoid(gate), up)


class SharedBuffer(GroupedQuery):
    """GroupQueryAttention with a sliding window, buffers of a fixed size, and its lengths as inputs."""

    length, window = BUFFER, 6

    def embedded(self):
        self.lengths = self.declare("ends", np.int32, "batch"), self.declare("longest", np.int32, 1)
        return DecoderModel.embedded(self)


class Attention(DecoderModel):
    """Opset 23's Attention with its own past and present, and a mask for each query."""

    version = 23

    def embedded(self):
        self.mask = self.declare("mask", bool, "batch", 1, self.tokens, "total")
        return self.with_positions(super().embedded(), self.declare("position_ids", np.int64, "batch", self.tokens))

    def attend(self, layer, *parts):
        result, *presents = self.Attention(*map(self.heads, parts), self.mask, *self.past(layer), outputs=3)
        self.presents += presents
        return self.joined(result)


class Scatter(DecoderModel):
    """TensorScatter into fixed buffers, and an Attention that is told where each row ends."""

    version = 24

    def embedded(self):
        self.starts, self.ends = (self.declare(name, np.int64, "batch") for name in ("write_indices", "nonpad"))
        return self.with_positions(super().embedded(), self.declare("position_ids", np.int64, "batch", self.tokens))

    def written(self, layer, key, value):
        pairs = zip(self.past(layer, BUFFER), (key, value), strict=True)
        self.presents += [self.TensorScatter(past, self.heads(new), self.starts) for past, new in pairs]
        return self.presents[-2:]

    def attend(self, layer, query, key, value):
        keys_and_values = self.written(layer, key, value)
        return self.joined(self.Attention(self.heads(query), *keys_and_values, "", "", "", self.ends, is_causal=1))


class StaticCache(Scatter):
    """The static cache of transformers: matmuls read the whole buffer, under a mask that `cache_position` decides."""

    def embedded(self):
        self.columns = self.declare("cache_position", np.int64, self.tokens)
        self.starts = self.Expand(self.Slice(self.columns, [0], [1]), self.Shape(self.ids, end=1))
        return self.with_positions(DecoderModel.embedded(self), self.columns)

    def attend(self, layer, query, key, value):
        seen = self.LessOrEqual(np.arange(BUFFER), self.Unsqueeze(self.columns, [1]))
        return self.by_matmuls(self.heads(query), *self.written(layer, key, value), self.Where(seen, 0.0, -np.inf))


class Merged(Concat):
    """An encoder-decoder's merged decoder, whose first call computes the keys and values of its cross-attention."""

    def embedded(self):
        self.states = self.declare("encoder_hidden_states", np.float32, "batch", "encoder_length", WIDTH)
        self.has_past = self.declare("use_cache_branch", bool, 1)
        return super().embedded()

    def cross(self, layer, kind):
        past = self.declare(f"past_key_values.{layer}.encoder.{kind}", np.float32, "batch", KV_HEADS, "frames", DEPTH)
        computed = self.heads(self.MatMul(self.states, self.weights(WIDTH, KV_HEADS * DEPTH)))
        branches = {}
        for branch, source in (("then_branch", past), ("else_branch", computed)):
            copy = helper.make_node("Identity", [source], [name := f"{branch}.{layer}.{kind}"])
            branches[branch] = helper.make_graph([copy], branch, [], [helper.make_tensor_value_info(name, 1, None)])
        self.presents.append(present := f"present.{layer}.encoder.{kind}")
        self._nodes.append(helper.make_node("If", [self.has_past], [present], **branches))
        return present

    def attend(self, layer, *parts):
        own = super().attend(layer, *parts)
        return self.by_matmuls(self.heads(own), self.cross(layer, "key"), self.cross(layer, "value"), 0.0)


class GivenCross(Merged):
    """A decoder that takes the keys and values of its cross-attention as inputs."""

    def embedded(self):
        return Concat.embedded(self)

    def cross(self, layer, kind):
        name = f"past_key_values.{layer}.encoder.{kind}"
        return self.declare(name, np.float32, "batch", KV_HEADS, "encoder_length", DEPTH)


@functools.cache
def decoder(form, **settings):
    return form(**settings).build()


def tokens(batch, count, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, (batch, count))


def first_inputs(program, batch, **sizes):
    """Returns random values for the inputs that only a sequence's first call needs."""
    decoder, random = program.decoder, np.random.default_rng(1)
    shapes = {
        name: [batch, *(sizes.get(axis, axis) for axis in axes[1:])]
        for name, axes in decoder.ranges.inputs.items()
        if name not in decoder.token_axes
    }
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def reference_logits(proto, decoder, calls):
    """Returns ONNX Runtime's logits for each of these calls, with each call's presents as the next one's past."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    feeds, logits = ModelFeeds(decoder), []
    for given in calls:
        names = [output.name for output in session.get_outputs()]
        feeds.keep(results := dict(zip(names, session.run(None, feeds.next(given)), strict=True)))
        logits.append(results["logits"])
    return logits
