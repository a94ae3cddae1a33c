"""Families that neither transformers nor timm defines in a form that exports, written from their papers."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

EXPERT_WIDTH = 1024
FLUX_WIDTH, _FLUX_HEAD, _FLUX_TOKENS = 3072, 128, 4608
DLRM_TABLES, DLRM_ROWS = 26, 20_000


class Experts(nn.Module):
    """A mixture of gated experts, which gathers the weights that each token chooses."""

    def __init__(self, count: int = 16, inner: int = 1024, chosen: int = 2) -> None:
        super().__init__()
        self.router, self.chosen = nn.Linear(EXPERT_WIDTH, count, bias=False), chosen
        self.gate, self.up, self.down = (
            nn.Parameter(torch.randn(count, rows, columns) * rows**-0.5)
            for rows, columns in ((EXPERT_WIDTH, inner), (EXPERT_WIDTH, inner), (inner, EXPERT_WIDTH))
        )

    def forward(self, tokens: Tensor) -> Tensor:
        logits, experts = self.router(tokens).topk(self.chosen)
        x = tokens[:, None, None]
        results = (functional.silu(x @ self.gate[experts]) * (x @ self.up[experts])) @ self.down[experts]
        return tokens + (results.squeeze(2) * logits.softmax(-1)[..., None]).sum(1)


class _Heads(nn.Module):
    """Projects tokens to the heads of queries, keys and values, and normalises the first two."""

    def __init__(self) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(FLUX_WIDTH, FLUX_WIDTH) for _ in "qkv")
        self.norms = nn.ModuleList([nn.RMSNorm(_FLUX_HEAD, 1e-6), nn.RMSNorm(_FLUX_HEAD, 1e-6), nn.Identity()])

    def forward(self, x: Tensor) -> list[Tensor]:
        pairs = zip(self.projections, self.norms, strict=True)
        return [norm(projection(x).unflatten(-1, (-1, _FLUX_HEAD)).transpose(1, 2)) for projection, norm in pairs]


def _modulated(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return functional.layer_norm(x, (FLUX_WIDTH,), eps=1e-6) * (1 + scale) + shift


class _Stream(nn.Module):
    """The weights that a double-stream block has for the text, and again for the image."""

    def __init__(self) -> None:
        super().__init__()
        self.modulation, self.heads = nn.Linear(FLUX_WIDTH, 6 * FLUX_WIDTH), _Heads()
        self.out, inner = nn.Linear(FLUX_WIDTH, FLUX_WIDTH), 4 * FLUX_WIDTH
        self.mlp = nn.Sequential(nn.Linear(FLUX_WIDTH, inner), nn.GELU("tanh"), nn.Linear(inner, FLUX_WIDTH))

    def forward(self, x: Tensor, attended: Tensor, gate: Tensor, shift: Tensor, scale: Tensor, last: Tensor) -> Tensor:
        x = x + gate * self.out(attended)
        return x + last * self.mlp(_modulated(x, shift, scale))


class FluxBlocks(nn.Module):
    """One double-stream and one single-stream block of FLUX.1."""

    def __init__(self) -> None:
        super().__init__()
        self.streams = nn.ModuleList([_Stream(), _Stream()])
        self.modulation, self.heads = nn.Linear(FLUX_WIDTH, 3 * FLUX_WIDTH), _Heads()
        self.mlp, self.out = nn.Linear(FLUX_WIDTH, 4 * FLUX_WIDTH), nn.Linear(5 * FLUX_WIDTH, FLUX_WIDTH)
        frequencies = 10000.0 ** -(torch.arange(0, _FLUX_HEAD, 2) / _FLUX_HEAD)
        angles = torch.outer(torch.arange(float(_FLUX_TOKENS)), frequencies).repeat_interleave(2, 1)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        def rotated(x: Tensor) -> Tensor:
            real, imaginary = x.unflatten(-1, (-1, 2)).unbind(-1)
            return x * self.cos + torch.stack([-imaginary, real], -1).flatten(3) * self.sin

        attended = functional.scaled_dot_product_attention(rotated(queries), rotated(keys), values)
        return attended.transpose(1, 2).flatten(2)

    def forward(self, image: Tensor, text: Tensor, condition: Tensor) -> Tensor:
        condition = functional.silu(condition)[:, None]
        streams = [
            (s, x, s.modulation(condition).chunk(6, -1)) for s, x in zip(self.streams, (text, image), strict=True)
        ]
        heads = (stream.heads(_modulated(x, *factors[:2])) for stream, x, factors in streams)
        attended = self._attend(*(torch.cat(pair, 2) for pair in zip(*heads, strict=True)))
        parts = attended.split([text.shape[1], image.shape[1]], 1)
        x = torch.cat([s(x, part, *factors[2:]) for (s, x, factors), part in zip(streams, parts, strict=True)], 1)
        shift, scale, gate = self.modulation(condition).chunk(3, -1)
        normed = _modulated(x, shift, scale)
        both = [self._attend(*self.heads(normed)), functional.gelu(self.mlp(normed), approximate="tanh")]
        return x + gate * self.out(torch.cat(both, -1))


def _convolution(channels: int, filters: int, size: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters), nn.SiLU())


class _CrossStage(nn.Module):
    """Sends half of the channels through residual blocks, and joins every intermediate result."""

    def __init__(self, channels: int, filters: int, count: int = 1) -> None:
        super().__init__()
        half = filters // 2
        self.first, self.last = _convolution(channels, filters), _convolution((2 + count) * half, filters)
        self.blocks = nn.ModuleList(
            nn.Sequential(_convolution(half, half, 3), _convolution(half, half, 3)) for _ in range(count)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """A detector of YOLO's kind: a backbone, a pyramid of pools, a neck that goes up and down, and three heads."""

    def __init__(self, outputs: int = 84) -> None:
        super().__init__()
        self.stem = nn.Sequential(_convolution(3, 32, 3, 2), _convolution(32, 64, 3, 2), _CrossStage(64, 64))
        self.stages = nn.ModuleList(
            nn.Sequential(_convolution(width // 2, width, 3, 2), _CrossStage(width, width, count))
            for width, count in ((128, 2), (256, 2), (512, 1))
        )
        self.before_pools, self.after_pools = _convolution(512, 256), _convolution(1024, 512)
        self.up = nn.ModuleList([_CrossStage(768, 256), _CrossStage(384, 128)])
        self.shrink = nn.ModuleList(_convolution(width, width, 3, 2) for width in (128, 256))
        self.down = nn.ModuleList([_CrossStage(384, 256), _CrossStage(768, 512)])
        self.heads = nn.ModuleList(
            nn.Sequential(_convolution(width, 128, 3), _convolution(128, 128, 3), nn.Conv2d(128, outputs, 1))
            for width in (128, 256, 512)
        )

    def forward(self, image: Tensor) -> Tensor:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pools = [self.before_pools(levels.pop())]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        rising = [self.after_pools(torch.cat(pools, 1))]
        for block in self.up:
            rising.append(block(torch.cat([functional.interpolate(rising[-1], scale_factor=2.0), levels.pop()], 1)))
        falling = [rising.pop()]
        for shrink, block in zip(self.shrink, self.down, strict=True):
            falling.append(block(torch.cat([shrink(falling[-1]), rising.pop()], 1)))
        return torch.cat([head(x).flatten(2) for head, x in zip(self.heads, falling, strict=True)], 2).sigmoid()


def _perceptron(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())))


class Dlrm(nn.Module):
    """A recommender that multiplies each pair among its dense features and its embeddings."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(DLRM_ROWS, width) for _ in range(DLRM_TABLES))
        rows, columns = torch.tril_indices(DLRM_TABLES + 1, DLRM_TABLES + 1, -1)
        self.register_buffer("pairs", rows * (DLRM_TABLES + 1) + columns)
        self.bottom = _perceptron(13, 512, 256, width)
        self.top = _perceptron(width + len(rows), 512, 512, 256).append(nn.Linear(256, 1))

    def forward(self, dense: Tensor, categories: Tensor) -> Tensor:
        dense = self.bottom(dense)
        features = torch.stack([dense, *(table(categories[:, at]) for at, table in enumerate(self.tables))], 1)
        products = (features @ features.transpose(1, 2)).flatten(1)[:, self.pairs]
        return self.top(torch.cat([dense, products], 1))
