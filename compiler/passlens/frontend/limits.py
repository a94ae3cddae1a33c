"""Limits on a model's size. Each is far above real models, and exists so that a bad file fails quickly."""

MAX_NODES = 200_000  # ONNX nodes, with functions inlined and loops and recurrences unrolled
MAX_NESTING = 64  # the depth of functions and subgraphs
MAX_RANK = 32
MAX_TENSOR_BYTES = 1 << 44
MAX_UNPACKED_BYTES = 1 << 31  # a .gz file's unpacked size; protobuf has the same limit for a plain file
MAX_FOLDED_ELEMENTS = 1 << 27  # the size of one constant that is computed during the import
