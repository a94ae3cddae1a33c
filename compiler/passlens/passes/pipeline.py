"""The graph passes in order, in named stages.

All modes run the same passes, except that max mode also times variants with one pass more or less. A pass's name is
public: `--skip-pass` and `--add-pass` take it, and profiles and caches store it.
"""

from __future__ import annotations

import difflib
from collections.abc import Mapping

from passlens.descriptions.passes import EXTRA_PASSES, OPTIONAL_PASSES, PASSES
from passlens.errors import OptionError
from passlens.options import Options
from passlens.passes.attention.canonicalise_attention import canonicalise_attention
from passlens.passes.attention.copy_returned_factors import copy_returned_factors
from passlens.passes.attention.find_bands import find_bands
from passlens.passes.attention.fold_rotary import fold_rotary
from passlens.passes.attention.fuse_attention import fuse_attention
from passlens.passes.attention.fuse_relative_positions import fuse_relative_positions
from passlens.passes.base import Pass
from passlens.passes.conv.align_channels import align_channels
from passlens.passes.conv.defer_upsampling import defer_upsampling
from passlens.passes.conv.fold_batch_norm import fold_batch_norm
from passlens.passes.conv.fold_upsampling import fold_upsampling
from passlens.passes.conv.fuse_prologues import fuse_prologues
from passlens.passes.conv.merge_convolutions import merge_convolutions
from passlens.passes.conv.prepare_convolutions import prepare_convolutions
from passlens.passes.conv.reorder_pools import reorder_pools
from passlens.passes.conv.split_joined_images import split_joined_images
from passlens.passes.fusion.fuse_epilogues import fuse_epilogues
from passlens.passes.fusion.fuse_gathers import fuse_gathers
from passlens.passes.fusion.fuse_ordering import fuse_ordering
from passlens.passes.fusion.fuse_pointwise import fuse_pointwise
from passlens.passes.fusion.fuse_reduce import fuse_reduce
from passlens.passes.fusion.share_kernels import share_kernels
from passlens.passes.fusion.split_reduce import split_reduce
from passlens.passes.loops.roll_loops import roll_loops
from passlens.passes.matmul.align_products import align_products
from passlens.passes.matmul.fold_norms import fold_norms
from passlens.passes.matmul.fold_norms_of_few_rows import fold_norms_of_few_rows
from passlens.passes.matmul.fuse_horizontal import fuse_horizontal
from passlens.passes.matmul.group_tokens import group_tokens
from passlens.passes.matmul.pair_products import pair_products
from passlens.passes.matmul.set_precision import set_precision
from passlens.passes.matmul.split_chunks import split_chunks
from passlens.passes.matmul.stack_products import stack_products
from passlens.passes.memory.choose_layouts import choose_layouts
from passlens.passes.memory.concat_in_place import concat_in_place
from passlens.passes.memory.copy_strided_operands import copy_strided_operands
from passlens.passes.memory.narrow_storage import narrow_storage
from passlens.passes.memory.skip_padding import skip_padding
from passlens.passes.quantise.halve_float8 import halve_float8
from passlens.passes.quantise.move_quantisers import move_quantisers
from passlens.passes.quantise.multiply_levels import multiply_levels
from passlens.passes.quantise.place_quantisers import place_quantisers
from passlens.passes.quantise.shorten_quantisers import shorten_quantisers
from passlens.passes.quantise.tabulate_levels import tabulate_levels
from passlens.passes.simplify.drop_unused_rows import drop_unused_rows
from passlens.passes.simplify.eliminate_common_subexpressions import eliminate_common_subexpressions
from passlens.passes.simplify.eliminate_dead_code import eliminate_dead_code
from passlens.passes.simplify.expand_scatters import expand_scatters
from passlens.passes.simplify.fold_constants import fold_constants
from passlens.passes.simplify.normalise import normalise
from passlens.passes.simplify.simplify_algebra import simplify_algebra
from passlens.passes.simplify.simplify_reshapes import simplify_reshapes
from passlens.profile.record import Stage

REQUIRED: dict[str, Pass] = {
    "eliminate_dead_code": eliminate_dead_code,
    "expand_scatters": expand_scatters,
    "fold_constants": fold_constants,
    "normalise": normalise,
    "set_precision": set_precision,
}

# Eager mode runs these too. Most of them leave fewer kernels to build. The first two add a few to save much work.
OPTIMISE: dict[str, Pass] = {
    "drop_unused_rows": drop_unused_rows,
    "group_tokens": group_tokens,
    "move_quantisers": move_quantisers,
    "halve_float8": halve_float8,
    "tabulate_levels": tabulate_levels,
    "multiply_levels": multiply_levels,
    "simplify_reshapes": simplify_reshapes,
    "simplify_algebra": simplify_algebra,
    "fold_batch_norm": fold_batch_norm,
    "reorder_pools": reorder_pools,
    "align_channels": align_channels,
    "align_products": align_products,
    "split_chunks": split_chunks,
    "eliminate_common_subexpressions": eliminate_common_subexpressions,
    "roll_loops": roll_loops,
    "stack_products": stack_products,
    "pair_products": pair_products,
    "fuse_horizontal": fuse_horizontal,
    "merge_convolutions": merge_convolutions,
}

FUSE: dict[str, Pass] = {
    "defer_upsampling": defer_upsampling,
    "fold_upsampling": fold_upsampling,
    "split_joined_images": split_joined_images,
    "prepare_convolutions": prepare_convolutions,
    "canonicalise_attention": canonicalise_attention,
    "fold_rotary": fold_rotary,
    "find_bands": find_bands,
    "fuse_attention": fuse_attention,
    "fuse_relative_positions": fuse_relative_positions,
    "fold_norms": fold_norms,
    "fold_norms_of_few_rows": fold_norms_of_few_rows,
    "split_reduce": split_reduce,
    "place_quantisers": place_quantisers,
    "fuse_epilogues": fuse_epilogues,
    "fuse_reduce": fuse_reduce,
    "fuse_ordering": fuse_ordering,
    "fuse_gathers": fuse_gathers,
    "fuse_pointwise": fuse_pointwise,
    "copy_returned_factors": copy_returned_factors,
    "choose_layouts": choose_layouts,
    "copy_strided_operands": copy_strided_operands,
    "narrow_storage": narrow_storage,
    "shorten_quantisers": shorten_quantisers,
    "share_kernels": share_kernels,
    "concat_in_place": concat_in_place,
    "fuse_prologues": fuse_prologues,
    "skip_padding": skip_padding,
}

STAGES = {Stage.REQUIRED: REQUIRED, Stage.OPTIMISE: OPTIMISE, Stage.FUSE: FUSE}

OPTIONAL, EXTRA = set(OPTIONAL_PASSES), list(EXTRA_PASSES)
# Max mode times one variant for each of these: an extra pass is added, and any other pass is skipped.
WORTH_TRYING = [*EXTRA, "pair_products", "fuse_horizontal", "fold_norms_of_few_rows", "split_reduce"]


def stages(options: Options) -> list[tuple[Stage, dict[str, Pass]]]:
    """Returns each stage with the passes that these options run, by name and in order."""
    if unknown := [name for name in options.skip_passes if name not in (*OPTIONAL, *EXTRA)]:
        raise _unusable_pass_error(unknown[0], "skipped", OPTIONAL_PASSES)
    if unknown := [name for name in options.add_passes if name not in EXTRA]:
        raise _unusable_pass_error(unknown[0], "added", EXTRA_PASSES)
    left_out = {*options.skip_passes, *(name for name in EXTRA if name not in options.add_passes)}
    return [
        (stage, {name: run for name, run in passes.items() if name not in left_out}) for stage, passes in STAGES.items()
    ]


def _unusable_pass_error(name: str, action: str, choices: Mapping[str, str]) -> OptionError:
    text = f"'{name}' is no pass that can be {action}."
    if name in PASSES:
        text += " It runs by default." if name in OPTIONAL else " Every compile needs it."
    elif close := difflib.get_close_matches(name, choices, 1):
        text += f" Did you mean {close[0]}? {choices[close[0]]}"
    return OptionError(f"{text} Use one of: {', '.join(sorted(choices))}. `passlens profile --help` describes them.")
