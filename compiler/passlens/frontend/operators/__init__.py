"""The importers of ONNX operators, with one module for each family. Importing a module registers its operators."""

import importlib
import pkgutil
from typing import Any

import onnx

from passlens.frontend.call import OPERATORS

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

# Why Passlens does not compile these standard operators. One listed here is not imported from ONNX's function body.
UNSUPPORTED_REASONS = {
    **dict.fromkeys(
        ["Compress", "ImageDecoder", "NonMaxSuppression", "NonZero", "Unique"],
        "the shape of its result depends on the data",
    ),
    **dict.fromkeys(
        ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"],
        "its result is random",
    ),
    "SequenceMap": "it is not implemented",
    **dict.fromkeys(["RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"], "it works on strings"),
}

__all__ = ["OPERATORS", "UNSUPPORTED_REASONS", "supported_operators"]


def supported_operators() -> dict[str, str]:
    """Returns each standard operator that Passlens compiles, with what it is built from."""
    schemas: Any = onnx.defs.get_all_schemas()
    bodies = [x.name for x in schemas if not x.domain and (x.has_function or x.has_context_dependent_function)]
    written = [name for name in OPERATORS if onnx.defs.has(name)]
    return {name: "ONNX's function body" for name in bodies if name not in UNSUPPORTED_REASONS} | dict.fromkeys(
        written, "primitives"
    )
