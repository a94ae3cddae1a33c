"""The description of a benchmark model, and helpers that the models share."""

from __future__ import annotations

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
    symbolic_axes: tuple[str, ...] = ("batch",)  # the names of the leading axes, in an export with no batch size
    calibrated: bool = False  # whether its batch norms are fitted to an example

    def build(self) -> torch.nn.Module:
        """Returns the module in eval mode, with biases and norm statistics that a wrong compile cannot ignore."""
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
            for layer in module.modules():  # some classifiers start at zero, or nearly, which would hide all else
                if isinstance(layer, torch.nn.Linear) and layer.weight.std() < 1e-3:
                    layer.weight.normal_(0, 0.02)
            if self.calibrated:
                _calibrate(module.eval(), self.inputs(2))
        return module.eval()


def _calibrate(module: torch.nn.Module, example: Inputs) -> None:
    """Scales each batch norm's random statistics to its input, so that activations neither overflow nor fade out.

    With each channel's true statistics, a network of random weights would magnify rounding in every layer.
    """

    def fit(norm: Any, arguments: tuple[torch.Tensor]) -> None:
        square = arguments[0].square().mean()
        norm.running_mean.mul_(square.sqrt())
        norm.running_var.mul_(square / norm.running_var.mean())

    norms = [x for x in module.modules() if isinstance(x, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(fit) for norm in norms]
    if hooks:
        module(*example.values())
    for hook in hooks:
        hook.remove()


class Positional(torch.nn.Module):
    """Gives a transformers model the positional tensors and plain result that the exporter needs."""

    def __init__(self, model: torch.nn.Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, tensors, strict=True)), return_dict=False)[0]


def with_kaiming_filters(module: torch.nn.Module) -> torch.nn.Module:
    """Reinitialises the filters. With the libraries' own, activations fade out and hide a fault in an early layer."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    return module


def floats(name: str, *shape: int) -> Callable[[int], Inputs]:
    return lambda batch: {name: torch.randn(batch, *shape)}


def tokens(count: int, vocabulary: int) -> Callable[[int], Inputs]:
    return lambda batch: {"input_ids": torch.randint(vocabulary, (batch, count))}
