"""The facts that the compiler needs about each GPU and CPU architecture."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum

KIB = 1024


class Platform(StrEnum):
    """A kind of device with a back end and a runtime of its own."""

    HIP = "hip"
    CUDA = "cuda"
    CPU = "cpu"
    INTERPRETER = "interpreter"


@dataclass(frozen=True)
class Architecture:
    """The sizes, limits and features of one kind of processor, such as sm_90, gfx942 or AVX-512."""

    platform: Platform
    name: str
    units: int  # multiprocessors or CPU threads; the largest common model's, unless a device reports its own
    lanes: int  # threads in a warp, or floats in a vector register
    shared_bytes: int = 0  # the shared memory that one block may use
    vector_registers: int = 0  # CPUs only
    integer_terms: int = 1  # CPUs only: the int8 multiply-adds that one instruction does in each SIMD lane
    # Programmatic dependent launch (PDL): a kernel may start before the previous one ends.
    has_dependent_launch: bool = False
    max_cluster: int = 1  # blocks that can be launched as one cluster
    # Triton's `input_precision` for float32 and for tf32 operands. tf32x3 runs on the tensor cores (AMD: matrix cores)
    # as three tf32 matmuls, and is accurate to float32's own rounding.
    float32_matmuls: str = "tf32x3"
    tf32_matmuls: str = "tf32"
    # The fewest rows of a tile for which tensor-core instructions are asynchronous and read their operands from shared
    # memory, as wgmma does. None if the architecture has no such instructions.
    asynchronous_rows: int | None = None
    tensor_memory_columns: int = 0  # Blackwell's tensor memory, which holds accumulators in place of registers
    has_warp_specialisation: bool = False  # Gluon can compile Hopper's warp-group matmuls (wgmma) for it
    has_im2col: bool = False  # convolutions may use TMA's im2col mode, which has been tried only on Hopper
    saturates_float8: bool = False  # a conversion to float8 clamps to the largest finite value
    infinity_cache_bytes: int = 0  # AMD's L3 cache, which the HIP runtime does not report
    max_launch_threads: int | None = None  # the most threads in one launch, over all its blocks
    kin: str | None = None  # for an unlisted GPU: the listed architecture whose quick-tune list and costs it uses

    @property
    def is_nvidia(self) -> bool:
        """Returns whether kernels are generated for NVIDIA. That includes the interpreter, which runs sm_90's."""
        return self.name.startswith("sm_")

    @property
    def has_tma(self) -> bool:
        """Returns whether the GPU has NVIDIA's Tensor Memory Accelerator (TMA), which copies whole tiles."""
        return self.is_nvidia and int(self.name[3:]) >= 90


_NVIDIA = [
    # name, multiprocessors, KiB of shared memory
    ("sm_80", 108, 163),
    ("sm_86", 84, 99),
    ("sm_87", 16, 163),
    ("sm_89", 128, 99),
    ("sm_90", 132, 227),
    ("sm_100", 148, 227),
    ("sm_120", 170, 99),
]
NVIDIA_GPUS = {
    name: Architecture(
        Platform.CUDA,
        name,
        units,
        32,
        shared * KIB,
        has_dependent_launch=int(name[3:]) >= 90,
        max_cluster=8 if name in ("sm_90", "sm_100") else 1,
        asynchronous_rows=64 if name in ("sm_90", "sm_100") else None,
        tensor_memory_columns=512 if name == "sm_100" else 0,
        has_warp_specialisation=name == "sm_90",
        has_im2col=name == "sm_90",
        saturates_float8=True,
    )
    for name, units, shared in _NVIDIA
}

# CDNA's matrix cores take float32, and only gfx942's take tf32. RDNA's take neither, so both are emulated with several
# bf16 matmuls. No AMD GPU here has thread block clusters.
_AMD = [
    # name, compute units (work-group processors on RDNA), wave size, KiB of LDS, MiB of Infinity Cache,
    # Triton's precision for float32 matmuls, and for tf32 matmuls
    ("gfx90a", 110, 64, 64, 0, "ieee", "bf16x3"),
    ("gfx942", 304, 64, 64, 256, "ieee", "tf32"),
    ("gfx950", 256, 64, 160, 256, "ieee", "bf16x3"),
    ("gfx1100", 48, 32, 64, 96, "bf16x6", "bf16x3"),
    ("gfx1201", 32, 32, 64, 64, "bf16x6", "bf16x3"),
]
AMD_GPUS = {
    name: Architecture(
        Platform.HIP,
        name,
        units,
        lanes,
        lds * KIB,
        float32_matmuls=float32,
        tf32_matmuls=tf32,
        infinity_cache_bytes=cache * KIB * KIB,
        max_launch_threads=2**32 - 1,
    )
    for name, units, lanes, lds, cache, float32, tf32 in _AMD
}
GPUS = AMD_GPUS | NVIDIA_GPUS
# The best-known products of each architecture.
PRODUCTS = {
    "gfx90a": ("MI250X", "MI210"),
    "gfx942": ("MI300X", "MI325X"),
    "gfx950": ("MI355X", "MI350X"),
    "gfx1100": ("RX 7900", "Pro W7900"),
    "gfx1201": ("RX 9070", "AI Pro R9700"),
    "sm_80": ("A100", "A30"),
    "sm_86": ("RTX 3090", "A10"),
    "sm_87": ("Jetson Orin",),
    "sm_89": ("RTX 4090", "L4", "L40S"),
    "sm_90": ("H100", "H200"),
    "sm_100": ("B200",),
    "sm_120": ("RTX 5090", "RTX Pro 6000"),
}
# Maps each other AMD GPU that Triton's LLVM knows to the listed one with the same matrix instructions.
AMD_KIN = {
    "gfx908": "gfx90a",
    **dict.fromkeys(["gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"], "gfx1100"),
    "gfx1200": "gfx1201",
}

# The interpreter runs what would be compiled for sm_90.
INTERPRETER = Architecture(
    Platform.INTERPRETER,
    "sm_90",
    132,
    32,
    GPUS["sm_90"].shared_bytes,
    asynchronous_rows=64,
    has_im2col=True,
    saturates_float8=True,
)


def amd_architecture(name: str) -> Architecture | None:
    """Returns the architecture of this name, or None if the GPU has no matrix cores that Triton can use."""
    if name in AMD_GPUS:
        return AMD_GPUS[name]
    kin = AMD_KIN.get(name)
    return replace(AMD_GPUS[kin], name=name, kin=kin) if kin else None


def nvidia_architecture(capability: int) -> Architecture | None:
    """Returns the architecture of a compute capability, or None if it is older than all in the table.

    An unlisted capability gets the figures of the nearest older one.
    """
    name = f"sm_{capability}"
    if name in NVIDIA_GPUS:
        return NVIDIA_GPUS[name]
    older = [known for known in NVIDIA_GPUS if int(known.removeprefix("sm_")) < capability]
    if not older:
        return None
    return replace(NVIDIA_GPUS[older[-1]], name=name, kin=older[-1], has_warp_specialisation=False, has_im2col=False)


def cpu_architecture(flags: set[str], threads: int) -> Architecture:
    """Returns the architecture of a CPU with these feature flags, as Linux names them."""
    if "avx512f" in flags:
        terms = 4 if "avx512_vnni" in flags else 2 if "avx512bw" in flags else 1
        return Architecture(Platform.CPU, "avx512", threads, 16, vector_registers=32, integer_terms=terms)
    if "avx2" in flags:
        terms = 4 if "avx_vnni" in flags else 2
        return Architecture(Platform.CPU, "avx2", threads, 8, vector_registers=16, integer_terms=terms)
    return Architecture(Platform.CPU, "simd128", threads, 4, vector_registers=32 if "asimd" in flags else 16)


def shared_memory_excess(needed: int, limit: int) -> str:
    """Returns the end of a skip reason, which compares a kernel's shared memory with the limit."""
    return f"{needed / KIB:.0f} KiB of shared memory; the limit is {limit / KIB:.0f}"
