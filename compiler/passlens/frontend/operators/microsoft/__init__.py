"""The operators that ONNX Runtime's optimiser, quantisers and model builder write. Its CPU kernels define them."""

from collections.abc import Callable

from passlens.frontend.call import Importer, operator


def microsoft(*names: str) -> Callable[[Importer], Importer]:
    """Registers a function as the importer of these operators of the domain com.microsoft."""
    return operator(*(f"com.microsoft.{name}" for name in names))
