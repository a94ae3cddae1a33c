"""The options of a compile, as one frozen value that every profile records."""

from __future__ import annotations

import dataclasses
import difflib
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar

from passlens.descriptions.configs import FIELD_TABLES
from passlens.descriptions.passes import EXTRA_PASSES, OPTIONAL_PASSES
from passlens.errors import OptionError
from passlens.flags import kinds
from passlens.flags.declaration import Declared, Group, Swept, flags_of, option

SECONDS = kinds.Number("a number of seconds", unit="s")
AUTO = "auto"  # the value of `keep_float32` that asks for a search
_WORKERS = kinds.Whole(1, 4096)


_Member = TypeVar("_Member", bound=StrEnum)


def member_named(members: type[_Member], noun: str, value: str) -> _Member:
    """Returns the member with this name, in any letter case. The error for any other name lists them all."""
    text = str(value).strip().lower()
    if text not in set(members):
        *others, last = members
        raise OptionError(f"Unknown {noun} '{value}'. Use {', '.join(others)} or {last}.")
    return members(text)


class Mode(StrEnum):
    """How much time a compile may spend on a faster program."""

    EAGER = "eager"
    BALANCED = "balanced"
    MAX = "max"

    @classmethod
    def parse(cls, value: str | int) -> Mode:
        """Parses a name in any letter case, or an integer from 0 to 100 as the nearest mode, with ties downward."""
        text = str(value).strip().lower()
        if re.fullmatch(r"[+-]?\d+", text):
            level = int(text)
            if not 0 <= level <= 100:
                warnings.warn(f"Mode {level} is outside 0-100; using {min(max(level, 0), 100)}.", stacklevel=2)
            return cls.EAGER if level <= 25 else cls.BALANCED if level <= 75 else cls.MAX
        if text not in set(cls):
            raise OptionError(f"Unknown mode '{value}'. Use eager, balanced, max, or an integer from 0 to 100.")
        return cls(text)


class Precision(StrEnum):
    """The type in which float32 matmul operands are multiplied. All other arithmetic stays in float32."""

    NATIVE = "native"
    TF32 = "tf32"
    FP16 = "fp16"
    BF16 = "bf16"

    @classmethod
    def parse(cls, value: str) -> Precision:
        return member_named(cls, "precision", value)


MODES = {
    Mode.EAGER.value: "Builds one config for each kernel, and times none.",
    Mode.BALANCED.value: "Times a few configs for each kernel.",
    Mode.MAX.value: "Searches all configs, and tries variants of the model.",
}


@dataclass(frozen=True)
class Options(Declared):
    """The options of one compile. Each field is a keyword of `passlens.compile`, and a flag of the commands."""

    target: str = option(
        "--target",
        kinds.Text(lambda name: name.strip().lower()),
        "auto",
        title="Target",
        group=Group.TARGET,
        common=True,
        metavar="NAME",
        help="What to compile for: auto (default: a GPU if there is one, else the CPU), hip, cuda, cpu, interpreter, "
        "or an architecture such as hip:gfx942 or cuda:sm_90.",
        always_written=True,
    )
    mode: Mode = option(
        "--mode --compile-mode",
        kinds.Choice(Mode.parse),
        Mode.BALANCED,
        title="Mode",
        group=Group.COMPILE_TIME,
        common=True,
        metavar="MODE",
        help="How long to tune: eager (not at all), balanced (a few configs for each kernel), max (a search of all), "
        "or 0-100 (default: balanced; with --tuning-budget, max).",
        always_written=True,
    )
    precision: Precision = option(
        "--precision",
        kinds.Choice(Precision.parse),
        Precision.NATIVE,
        title="Precision",
        group=Group.TARGET,
        common=True,
        metavar="NAME",
        help="The type in which float32 matmul operands are multiplied: native (default), tf32, fp16 or bf16.",
        always_written=True,
        swept=Swept.BY_COMMAS,
    )
    input_dims: Mapping[str, tuple[int, ...]] = option(
        "--input-dim",
        kinds.Named(kinds.Shape()),
        {},
        title="Input shapes",
        group=Group.INPUTS,
        metavar="NAME=1,3,224,224",
        help="The shape of an input.",
    )
    dim_params: Mapping[str, int | str] = option(
        "--dim-param",
        kinds.Named(kinds.Dimension()),
        {},
        title="Dimensions",
        group=Group.INPUTS,
        common=True,
        metavar="NAME=4",
        help="The size of a symbolic dimension, a range such as 1..512 for one program that takes every size in it, "
        "or the name of a dimension that it must equal.",
        swept=Swept.BY_COMMAS,
    )
    pins: Mapping[str, str] = option(
        "--pin",
        kinds.Named(kinds.Text()),
        {},
        title="Pins",
        group=Group.EXPERIMENTS,
        common=True,
        metavar="PROBLEM=CONFIG",
        help="Use this perf config, with no tuning, for one problem id or for a whole kernel family.",
        glossary=FIELD_TABLES,
        of_one_model=True,
    )
    jobs: int | None = option(
        "--jobs -j",
        _WORKERS,
        title="Builder processes",
        group=Group.COMPILE_TIME,
        metavar="N",
        help="How many kernels to build at once (default: one for each core).",
    )
    threads: int | None = option(
        "--threads",
        _WORKERS,
        title="CPU threads",
        group=Group.CHECKS,
        metavar="N",
        help="How many threads the cpu target runs on (default: one for each core).",
    )
    opt_level: int = option(
        "--opt-level",
        kinds.Whole(0, 3),
        3,
        title="Optimisation level",
        group=Group.COMPILE_TIME,
        metavar="0..3",
        help="The optimisation level for compiling kernels (default 3).",
    )
    deterministic: bool = option(
        "--deterministic",
        kinds.Switch(),
        False,
        title="Deterministic",
        group=Group.EXPERIMENTS,
        help="Use no atomic sums, so that results repeat exactly.",
    )
    skip_passes: Sequence[str] = option(
        "--skip-pass",
        kinds.Many(kinds.Text()),
        (),
        title="Skip passes",
        group=Group.PASSES,
        metavar="NAME",
        help="Skip an optional pass, such as fuse_attention.",
        glossary={"": OPTIONAL_PASSES | EXTRA_PASSES},
    )
    tuning_budget: float | None = option(
        "--tuning-budget",
        SECONDS,
        title="Tuning budget",
        group=Group.COMPILE_TIME,
        common=True,
        metavar="SECONDS",
        help="Tune for at most this many seconds.",
    )
    tune_list: str | None = option(
        "--tune-list",
        kinds.InputFile(),
        title="Quick-tune list",
        group=Group.COMPILE_TIME,
        metavar="FILE",
        help="Use this file in place of the architecture's quick-tune list.",
    )
    tune_list_length: int | None = option(
        "--tune-list-length",
        kinds.Whole(0, 10_000),
        title="Quick-tune list length",
        group=Group.COMPILE_TIME,
        metavar="N",
        help="Try only the first N configs of the quick-tune list for each kernel.",
    )
    cache: str | None = option(
        "--cache",
        kinds.Folder(),
        title="Cache",
        group=Group.COMPILE_TIME,
        common=True,
        metavar="DIR",
        help="Reuse built kernels and tuning results from this folder (default: no cache).",
    )
    until: str | None = option(
        "--until",
        kinds.Text(),
        title="Up to",
        group=Group.EXPERIMENTS,
        common=True,
        metavar="NODE_OR_TENSOR",
        help="Compile the model only up to this node or tensor.",
        of_one_model=True,
    )
    fallback: bool = option(
        "--no-fallback",
        kinds.Switch(),
        True,
        title="No fallback",
        group=Group.EXPERIMENTS,
        help="Refuse a model that cannot be compiled whole.",
    )
    add_passes: Sequence[str] = option(
        "--add-pass",
        kinds.Many(kinds.Text()),
        (),
        title="Add passes",
        group=Group.PASSES,
        metavar="NAME",
        help="Run a pass that only max mode would try, such as fold_norms.",
        glossary={"": EXTRA_PASSES},
    )
    exhaustive: bool = option(
        "--exhaustive",
        kinds.Switch(),
        False,
        title="Exhaustive",
        group=Group.EXPERIMENTS,
        help="In max mode on a GPU, also try the configs that the search expects no gain from.",
    )
    data_bound: int | None = option(
        "--data-bound",
        kinds.Whole(1, 4_000_000),
        title="Bound on sizes from data",
        group=Group.INPUTS,
        metavar="N",
        help="The largest size that the data may decide, such as a voice's number of frames. One program then takes "
        "every size up to it.",
    )
    kv_cache: int | None = option(
        "--kv-cache",
        kinds.Whole(2, 1 << 20),
        title="KV cache",
        group=Group.INPUTS,
        common=True,
        metavar="TOKENS",
        help="Keep a decoder's KV cache on the device, with room for this many tokens, and generate.",
        of_one_model=True,
    )
    keep_float32: Sequence[str] = option(
        "--keep-float32",
        kinds.Many(kinds.Text()),
        (),
        title="Keep in float32",
        group=Group.TARGET,
        metavar="LAYER",
        help="Keep a layer, a node, or those that match a pattern such as '*/mlp/*' out of the lower precision. "
        "auto finds a few that bring the error within its limit.",
        of_one_model=True,
    )
    float32_nodes: Sequence[str] = ()  # the nodes that `keep_float32` came to; a compile reads only these

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "float32_nodes", tuple(self.float32_nodes))

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        """Returns `Options(**keywords)`, or raises an OptionError with a suggestion for a misspelt name."""
        known = list(flags_of(cls))
        if unknown := next((name for name in keywords if name not in known), None):
            close = difflib.get_close_matches(unknown, known, 1)
            remedy = f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(known)}."
            raise OptionError(f"There is no option '{unknown}'. {remedy}")
        return cls(**keywords)

    @property
    def ranges(self) -> dict[str, range]:
        """The dimensions that were given a range of sizes."""
        return {name: sizes for name, size in self.dim_params.items() if (sizes := kinds.range_of(size))}

    def with_shapes_of(self, arrays: Mapping[str, Any]) -> Options:
        """Returns the options with these arrays' shapes, for the inputs that `input_dims` does not name."""
        shapes = {name: array.shape for name, array in arrays.items() if hasattr(array, "shape")}
        return dataclasses.replace(self, input_dims={**shapes, **self.input_dims})

    def to_dict(self) -> dict[str, Any]:
        """Returns the options as JSON data. `Options(**data)` reads them back."""
        data: dict[str, Any] = json.loads(json.dumps(self.option_values()))
        return data
