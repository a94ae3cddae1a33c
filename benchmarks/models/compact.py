"""Models of moderate size, which a CPU compiles and runs quickly. Each exports with a symbolic batch size."""

from __future__ import annotations

from torch import nn

from models.base import Model, floats, tokens, with_kaiming_filters
from models.generative import UNet
from models.language import RecurrentModel, bert, gpt2, padded_text
from models.vision import IMAGE, of_transformers


def _resnet18() -> nn.Module:
    return of_transformers("ResNet", layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512])


def _convnext() -> nn.Module:
    return of_transformers("ConvNext", num_stages=2, depths=[3, 3], hidden_sizes=[64, 128])


def _perceptron() -> nn.Module:
    hidden = (layer for _ in range(6) for layer in (nn.Linear(1024, 1024), nn.LayerNorm(1024), nn.GELU()))
    return nn.Sequential(*hidden, nn.Linear(1024, 100))


MODELS = {
    "minilm": Model(
        lambda: bert(hidden_size=384, num_hidden_layers=6, intermediate_size=1536), padded_text, dynamo=False
    ),
    "resnet18": Model(_resnet18, IMAGE, dynamo=False),
    "vit-tiny": Model(
        lambda: of_transformers("ViT", hidden_size=192, num_attention_heads=3, intermediate_size=768),
        IMAGE,
        dynamo=False,
    ),
    "gpt2-mini": Model(lambda: gpt2(n_embd=512, n_layer=4, n_head=8, vocab_size=8000), tokens(64, 8000), dynamo=False),
    "unet-mini": Model(lambda: with_kaiming_filters(UNet((16, 32, 64))), floats("image", 3, 128, 128), dynamo=False),
    "convnext-mini": Model(_convnext, IMAGE, dynamo=False),
    "gru-mini": Model(lambda: RecurrentModel(nn.GRU, width=512, vocabulary=4000), tokens(16, 4000), dynamo=False),
    "perceptron": Model(_perceptron, floats("features", 1024), dynamo=False),
}
