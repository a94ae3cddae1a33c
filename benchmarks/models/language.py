"""Text models: BERT and GPT-2 from transformers, a Llama, and recurrent language models."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.base import Inputs, Model, Positional, tokens

BERT_TOKENS = 128


def bert(**settings: int) -> nn.Module:
    import transformers

    model = transformers.BertModel(transformers.BertConfig(**settings), add_pooling_layer=False)
    return Positional(model, "input_ids", "attention_mask")


_minilm = functools.partial(bert, hidden_size=384, num_hidden_layers=6, intermediate_size=1536)


def padded_text(batch: int) -> Inputs:
    mask = torch.ones(batch, BERT_TOKENS, dtype=torch.int64)
    mask[:, BERT_TOKENS * 3 // 4 :] = 0
    return {"input_ids": torch.randint(30000, (batch, BERT_TOKENS)), "attention_mask": mask}


def gpt2(**settings: int) -> nn.Module:
    import transformers
    import transformers.masking_utils

    # The search for several sequences in one row uses an operator that the exporter lacks.
    transformers.masking_utils.find_packed_sequence_indices = lambda *_: None
    return Positional(transformers.GPT2Model(transformers.GPT2Config(use_cache=False, **settings)), "input_ids")


@dataclass(frozen=True)
class LlamaSize:
    layers: int
    width: int
    inner: int
    heads: int
    key_heads: int
    vocabulary: int = 32000

    @property
    def depth(self) -> int:
        return self.width // self.heads


class LlamaLayer(nn.Module):
    def __init__(self, size: LlamaSize) -> None:
        super().__init__()
        linear = functools.partial(nn.Linear, bias=False)
        self.depth = size.depth
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(size.width, 1e-5) for _ in range(2))
        self.query, self.out = (linear(size.width, size.width) for _ in range(2))
        self.key, self.value = (linear(size.width, size.key_heads * size.depth) for _ in range(2))
        self.gate, self.up = (linear(size.width, size.inner) for _ in range(2))
        self.down = linear(size.inner, size.width)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, *past: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        def heads(projection: nn.Linear) -> Tensor:
            return projection(normed).unflatten(-1, (-1, self.depth)).transpose(1, 2)

        def rotated(y: Tensor) -> Tensor:
            return y * cos + torch.cat([-y[..., self.depth // 2 :], y[..., : self.depth // 2]], -1) * sin

        normed = self.attention_norm(x)
        queries, keys, values = rotated(heads(self.query)), rotated(heads(self.key)), heads(self.value)
        if past:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        is_prompt = len(past) == 0  # PyTorch 2.11 cannot trace `not past`
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=is_prompt, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed)), keys, values


class Llama(nn.Module):
    """A decoder that takes a prompt, or one token and a KV cache. It returns the next logits and the new KV cache."""

    def __init__(self, size: LlamaSize, positions: range) -> None:
        super().__init__()
        self.embedding = nn.Embedding(size.vocabulary, size.width)
        self.layers = nn.ModuleList(LlamaLayer(size) for _ in range(size.layers))
        self.norm = nn.RMSNorm(size.width, 1e-5)
        self.head = nn.Linear(size.width, size.vocabulary, bias=False)
        frequencies = 10000.0 ** -(torch.arange(0, size.depth, 2) / size.depth)
        angles = torch.outer(torch.tensor(positions, dtype=torch.float32), frequencies).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, input_ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        x, cache = self.embedding(input_ids), []
        for number, layer in enumerate(self.layers):
            x, *present = layer(x, self.cos, self.sin, *past[2 * number : 2 * number + 2])
            cache += present
        return self.head(self.norm(x[:, -1])), *cache


def prompt(size: LlamaSize, length: int) -> Model:
    return Model(lambda: Llama(size, range(length)), tokens(length, size.vocabulary))


def decode_step(size: LlamaSize, past: int) -> Model:
    def inputs(batch: int) -> Inputs:
        names = [f"past_{kind}_{layer}" for layer in range(size.layers) for kind in ("keys", "values")]
        cache = {name: torch.randn(batch, size.key_heads, past, size.depth) for name in names}
        return tokens(1, size.vocabulary)(batch) | cache

    return Model(lambda: Llama(size, range(past, past + 1)), inputs)


class RecurrentModel(nn.Module):
    """A recurrent language model of two layers, at the size that is usual on the Penn Treebank."""

    def __init__(self, cell: type[nn.LSTM | nn.GRU], width: int = 650, vocabulary: int = 10000) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.recurrence = cell(width, width, num_layers=2, batch_first=True)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.head(self.recurrence(self.embedding(input_ids))[0])


SMALL_LLAMA = LlamaSize(layers=8, width=2048, inner=5632, heads=32, key_heads=4)
LLAMA_7B = LlamaSize(layers=32, width=4096, inner=11008, heads=32, key_heads=32)

MODELS = {
    "bert": Model(bert, padded_text, dynamo=False),
    "bert-any-length": Model(bert, padded_text, dynamo=False, symbolic_axes=("batch", "sequence")),
    "minilm-any-length": Model(_minilm, padded_text, dynamo=False, symbolic_axes=("batch", "sequence")),
    "gpt2": Model(gpt2, tokens(256, 50000), dynamo=False),
    "gpt2-long": Model(gpt2, tokens(1024, 50000), dynamo=False),
    "llama-prefill": prompt(SMALL_LLAMA, 2048),
    "llama-decode": decode_step(SMALL_LLAMA, past=2047),
    "llama-7b-decode": decode_step(LLAMA_7B, past=1023),
    "lstm": Model(lambda: RecurrentModel(nn.LSTM), tokens(35, 10000), dynamo=False),
    "gru": Model(lambda: RecurrentModel(nn.GRU), tokens(35, 10000), dynamo=False),
}
