"""What each field of a perf config means. That depends on the kernel's family, and on whether it is for the CPU."""

from __future__ import annotations

from collections.abc import Mapping

Fields = Mapping[str, str]

# Every GPU family but `sort` has these.
GPU_SHARED = {
    "warps": "Warps per thread block.",
    "release": "Programmatic dependent launch: the next kernel may start before this one stores (1), or at once (2).",
    "prefetch": "If 1, a matmul prefetches weights into L2 before waiting for the previous kernel.",
}
GPU_AMD = {
    "nonkdim": "Side of the MFMA instruction: 16 or 32.",
    "kpack": "MFMA instructions fed by one LDS load.",
    "waves_per_eu": "Wavefronts per SIMD to compile for.",
    "dies": "Dies (XCDs) that each get neighbouring tiles.",
}
GPU_MATMUL = {
    "m": "Rows of a block's output tile (1 is a GEMV, without tensor cores).",
    "n": "Columns of a block's output tile.",
    "k": "Elements of K per loop step.",
    "stages": "Software pipeline depth: K steps in flight.",
    "split": "Split-K: blocks that share one tile's sum.",
    "cluster": "Blocks in a thread block cluster, sharing one tile.",
    "tma": "TMA loads the operands (1), and also stores results (2).",
    "persist": "Persistent kernel: resident blocks per multiprocessor.",
    "peel": "If 1, a second launch takes the rows of a partial last wave.",
    "teams": "Warp specialisation: consumer warp groups, fed by one producer.",
    "sliced": "If 1, a block's warps split K among themselves (sliced-K).",
    "im2col": "TMA loads convolutions' images (1).",
    **GPU_SHARED,
    **GPU_AMD,
}
GPU_ATTENTION = {
    "queries": "Queries per block.",
    "keys": "Keys per loop step.",
    "stages": "Software pipeline depth: key tiles in flight.",
    "tma": "TMA loads keys and values (1), and also stores results (2).",
    "split": "Split-KV: the most blocks that share the keys.",
    "teams": GPU_MATMUL["teams"],
    "head": "Head elements per step (0 is all).",
    **GPU_SHARED,
    **GPU_AMD,
}
GPU_REDUCE = {
    "rows": "Rows per block.",
    "columns": "Columns per loop step (0 is the whole row; 1 is a thread per row).",
    "strip": "Neighbouring pooling or depthwise windows that share a thread's loads.",
    **GPU_SHARED,
}
GPU_POINTWISE = {"block": "Elements per block.", "rows": "Rows of a block's tile, in a transpose.", **GPU_SHARED}
GPU_SORT = {"block": "Elements per block.", "ways": "Sorted runs that one launch merges."}

_REGISTER_TILE = {"rows": "Rows of the register tile.", "vectors": "Width of the register tile, in SIMD vectors."}
CPU_MATMUL = {
    **_REGISTER_TILE,
    "m": "Rows of a task's cache block.",
    "n": "Columns of a task's cache block.",
    "k": "Elements of K per cache block.",
    "split": "Split-K: tasks that share one block's sum.",
}
CPU_ATTENTION = {**_REGISTER_TILE, "queries": "The most queries per task."}
CPU_REDUCE = {"rows": "Rows per task.", "across": "If 1, vectorises across rows instead of along each."}
CPU_POINTWISE = {"grain": "Elements per task."}
CPU_TASKS = {"tasks": "The most tasks that share the work."}

GPU_FAMILIES: dict[str, Fields] = {
    "matmul": GPU_MATMUL,
    "attention": GPU_ATTENTION,
    "reduce": GPU_REDUCE,
    "pointwise": GPU_POINTWISE,
    "sort": GPU_SORT,
}
CPU_FAMILIES: dict[str, Fields] = {
    "matmul": CPU_MATMUL,
    "attention": CPU_ATTENTION,
    "reduce": CPU_REDUCE,
    "pointwise": CPU_POINTWISE,
    "sort": CPU_TASKS,
    "scatter": CPU_TASKS,
}

# The same fields under headings, for a listing that gives the shared ones once.
FIELD_TABLES: dict[str, Fields] = {
    "GPU, every family but sort": GPU_SHARED,
    **{
        f"GPU {family}": {name: text for name, text in fields.items() if name not in GPU_SHARED | GPU_AMD}
        for family, fields in GPU_FAMILIES.items()
    },
    "AMD GPU matmul and attention": GPU_AMD,
    **{f"CPU {family}": fields for family, fields in CPU_FAMILIES.items()},
}
