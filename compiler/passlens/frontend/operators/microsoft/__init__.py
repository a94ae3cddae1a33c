"""The operators that ONNX Runtime's optimiser, quantisers and model builder write. Its CPU kernels define them."""

from collections.abc import Callable

import onnx

from passlens.frontend.call import AnImporter, operator


def microsoft(*names: str) -> Callable[[AnImporter], AnImporter]:
    """Registers a function as the importer of these operators of the domain com.microsoft."""
    return operator(*(f"com.microsoft.{name}" for name in names))


def is_defined_by_onnx_runtime(node: onnx.NodeProto) -> bool:
    """Tells whether ONNX Runtime's kernel is all the specification that a node has. Only that can call it invalid."""
    return bool(node.domain == "com.microsoft" or node.op_type == "SimplifiedLayerNormalization")
