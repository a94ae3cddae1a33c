"""Imports the com.microsoft operators, which ONNX Runtime's optimiser, quantisation tools and model builder write.

ONNX Runtime's CPU kernels define what these operators do.
"""

from collections.abc import Callable

import onnx

from passlens.frontend.call import AnImporter, operator


def microsoft(*names: str) -> Callable[[AnImporter], AnImporter]:
    """Registers a function as the importer of these operators of the domain com.microsoft."""
    return operator(*(f"com.microsoft.{name}" for name in names))


def is_defined_by_onnx_runtime(node: onnx.NodeProto) -> bool:
    """Returns whether ONNX Runtime's kernel is the only specification of this node's operator.

    Only ONNX Runtime can call such a node invalid, so the importer reports it as unsupported instead.
    """
    return bool(node.domain == "com.microsoft" or node.op_type == "SimplifiedLayerNormalization")
