"""The options for PyTorch models. A profile does not record them as options, so it never names a Python to run."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.flags import kinds
from passlens.flags.declaration import Declared, Group, option

PYTHON_VARIABLE = "PASSLENS_TORCH_PYTHON"


@dataclass(frozen=True)
class TorchOptions(Declared):
    """The settings with which a PyTorch model is loaded and exported."""

    torch_python: str | None = option(
        "--torch-python",
        kinds.Location(),
        title="PyTorch's Python",
        metavar="PATH",
        help=f"A Python that has PyTorch, or its environment (default: ${PYTHON_VARIABLE}, or the first one found).",
        group=Group.TARGET,
    )
    save_onnx: str | None = option(
        "--save-onnx",
        kinds.Location(),
        title="Save the ONNX export",
        metavar="FILE.onnx",
        help="Keep the ONNX export of a PyTorch model in this file.",
        group=Group.TARGET,
        of_one_model=True,
    )
