"""Models of speech: a speaker embedding, and Whisper's encoder."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from models.base import Model, Positional, floats, with_kaiming_filters

BANDS = 80


class Residual(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(channels, filters, 3, stride, 1, bias=False),
            nn.BatchNorm2d(filters),
            nn.ReLU(),
            nn.Conv2d(filters, filters, 3, 1, 1, bias=False),
            nn.BatchNorm2d(filters),
        )
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend([nn.Conv2d(channels, filters, 1, stride, bias=False), nn.BatchNorm2d(filters)])

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


class SpeakerResNet(nn.Module):
    """A ResNet-34 of half the width over a spectrogram, pooled to each feature's mean and deviation in time."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 32, 3, 1, 1, bias=False), nn.BatchNorm2d(32), nn.ReLU())
        channels = 32
        for filters, count in ((32, 3), (64, 4), (128, 6), (256, 3)):
            for _ in range(count):
                self.body.append(Residual(channels, filters, stride=filters // channels))
                channels = filters
        self.embedding = nn.Linear(2 * channels * BANDS // 8, 256)

    def forward(self, features: Tensor) -> Tensor:
        x = self.body(features.transpose(1, 2).unsqueeze(1)).flatten(1, 2)
        return self.embedding(torch.cat([x.mean(-1), (x.var(-1) + 1e-7).sqrt()], 1))


def whisper_encoder(width: int, layers: int, heads: int) -> Model:
    def create() -> nn.Module:
        from transformers import WhisperConfig
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        config = WhisperConfig(
            d_model=width, encoder_layers=layers, encoder_attention_heads=heads, encoder_ffn_dim=4 * width
        )
        return Positional(WhisperEncoder(config), "input_features")

    return Model(create, floats("input_features", BANDS, 3000))


MODELS = {
    "speaker": Model(lambda: with_kaiming_filters(SpeakerResNet()), floats("features", 998, BANDS), channels_last=True),
    "whisper": whisper_encoder(width=512, layers=6, heads=8),
}
