"""How large a model may be. Each limit is far above real models, and is there so that a bad file fails quickly."""

MAX_NODES = 200_000  # ONNX nodes, with functions inlined and loops and recurrences unrolled
MAX_NESTING = 64  # of functions and subgraphs
MAX_RANK = 32
MAX_TENSOR_BYTES = 1 << 44
MAX_UNPACKED_BYTES = 1 << 31  # of a .gz file; protobuf allows no more in a plain one
MAX_FOLDED_ELEMENTS = 1 << 27  # of one tensor that is computed while importing
