"""The options for verifying and timing a compiled program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from passlens.flags import kinds
from passlens.flags.declaration import Declared, Group, flags_of, option

_TOKENS = kinds.Whole(1, 1 << 24)


@dataclass(frozen=True)
class Checks(Declared):
    """The settings with which a compiled program is verified and timed."""

    inputs_file: str | None = option(
        "--inputs",
        kinds.InputFile(),
        title="Inputs file",
        group=Group.INPUTS,
        metavar="FILE.npz",
        help="Verify and time on the arrays of this .npz file, which also give the shapes.",
        of_one_model=True,
    )
    input_values: Mapping[str, tuple[float, ...]] = option(
        "--input-value",
        kinds.Named(kinds.Numbers()),
        {},
        title="Input values",
        group=Group.INPUTS,
        metavar="NAME=0.667,1,0.8",
        help="The values of a small input: all of them, one row to repeat, or one value for every element.",
        of_one_model=True,
    )
    prompt_tokens: int | None = option(
        "--prompt-tokens",
        _TOKENS,
        title="Prompt tokens",
        group=Group.INPUTS,
        metavar="P",
        of_one_model=True,
        help="With --kv-cache: the length of the prompt (default: 512, or half of a smaller cache).",
    )
    new_tokens: int | None = option(
        "--new-tokens",
        _TOKENS,
        title="New tokens",
        group=Group.INPUTS,
        metavar="T",
        of_one_model=True,
        help="With --kv-cache: the steps after the prompt (default: 128, or what fits). verify and build check all of "
        "them, or else a few.",
    )
    tolerance: float | None = option(
        "--tolerance",
        kinds.Number("a number such as 1e-3", may_be_zero=False),
        title="Tolerance",
        group=Group.CHECKS,
        common=True,
        metavar="X",
        help="The limit on each output's relative L2 error (default: the precision's).",
    )
    float_model: str | None = option(
        "--float-model",
        kinds.InputFile(),
        title="Float model",
        group=Group.CHECKS,
        metavar="MODEL",
        help="The model that this one was quantised from, for Deploy's error (default: the one that its file names).",
        of_one_model=True,
    )
    compile_only: bool = option(
        "--compile-only",
        kinds.Switch(),
        False,
        title="Compile only",
        group=Group.CHECKS,
        common=True,
        help="Neither verify nor time the model. Tuning still times its candidates.",
    )
    counters: bool = option(
        "--counters",
        kinds.Switch(),
        False,
        title="Counters",
        group=Group.CHECKS,
        help="After the timing, read each kernel's hardware counters with Nsight Compute (NVIDIA only).",
    )
    layer_errors: bool = option(
        "--layer-errors",
        kinds.Switch(),
        False,
        title="Errors by layer",
        group=Group.CHECKS,
        help="After the timing, measure the error that each layer adds, and its largest value.",
    )
    time_reference: bool = True  # also measure what a whole sweep shares: the reference's latency, the ceilings
    shared_answers: str | None = None  # a file in which runs leave the reference's outputs for later ones

    @property
    def tokens(self) -> tuple[int | None, int | None]:
        return self.prompt_tokens, self.new_tokens


# The flags of the commands that always verify.
_OF_A_PROFILE = ("compile_only", "counters", "layer_errors", "float_model")
VERIFYING_FLAGS = {name: flag for name, flag in flags_of(Checks).items() if name not in _OF_A_PROFILE}
