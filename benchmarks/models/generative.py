"""Models that make images: a U-Net, and the decoder of a latent diffusion model."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.base import Model, floats, with_kaiming_filters


def _two_convolutions(channels: int, filters: int) -> nn.Module:
    layers = nn.Sequential()
    for taken in (channels, filters):
        layers.extend([nn.Conv2d(taken, filters, 3, padding=1, bias=False), nn.BatchNorm2d(filters), nn.ReLU()])
    return layers


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512, 1024)) -> None:
        super().__init__()
        self.down = nn.ModuleList(_two_convolutions(*pair) for pair in itertools.pairwise((3, *widths)))
        narrowing = list(itertools.pairwise(reversed(widths)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for wide, narrow in narrowing)
        self.up = nn.ModuleList(_two_convolutions(wide, narrow) for wide, narrow in narrowing)
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        levels = [self.down[0](image)]
        for block in self.down[1:]:
            levels.append(block(functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([levels.pop(), enlarge(x)], 1))
        return self.head(x)


def _normed_convolution(channels: int, filters: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, channels, 1e-6), nn.SiLU(), nn.Conv2d(channels, filters, 3, padding=1))


class Residual(nn.Module):
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_normed_convolution(channels, filters), _normed_convolution(filters, filters))
        self.shortcut = nn.Identity() if channels == filters else nn.Conv2d(channels, filters, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.body(x)


class PixelAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, channels, 1e-6)
        self.query, self.key, self.value, self.out = (nn.Linear(channels, channels) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        pixels = self.norm(x).flatten(2).transpose(1, 2).unsqueeze(1)
        mixed = functional.scaled_dot_product_attention(self.query(pixels), self.key(pixels), self.value(pixels))
        return x + self.out(mixed).squeeze(1).transpose(1, 2).reshape(x.shape)


def _diffusion_decoder(widths: tuple[int, ...] = (256, 256, 128, 64)) -> nn.Module:
    """Builds a decoder that turns 64x64 latents into a 512x512 image."""
    channels = widths[0]
    layers = nn.Sequential(nn.Conv2d(4, channels, 3, padding=1))
    layers.extend([Residual(channels, channels), PixelAttention(channels), Residual(channels, channels)])
    for level, filters in enumerate(widths):
        if level:
            layers.extend([nn.Upsample(scale_factor=2.0), nn.Conv2d(channels, channels, 3, padding=1)])
        layers.extend([Residual(channels, filters), Residual(filters, filters), Residual(filters, filters)])
        channels = filters
    return layers.append(_normed_convolution(channels, 3))


MODELS = {
    "unet": Model(lambda: with_kaiming_filters(UNet()), floats("image", 3, 512, 512), channels_last=True),
    "diffusion-decoder": Model(_diffusion_decoder, floats("latents", 4, 64, 64), channels_last=True),
}
