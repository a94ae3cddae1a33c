"""Other sizes and other members of the same families, to show how well the tuning generalises."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional

from models.base import Model, Positional, floats, tokens, with_kaiming_filters
from models.generative import UNet
from models.language import LlamaSize, RecurrentModel, decode_step, prompt
from models.speech import whisper_encoder

_LEAK = 0.1


class DilatedResidual(nn.Module):
    def __init__(self, channels: int, taps: int) -> None:
        super().__init__()
        self.pairs = nn.ModuleList(
            nn.Sequential(
                nn.LeakyReLU(_LEAK),
                nn.Conv1d(channels, channels, taps, padding=dilation * (taps // 2), dilation=dilation),
                nn.LeakyReLU(_LEAK),
                nn.Conv1d(channels, channels, taps, padding=taps // 2),
            )
            for dilation in (1, 3, 5)
        )

    def forward(self, x: Tensor) -> Tensor:
        for pair in self.pairs:
            x = x + pair(x)
        return x


class Vocoder(nn.Module):
    """A vocoder like HiFi-GAN, which turns each frame of a spectrogram into 256 samples."""

    def __init__(self, channels: int = 512) -> None:
        super().__init__()
        self.first = nn.Conv1d(80, channels, 7, padding=3)
        self.enlarge, self.branches = nn.ModuleList(), nn.ModuleList()
        for rate in (8, 8, 2, 2):
            self.enlarge.append(nn.ConvTranspose1d(channels, channels // 2, 2 * rate, rate, rate // 2))
            channels //= 2
            self.branches.append(nn.ModuleList(DilatedResidual(channels, taps) for taps in (3, 7, 11)))
        self.last = nn.Conv1d(channels, 1, 7, padding=3)

    def forward(self, spectrogram: Tensor) -> Tensor:
        x = self.first(spectrogram)
        for enlarge, (short, middle, long) in zip(self.enlarge, self.branches, strict=True):
            x = enlarge(functional.leaky_relu(x, _LEAK))
            x = (short(x) + middle(x) + long(x)) / 3
        return self.last(functional.leaky_relu(x, _LEAK)).tanh()


def _wav2vec2() -> nn.Module:
    import transformers

    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config())
    nn.utils.parametrize.remove_parametrizations(model.encoder.pos_conv_embed.conv, "weight")
    return Positional(model, "input_values")


# These have the layer sizes of Qwen2.5 0.5B and Llama 3 8B, but fewer layers.
NARROW_LLAMA = LlamaSize(layers=12, width=896, inner=4864, heads=14, key_heads=2)
WIDE_LLAMA = LlamaSize(layers=2, width=4096, inner=14336, heads=32, key_heads=8)

MODELS = {
    "narrow-llama-decode": decode_step(NARROW_LLAMA, past=700),
    "wide-llama-decode": decode_step(WIDE_LLAMA, past=4095),
    "narrow-llama-prefill": prompt(NARROW_LLAMA, 700),
    "wide-llama-prefill": prompt(WIDE_LLAMA, 1024),
    "wide-lstm": Model(lambda: RecurrentModel(nn.LSTM, width=1500), tokens(70, 10000), dynamo=False),
    "narrow-gru": Model(lambda: RecurrentModel(nn.GRU, width=256), tokens(100, 10000), dynamo=False),
    "narrow-unet": Model(
        lambda: with_kaiming_filters(UNet((32, 64, 128, 256))), floats("image", 3, 256, 256), channels_last=True
    ),
    "vocoder": Model(Vocoder, floats("spectrogram", 80, 400)),
    "wav2vec2": Model(_wav2vec2, floats("input_values", 160000), dynamo=False),
    "whisper-small": whisper_encoder(width=768, layers=12, heads=12),
}
