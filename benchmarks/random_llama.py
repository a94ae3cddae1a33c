"""Writes a Llama with random fp16 weights as ONNX, in the form of ONNX Runtime's model builder.

The weights go straight into a file of external data, so even 7B parameters take only as long as the disk needs. They
have transformers' names, and `weights_of` maps them for a PyTorch module.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

EMBEDDING = "model.embed_tokens.weight"
POSITIONS, ROPE_BASE, NORM_EPSILON = 8192, 10000.0, 1e-5
# Each weight repeats one pool of random numbers, from its own offset. A prime length keeps its rows different.
_POOL_LENGTH = 4_194_301


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    inner: int
    heads: int
    key_heads: int
    vocabulary: int

    @property
    def depth(self) -> int:
        return self.width // self.heads

    @property
    def cache_bytes_per_token(self) -> int:
        return 2 * self.layers * self.key_heads * self.depth * 2


SIZES = {
    "tiny": Size(2, 64, 128, 4, 2, 256),  # for trying the benchmark without a GPU
    "1b": Size(16, 2048, 8192, 32, 8, 128256),  # Llama 3.2 1B
    "7b": Size(32, 4096, 11008, 32, 32, 32000),  # Llama 2 7B
}


class _Writer:
    def __init__(self, size: Size, data: BinaryIO, location: str) -> None:
        self._size, self._data, self._location = size, data, location
        self._random = np.random.default_rng(0)
        self._normal = self._random.standard_normal(_POOL_LENGTH, np.float32)
        self._pools: dict[tuple[float, float], np.ndarray] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._tensors: list[TensorProto] = []

    def model(self) -> onnx.ModelProto:
        size, half = self._size, TensorProto.FLOAT16
        inputs = [
            helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
            helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
        ]
        outputs = [helper.make_tensor_value_info("logits", half, ["batch_size", "sequence_length", size.vocabulary])]
        shared = [*self._lengths(), *self._rope_tables()]
        embedding = self._weight(EMBEDDING, (size.vocabulary, size.width), 1.0)
        x = self._node("Gather", "model.embed_tokens", embedding, "input_ids")
        for layer in range(size.layers):
            past, present = (
                [f"{tense}.{layer}.{role}" for role in ("key", "value")] for tense in ("past_key_values", "present")
            )
            for ports, names, tokens in ((inputs, past, "past"), (outputs, present, "total")):
                shape = ["batch_size", size.key_heads, f"{tokens}_sequence_length", size.depth]
                ports += [helper.make_tensor_value_info(name, half, shape) for name in names]
            x = self._attention(f"model.layers.{layer}", x, [*past, *shared], present)
            x = self._mlp(f"model.layers.{layer}", x)
        self._linear("lm_head", self._norm("model.norm", x), size.width, size.vocabulary)
        self._nodes[-1].output[0] = "logits"
        graph = helper.make_graph(self._nodes, "llama", inputs, outputs, self._tensors)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _lengths(self) -> tuple[str, str]:
        """Returns GroupQueryAttention's two lengths: each row's last position, and the mask's width."""
        one, axes = self._constant("one", np.int64(1)), self._constant("axes", np.int64([1]))
        count = self._node("ReduceSum", "model.mask", "attention_mask", axes, keepdims=0)
        last = self._node("Sub", "model.mask", count, one)
        total = self._node("Gather", "model.total", self._node("Shape", "model.total", "attention_mask"), one)
        return (
            self._node("Cast", "model.mask", last, to=TensorProto.INT32),
            self._node("Cast", "model.total", total, to=TensorProto.INT32),
        )

    def _rope_tables(self) -> list[str]:
        depth = self._size.depth
        angles = np.outer(np.arange(POSITIONS), ROPE_BASE ** -(np.arange(0, depth, 2) / depth))
        return [self._constant(table.__name__, table(angles).astype(np.float16)) for table in (np.cos, np.sin)]

    def _attention(self, layer: str, x: str, cache_and_lengths: list[str], present: list[str]) -> str:
        size, module, normed = self._size, f"{layer}.self_attn", self._norm(f"{layer}.input_layernorm", x)
        counts = {"q": size.heads, "k": size.key_heads, "v": size.key_heads}
        heads = [
            self._linear(f"{module}.{role}_proj", normed, size.width, counts[role] * size.depth) for role in counts
        ]
        settings = {"domain": "com.microsoft", "num_heads": size.heads, "kv_num_heads": size.key_heads, "do_rotary": 1}
        mixed = self._node("GroupQueryAttention", module, *heads, *cache_and_lengths, **settings)
        self._nodes[-1].output.extend(present)
        return self._node("Add", module, x, self._linear(f"{module}.o_proj", mixed, size.width, size.width))

    def _mlp(self, layer: str, x: str) -> str:
        size, module, normed = self._size, f"{layer}.mlp", self._norm(f"{layer}.post_attention_layernorm", x)
        gate, up = (self._linear(f"{module}.{role}_proj", normed, size.width, size.inner) for role in ("gate", "up"))
        gate = self._node("Mul", f"{module}.act_fn", gate, self._node("Sigmoid", f"{module}.act_fn", gate))
        down = self._linear(f"{module}.down_proj", self._node("Mul", module, gate, up), size.inner, size.width)
        return self._node("Add", module, x, down)

    def _norm(self, module: str, x: str) -> str:
        scales = self._weight(f"{module}.weight", (self._size.width,), 0.1, mean=1.0)
        return self._node("SimplifiedLayerNormalization", module, x, scales, epsilon=NORM_EPSILON, stash_type=1)

    def _linear(self, module: str, x: str, rows: int, columns: int) -> str:
        return self._node("MatMul", module, x, self._weight(f"{module}.weight", (rows, columns), rows**-0.5))

    def _node(self, op_type: str, module: str, *inputs: str, **attributes: Any) -> str:
        name = f"/{module.replace('.', '/').replace('layers/', 'layers.')}/{op_type}"
        self._nodes.append(helper.make_node(op_type, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def _constant(self, name: str, value: Any) -> str:
        self._tensors.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _weight(self, name: str, shape: tuple[int, ...], deviation: float, mean: float = 0.0) -> str:
        if (mean, deviation) not in self._pools:
            self._pools[mean, deviation] = (mean + deviation * self._normal).astype(np.float16)
        pool, left, offset = self._pools[mean, deviation], math.prod(shape), self._data.tell()
        start = self._random.integers(_POOL_LENGTH)
        while left:
            piece = pool[start : start + left]
            self._data.write(piece)
            start, left = 0, left - len(piece)
        tensor = TensorProto(name=name, dims=shape, data_type=TensorProto.FLOAT16, data_location=TensorProto.EXTERNAL)
        for key, value in {"location": self._location, "offset": offset, "length": self._data.tell() - offset}.items():
            tensor.external_data.add(key=key, value=str(value))
        self._tensors.append(tensor)
        return name


def written(name: str, folder: Path) -> Path:
    """Returns the path of the Llama of this size in the folder, and writes it first unless it is there."""
    path = folder / f"random-llama-{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with (weights := path.with_suffix(".data")).open("wb") as data:
            model = _Writer(SIZES[name], data, weights.name).model()
        onnx.save(model, path)
    return path


def weights_of(path: Path) -> dict[str, np.ndarray]:
    """Maps the weights of a written Llama, by transformers' names and with its order of axes."""
    weights = {}
    for tensor in filter(uses_external_data, onnx.load(path, load_external_data=False).graph.initializer):
        place = ExternalDataInfo(tensor)
        array = np.memmap(path.with_name(place.location), np.float16, "c", place.offset, tuple(tensor.dims))
        weights[tensor.name] = array if tensor.name == EMBEDDING else array.T
    return weights
