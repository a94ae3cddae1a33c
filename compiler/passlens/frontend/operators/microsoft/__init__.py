"""The operators that ONNX Runtime's optimiser, quantisers and model builder write. Its CPU kernels define them."""

from collections.abc import Callable

from passlens.frontend.call import AnImporter, operator


def microsoft(*names: str) -> Callable[[AnImporter], AnImporter]:
    """Registers a function as the importer of these operators of the domain com.microsoft."""
    return operator(*(f"com.microsoft.{name}" for name in names))
