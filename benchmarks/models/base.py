"""What a benchmark model is, and the seeded weights that all of them get."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

Inputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Model:
    create: Callable[[], torch.nn.Module]
    inputs: Callable[[int], Inputs]  # examples for a batch size, in the order in which the module takes them
    dynamo: bool = True  # the exporter: dynamo's, or TorchScript's
    channels_last: bool = False  # the layout in which PyTorch runs it fastest
    # Takes out of PyTorch's way what would slow it for no reason, and may change the inputs to that end.
    favour_pytorch: Callable[[Inputs], None] = lambda inputs: None

    def build(self) -> torch.nn.Module:
        """The module in eval mode, with biases and norm statistics that a wrong compile cannot ignore."""
        torch.manual_seed(0)
        module = self.create()
        with torch.no_grad():
            for key, tensor in module.state_dict().items():
                if tensor.ndim != 1 or not tensor.is_floating_point():
                    continue
                if "bias" in key or key.endswith("running_mean"):
                    tensor.normal_(0, 0.1)
                elif key.endswith("running_var"):
                    tensor.uniform_(1.0, 2.0)
                else:
                    tensor.uniform_(0.7, 1.3)
        return module.eval()


class Positional(torch.nn.Module):
    """Gives a transformers model the positional tensors and plain result that the exporter needs."""

    def __init__(self, model: torch.nn.Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, tensors, strict=True)), return_dict=False)[0]


def without_mask(family: str, maker: str = "create_bidirectional_mask") -> Callable[[Inputs], None]:
    """When captured or compiled, transformers makes a mask that attention does not need, and it takes a slow path.

    A bidirectional one hides nothing. With no causal one, attention is still causal, and skips the hidden half.
    """

    def drop(inputs: Inputs) -> None:
        setattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), maker, lambda **_: None)

    return drop


def with_lively_filters(module: torch.nn.Module) -> torch.nn.Module:
    """With the libraries' own filters the image fades out, and the result would not show an early fault."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    return module


def floats(name: str, *shape: int) -> Callable[[int], Inputs]:
    return lambda batch: {name: torch.randn(batch, *shape)}


def tokens(count: int, vocabulary: int) -> Callable[[int], Inputs]:
    return lambda batch: {"input_ids": torch.randint(vocabulary, (batch, count))}
