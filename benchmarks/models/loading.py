"""Hands a benchmark model to `--compiler torch`. It runs in PyTorch's process."""

import torch

from models import MODELS
from passlens.pytorch.scripts.model import Model


def load(name: str, device: str) -> Model:
    """Returns a model in the layout in which PyTorch runs it fastest. Its export describes its inputs and outputs."""
    torch.set_grad_enabled(False)
    module = MODELS[name].build().to(device)
    if MODELS[name].channels_last:
        module.to(memory_format=torch.channels_last)
    return Model(module, {}, [], {})
