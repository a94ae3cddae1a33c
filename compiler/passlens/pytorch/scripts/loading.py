"""Loads a PyTorch model from where a `TorchSource` says it is."""

from __future__ import annotations

import os
import sys

import torch

from passlens.pytorch.scripts.failures import explaining
from passlens.pytorch.scripts.model import Model


def load(location: str, is_program: bool, attention: str | None = None, device: str = "cpu") -> Model:
    """Loads a .pt2 file or a transformers model for inference, and turns gradients off in this process.

    `attention` is transformers' `attn_implementation`; None leaves the choice to it. A .pt2 is loaded onto
    `device`, since its graph names devices and cannot be moved later.
    """
    # Through the package `kernels`, transformers would download and run code, including any that a config names.
    os.environ["USE_HUB_KERNELS"] = "0"
    sys.modules["kernels"] = None  # type: ignore[assignment]
    torch.manual_seed(0)  # so that weights which a checkpoint lacks are the same in every process
    torch.set_grad_enabled(False)
    if is_program:
        from passlens.pytorch.scripts.pt2 import load_program

        with explaining(f"PyTorch cannot load {location}", "Use the PyTorch that saved it, with --torch-python."):
            return load_program(location, device)
    from passlens.pytorch.scripts.pretrained import load_pretrained

    with explaining(f"transformers cannot load {location}", "Check the name, and the version of transformers."):
        return load_pretrained(location, attention)
