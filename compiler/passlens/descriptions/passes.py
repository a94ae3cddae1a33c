"""What each graph pass does, grouped by whether the options may change that it runs."""

from __future__ import annotations

# No program can be made without these.
REQUIRED_PASSES = {
    "eliminate_dead_code": "Removes unused nodes.",
    "expand_scatters": "Turns GPU scatters into atomic additions, or sorts and gathers.",
    "fold_constants": "Computes constant expressions, and removes empty tensors.",
    "normalise": "Rewrites log(softmax) and small powers into accurate forms.",
    "set_precision": "Applies --precision to matmuls and convolutions.",
    "prepare_convolutions": "Reshapes depthwise, grouped and few-channel convolutions.",
    "fuse_epilogues": "Fuses pointwise ops into matmuls and convolutions.",
    "fuse_reduce": "Fuses each softmax, norm or reduction chain.",
    "fuse_ordering": "Gives each sort and scatter its kernel.",
    "fuse_pointwise": "Fuses remaining ops into consumers or pointwise kernels.",
}

# `--skip-pass` leaves one of these out.
OPTIONAL_PASSES = {
    "drop_unused_rows": "Computes only the tokens that are kept.",
    "group_tokens": "Groups a prompt's tokens by expert.",
    "move_quantisers": "Moves Q/DQ so that reshapes and max pools handle 8-bit data, and repacks 4-bit weights.",
    "halve_float8": "Converts float8 E4M3FN to the FNUZ format of gfx942.",
    "tabulate_levels": "Turns int8 activation functions into lookup tables; drops redundant Q/DQ.",
    "multiply_levels": "Runs Q/DQ matmuls and convolutions on the quantised values.",
    "simplify_reshapes": "Merges chains of views.",
    "simplify_algebra": "Removes no-op arithmetic, and simplifies scales and casts.",
    "fold_batch_norm": "Folds batch norms into convolutions.",
    "reorder_pools": "Swaps average pools with 1x1 convolutions.",
    "align_channels": "Pads odd channel counts.",
    "align_products": "Zero-pads a matmul's K for vector loads.",
    "split_chunks": "Makes gated GEMMs of chunked results (GLU, LSTM).",
    "eliminate_common_subexpressions": "Computes identical nodes once.",
    "roll_loops": "Makes one kernel of a pointwise recurrence.",
    "stack_products": "Batches 8-bit matmuls of one input.",
    "pair_products": "Merges gate and up into gated GEMMs.",
    "fuse_horizontal": "Merges matmuls of one input, like QKV.",
    "merge_convolutions": "Merges convolutions of one input.",
    "defer_upsampling": "Runs 1x1 convolutions before upsampling.",
    "canonicalise_attention": "Rewrites other spellings of attention, so that they fuse.",
    "fold_rotary": "Moves rotary embeddings into per-head norms.",
    "find_bands": "Detects causal and sliding-window masks, so attention skips masked tiles.",
    "fuse_attention": "Fuses matmul, softmax and matmul into one FlashAttention-style kernel.",
    "fuse_relative_positions": "Computes relative position terms inside attention.",
    "fold_norms_of_few_rows": "Folds a decode step's RMS norms into matmuls.",
    "split_reduce": "Spreads long reductions, adding atomically.",
    "place_quantisers": "Places Q/DQ so that kernels exchange 8-bit tensors.",
    "fuse_gathers": "Reads matmuls' gathered operands in place.",
    "copy_returned_factors": "Gives tensor cores low-precision copies of outputs, like KV caches.",
    "choose_layouts": "Chooses memory layouts: channels-last images, K-contiguous weights.",
    "copy_strided_operands": "Makes strided matmul and convolution operands contiguous.",
    "narrow_storage": "Stores intermediates in fp16 or bf16 where safe.",
    "shorten_quantisers": "Makes Q/DQ arithmetic cheaper, and lets similar layers share kernels.",
    "share_kernels": "Lets an unrolled loop's steps share kernels.",
    "concat_in_place": "Stores a concatenation's parts in place.",
    "fuse_prologues": "Applies batch norms inside 1x1 convolutions.",
    "skip_padding": "With ranges, lets kernels skip what lies beyond a length.",
}

# These trade one cost for another, so only a measurement can tell. They run with `--add-pass`, or if max keeps them.
EXTRA_PASSES = {
    "fold_norms": "Folds layer and RMS norms into matmuls.",
    "fold_upsampling": "Folds 2x nearest-neighbour upsampling into 3x3 convolutions, even small ones.",
    "split_joined_images": "Convolves a concatenation's parts separately.",
}

PASSES = REQUIRED_PASSES | OPTIONAL_PASSES | EXTRA_PASSES
