"""Exports the benchmark models to ONNX. Needs PyTorch, and for some models transformers or torchvision.

Usage: python benchmarks/export_models.py FOLDER NAME[:BATCH]...

With a batch size, the model's shapes are fixed and its file is NAME-BATCH.onnx. Without, its first axis is `batch`.
"""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

import torch
from models import MODELS


def export(name: str, batch: int | None, folder: Path) -> Path:
    if name not in MODELS:
        raise SystemExit(f"'{name}' is not a benchmark model. Use one of {', '.join(MODELS)}.")
    model, path = MODELS[name], folder / (f"{name}-{batch}.onnx" if batch else f"{name}.onnx")
    inputs = model.inputs(batch or 2)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.build(),
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes=None if batch else {key: dict(enumerate(model.symbolic_axes)) for key in [*inputs, "output"]},
            dynamo=model.dynamo,
            opset_version=None if model.dynamo else 17,
            verbose=False,
        )
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=["resnet50", "bert", "vit"], metavar="NAME[:BATCH]")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for wanted in arguments.models:
        model_name, _, size = wanted.partition(":")
        print(export(model_name, int(size) if size else None, arguments.folder))
