"""Exports the benchmark models to ONNX with seeded random weights. Needs PyTorch and transformers.

Usage: python benchmarks/export_models.py FOLDER [resnet50 bert vit gpt2 gpt2-long convnext mobilenet]
"""

from __future__ import annotations

import sys
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
import transformers.masking_utils

MODELS = ("resnet50", "bert", "vit")
TOKENS = 128
GPT2_TOKENS = {"gpt2": 256, "gpt2-long": 1024}


class Positional(torch.nn.Module):
    """Gives a transformers model the positional tensors and plain result that the exporter needs."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, tensors, strict=True)), return_dict=False)[0]


def build(name: str) -> Positional:
    """The model in eval mode, with biases and norm statistics that a wrong compile cannot ignore."""
    torch.manual_seed(0)
    if name == "resnet50":
        config = transformers.ResNetConfig(num_labels=1000)
        model = Positional(transformers.ResNetForImageClassification(config), ["pixel_values"])
    elif name == "bert":
        bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
        model = Positional(bert, ["input_ids", "attention_mask"])
    elif name == "vit":
        vit = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
        model = Positional(vit, ["pixel_values"])
    elif name in GPT2_TOKENS:
        # The search for several sequences in one row uses an operator that the exporter lacks.
        transformers.masking_utils.find_packed_sequence_indices = lambda *_: None
        model = Positional(transformers.GPT2Model(transformers.GPT2Config(use_cache=False)), ["input_ids"])
    elif name == "convnext":
        convnext = transformers.ConvNextForImageClassification(transformers.ConvNextConfig(num_labels=1000))
        model = Positional(convnext, ["pixel_values"])
    elif name == "mobilenet":
        config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
        model = Positional(transformers.MobileNetV2ForImageClassification(config), ["pixel_values"])
        # With transformers' own filters the image fades out, and the result would not show an early fault.
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight)
    else:
        names = ", ".join([*MODELS, *GPT2_TOKENS, "convnext", "mobilenet"])
        raise SystemExit(f"'{name}' is no benchmark model. Use one of {names}.")
    with torch.no_grad():
        for key, tensor in model.state_dict().items():
            if tensor.ndim != 1:
                continue
            if key.endswith(("bias", "running_mean")):
                tensor.normal_(0, 0.1)
            elif key.endswith("running_var"):
                tensor.uniform_(1.0, 2.0)
            else:
                tensor.uniform_(0.7, 1.3)
    return model.eval()


def example_inputs(name: str, batch: int) -> tuple[torch.Tensor, ...]:
    if name in GPT2_TOKENS:
        return (torch.randint(50000, (batch, GPT2_TOKENS[name])),)
    if name != "bert":
        return (torch.randn(batch, 3, 224, 224),)
    mask = torch.ones(batch, TOKENS, dtype=torch.int64)
    mask[:, TOKENS * 3 // 4 :] = 0
    return torch.randint(30000, (batch, TOKENS)), mask


def export(name: str, folder: Path) -> Path:
    """Writes FOLDER/NAME.onnx, with a symbolic `batch` dimension."""
    model, path = build(name), folder / f"{name}.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            example_inputs(name, 2),
            str(path),
            input_names=model.names,
            output_names=["output"],
            dynamic_axes={key: {0: "batch"} for key in [*model.names, "output"]},
            dynamo=False,
            opset_version=17,
        )
    return path


if __name__ == "__main__":
    destination = Path(sys.argv[1])
    destination.mkdir(parents=True, exist_ok=True)
    for model_name in sys.argv[2:] or MODELS:
        print(export(model_name, destination))
