"""Describes models by their names in transformers and timm."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from models.base import Inputs, Model, Positional, floats

VOCABULARY = 8000


def of_transformers(name: str, inputs: Callable[[int], Inputs], dynamo: bool = True, **settings: Any) -> Model:
    """Describes the class of this name, with its default config but for these settings."""

    def create() -> nn.Module:
        import transformers

        definition = getattr(transformers, name)
        config = definition.config_class(**settings)
        config.use_cache = False
        return Positional(definition(config), *inputs(1))

    return Model(create, inputs, dynamo)


def of_timm(name: str, side: int = 224, channels_last: bool = True, dynamo: bool = False, **settings: Any) -> Model:
    def create() -> nn.Module:
        import timm

        return timm.create_model(name, **settings)

    return Model(create, floats("image", 3, side, side), dynamo, channels_last, calibrated=True)


def text(name: str, count: int, **settings: Any) -> Model:
    """Describes a text model that takes this many tokens, of which the last quarter is padding."""

    def inputs(batch: int) -> Inputs:
        mask = (torch.arange(count) < count * 3 // 4).long().repeat(batch, 1)
        return {"input_ids": torch.randint(3, VOCABULARY, (batch, count)), "attention_mask": mask}

    return of_transformers(name, inputs, vocab_size=VOCABULARY, **settings)


def image(name: str, side: int, **settings: Any) -> Model:
    return of_transformers(name, floats("pixel_values", 3, side, side), **settings)
