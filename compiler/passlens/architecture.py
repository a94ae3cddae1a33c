"""What the compiler needs to know about a kind of processor."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum

KIB = 1024


class Platform(StrEnum):
    HIP = "hip"
    CUDA = "cuda"
    CPU = "cpu"
    INTERPRETER = "interpreter"


@dataclass(frozen=True)
class Architecture:
    platform: Platform
    name: str
    units: int  # multiprocessors or threads; of the largest common part, when no device says otherwise
    lanes: int  # threads in a warp, or floats in a vector register
    shared_bytes: int = 0  # for one block
    vector_registers: int = 0  # CPUs only
    integer_terms: int = 1  # CPUs only: the products of 8-bit integers that one instruction adds to each of its sums
    has_dependent_launch: bool = False  # a kernel may start while the one before it drains
    max_cluster: int = 1  # blocks that can be launched as one cluster
    # Triton's names for how float32 and tf32 factors are multiplied. Three tf32 products give a float32 one to within
    # its own rounding, and still run on the matrix cores.
    float32_matmuls: str = "tf32x3"
    tf32_matmuls: str = "tf32"
    # From this many rows on, the matrix cores read a tile from shared memory while the kernel goes on. None: never.
    asynchronous_rows: int | None = None
    tensor_memory_columns: int = 0  # where such products keep their sums, if not in registers
    has_warp_specialisation: bool = False  # Gluon compiles Hopper's warp-group products for it
    saturates_float8: bool = False  # its conversion gives the largest float8 for a value beyond it
    infinity_cache_bytes: int = 0  # AMD's third level, which its runtime does not report
    max_launch_threads: int | None = None  # of all blocks of one launch together
    kin: str | None = None  # the architecture whose quick-tune list and costs serve this one, if it has none

    @property
    def is_nvidia(self) -> bool:
        """The interpreter counts, since it runs what would be compiled for one."""
        return self.name.startswith("sm_")

    @property
    def has_tma(self) -> bool:
        """Whether it has NVIDIA's copy engine for tiles, the tensor memory accelerator."""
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
        saturates_float8=True,
    )
    for name, units, shared in _NVIDIA
}

# CDNA multiplies float32 on its matrix cores, and gfx942 alone has tf32. RDNA has neither, and makes both of bf16
# products. None of these has clusters.
_AMD = [
    # name, compute units (work-group processors on RDNA), wave size, KiB of LDS, MiB of Infinity Cache,
    # float32 products, tf32 products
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
# The other GPUs that Triton's LLVM knows, each with the one above that has the same matrix instructions.
AMD_KIN = {
    "gfx908": "gfx90a",
    **dict.fromkeys(["gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"], "gfx1100"),
    "gfx1200": "gfx1201",
}

# The interpreter runs what would be compiled for sm_90.
INTERPRETER = Architecture(
    Platform.INTERPRETER, "sm_90", 132, 32, GPUS["sm_90"].shared_bytes, asynchronous_rows=64, saturates_float8=True
)


def amd_architecture(name: str) -> Architecture | None:
    """None for a GPU that has no matrix cores, or none that the tool chain can use."""
    if name in AMD_GPUS:
        return AMD_GPUS[name]
    kin = AMD_KIN.get(name)
    return replace(AMD_GPUS[kin], name=name, kin=kin) if kin else None


def nvidia_architecture(capability: int) -> Architecture | None:
    """None for a GPU that is older than all in the table. Any other that it lacks is like the one before it."""
    name = f"sm_{capability}"
    if name in NVIDIA_GPUS:
        return NVIDIA_GPUS[name]
    older = [known for known in NVIDIA_GPUS if int(known.removeprefix("sm_")) < capability]
    return replace(NVIDIA_GPUS[older[-1]], name=name, kin=older[-1], has_warp_specialisation=False) if older else None


def cpu_architecture(flags: set[str], threads: int) -> Architecture:
    """From the processor's feature flags, as Linux names them."""
    if "avx512f" in flags:
        terms = 4 if "avx512_vnni" in flags else 2 if "avx512bw" in flags else 1
        return Architecture(Platform.CPU, "avx512", threads, 16, vector_registers=32, integer_terms=terms)
    if "avx2" in flags:
        terms = 4 if "avx_vnni" in flags else 2
        return Architecture(Platform.CPU, "avx2", threads, 8, vector_registers=16, integer_terms=terms)
    return Architecture(Platform.CPU, "simd128", threads, 4, vector_registers=32 if "asimd" in flags else 16)


def shared_memory_excess(needed: int, limit: int) -> str:
    return f"{needed / KIB:.0f} KiB of shared memory; the limit is {limit / KIB:.0f}"
