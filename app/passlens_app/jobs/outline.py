"""Prints a model's description and graph as JSON. The window runs it alone: the command line is slow to load."""

from __future__ import annotations

import json
import sys

from passlens.errors import Error
from passlens.profile import codec
from passlens.pytorch import store
from passlens.pytorch.export import ExportedModel
from passlens.pytorch.options import TorchOptions
from passlens.pytorch.source import TorchSource
from passlens.system.gc_pause import no_collections
from passlens.system.resource_errors import explaining_resource_errors

PROGRESS = "progress: "  # how a line on standard error starts that names the current activity


@no_collections()
def print_outline(source: str | ExportedModel, last_node: str | None = None, fallback: bool = True) -> None:
    """Prints the JSON, which needs no input sizes. A model with unsupported operators is printed before it raises."""
    from passlens.frontend.describe import describe
    from passlens.frontend.generation.dimensions import describe_kv_cache
    from passlens.frontend.model_file import open_model
    from passlens.frontend.outline import outline
    from passlens.frontend.parts import until

    model = until(open_model(source if isinstance(source, str) else source.path), last_node)
    info, graph = describe(model), outline(model)
    info.kv_cache = describe_kv_cache(model)
    if not isinstance(source, str):
        info = source.described(info)
    try:
        if info.unsupported:
            from passlens.segments.admission import check_operators

            check_operators(info, fallback)
    finally:
        print(json.dumps(codec.encode(info) | {"graph": codec.encode(graph)}), flush=True)


def _open(model: str, python_flag: str = "") -> None:
    """Prints the outline of a command's MODEL. An export that differs from PyTorch is printed before it raises."""
    if (source := TorchSource.of(model)) is None:
        print_outline(model)
        return
    options = TorchOptions(python_flag.removeprefix("--torch-python=") or None)
    exported = store.exported(source, options, lambda activity: print(f"{PROGRESS}{activity}", file=sys.stderr))
    print_outline(exported)
    exported.check()


if __name__ == "__main__":
    try:
        with explaining_resource_errors():
            _open(*sys.argv[1:])
    except Error as error:
        sys.exit(f"error: {error}")
