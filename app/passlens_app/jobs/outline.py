"""Prints a model's description and graph as JSON. The window runs it alone: the command line is slow to load."""

from __future__ import annotations

import json
import sys

from passlens.errors import Error
from passlens.profile import codec
from passlens.system.gc_pause import no_collections
from passlens.system.resource_errors import explaining_resource_errors


@no_collections()
def print_outline(source: str, last_node: str | None = None, fallback: bool = True) -> None:
    """Prints the JSON, which needs no input sizes. A model with unsupported operators is printed before it raises."""
    from passlens.frontend.describe import describe
    from passlens.frontend.model_file import open_model
    from passlens.frontend.outline import outline
    from passlens.frontend.parts import until

    model = until(open_model(source), last_node)
    info, graph = describe(model), outline(model)
    try:
        if info.unsupported:
            from passlens.segments.admission import check_operators

            check_operators(info, fallback)
    finally:
        print(json.dumps(codec.encode(info) | {"graph": codec.encode(graph)}), flush=True)


if __name__ == "__main__":
    try:
        with explaining_resource_errors():
            print_outline(sys.argv[1])
    except Error as error:
        sys.exit(f"error: {error}")
