"""Sorts a decoder's inputs into its KV cache, those that a sequence supplies, and those that the caller gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import onnx
from msgspec import Struct

from passlens.errors import InputError, UnsupportedError
from passlens.flags.kinds import range_of
from passlens.frontend.describe import operator_name, tensor_info
from passlens.frontend.dims import GivenSizes
from passlens.frontend.generation.caches import GROUPED_QUERY, OF_THE_ENCODER, FoundCache, Wiring, find_caches
from passlens.frontend.importer import input_node
from passlens.frontend.model_file import ModelFile
from passlens.frontend.symbols import Symbols
from passlens.ir.types import DType, Shape
from passlens.profile.record import TensorInfo
from passlens.runtime.generation.decoder import BATCH, KEYS, TOKENS, Axes, CacheKind, Role, Supplied

_ROLES_BY_NAME = {
    "attention_mask": Role.KEY_MASK,
    "decoder_attention_mask": Role.KEY_MASK,
    "position_ids": Role.POSITIONS,
    "cache_position": Role.COLUMNS,
    "use_cache_branch": Role.HAS_PAST,
    "seqlens_k": Role.LAST,
    "total_sequence_length": Role.TOTAL,
}
_ROLES_BY_OPERATOR = {
    GROUPED_QUERY: {5: Role.LAST, 6: Role.TOTAL, 9: Role.POSITIONS},
    "TensorScatter": {2: Role.START},
    "RotaryEmbedding": {3: Role.POSITIONS},
    "com.microsoft.RotaryEmbedding": {1: Role.POSITIONS},
}
_SELF_ATTENTION_ROLES = {3: Role.ATTENTION_MASK, 6: Role.END}
_MAIN_INPUTS = ("decoder_input_ids", "input_ids", "inputs_embeds")
# By default, one inference takes a prompt of up to 2,048 tokens. The arena must hold their logits, so a batch of over
# four rows takes fewer.
_LONGEST_PROMPT, _SHORTEST_PROMPT, _PROMPT_TOKENS = 2048, 128, 8192


class Signature(Struct, frozen=True):
    """A decoder's inputs by kind, and the sizes that the caller's may have."""

    caches: list[FoundCache]
    supplied: dict[str, Supplied]
    dtypes: dict[str, DType]  # of all the inputs
    tokens: str
    token_axes: dict[str, int]
    counts: range  # the new tokens that one inference may take
    fixes_count: bool  # the model itself takes only one number of tokens
    sizes: GivenSizes  # of the caller's inputs, in which the tokens' dimension is called TOKENS
    whole_buffer: int | None  # the size of the model's fixed buffers, if it needs to see all of them


def signature_of(
    model: ModelFile, capacity: int, input_dims: Mapping[str, Shape], dim_params: Mapping[str, int | str]
) -> Signature:
    """Works out a decoder's signature. Raises UnsupportedError if the model has no KV cache."""
    caches, wiring = find_caches(model), Wiring(model)
    _check_caches(model, caches)
    inputs = [tensor_info(value) for value in model.inputs]
    GivenSizes.of(inputs, input_dims, dim_params)  # which checks the names
    dtypes = {value.name: input_node(value, ()).dtype for value in model.inputs}
    roles = dict(_roles(wiring, caches))
    hidden = {*roles, *(cache.past for cache in caches if cache.present)}
    given = [value for value in inputs if value.name not in hidden]
    main = _main_input(model, given)
    token_axes = _token_axes(main, given, dim_params)
    assert main.dims
    batch, count = main.dims[0], main.dims[token_axes[main.name]]
    supplied = {name: _supplied(role, dtypes[name], wiring.dims[name]) for name, role in roles.items()}

    renamed = [_renamed(value, token_axes.get(value.name)) for value in given]
    names = Symbols(renamed).names
    params = {name: size for name, size in dim_params.items() if name in names}
    shapes = {
        value.name: tuple(1 if at == token_axes.get(value.name) else size for at, size in enumerate(shape))
        for value in given
        if (shape := input_dims.get(value.name))
    }
    if not isinstance(batch, int) and (batch or BATCH) not in params and main.name not in shapes:
        params[batch or BATCH] = 1
    sizes = GivenSizes.of(renamed, shapes, params)
    sizes = dataclasses.replace(sizes, ranges={**sizes.ranges, TOKENS: range(1, capacity + 1)})
    whole = _whole_buffer(wiring, caches, roles)
    if whole and capacity > whole:
        raise InputError(f"{model.name} has buffers for {whole} tokens. Give a KV cache of at most that size.")
    rows = sizes.shapes_for({name: span[-1] for name, span in sizes.ranges.items()})[main.name][0]
    counts = _counts(count, dim_params, capacity, rows)
    return Signature(caches, supplied, dtypes, main.name, token_axes, counts, isinstance(count, int), sizes, whole)


def _check_caches(model: ModelFile, caches: Sequence[FoundCache]) -> None:
    if not caches:
        raise UnsupportedError(
            f"{model.name} has no KV cache: no input is a past that Concat, Attention, GroupQueryAttention or "
            "TensorScatter extends. Export the decoder with its past keys and values, or leave out --kv-cache."
        )
    for cache in caches:
        if cache.kind is CacheKind.CONCAT and cache.buffer is not None:
            raise UnsupportedError(
                f"{model.name} fixes the length of '{cache.past}' at {cache.buffer}, so it holds for one position "
                "only. Export it with that dimension dynamic, or leave out --kv-cache."
            )


def _roles(wiring: Wiring, caches: Sequence[FoundCache]) -> Iterator[tuple[str, Role]]:
    """Yields the inputs that a sequence can supply. What an operator does with an input overrides the input's name."""
    for name, dims in wiring.dims.items():
        role = _ROLES_BY_NAME.get(name)
        if name == "attention_mask" and "decoder_attention_mask" in wiring.dims:
            continue  # it is the encoder's
        if role is Role.KEY_MASK and len(dims) > 2:
            yield name, Role.ATTENTION_MASK
        elif role and (role is not Role.POSITIONS or len(dims) <= 2):  # some vision models have three for a token
            yield name, role
    for node in wiring.nodes:
        roles = _ROLES_BY_OPERATOR.get(operator_name(node), {})
        for position, role in (_SELF_ATTENTION_ROLES if _attends_to(wiring, node, caches) else roles).items():
            if read := wiring.input_at(node, position):
                yield read, role


def _attends_to(wiring: Wiring, node: onnx.NodeProto, caches: Sequence[FoundCache]) -> bool:
    """Returns whether a node is ONNX's Attention, and its keys are in one of these caches."""
    if operator_name(node) != "Attention":
        return False
    read = set(map(wiring.origin, node.input[1:3]))
    return any(cache.node is node or cache.node.output[0] in read for cache in caches if cache.node)


def _whole_buffer(wiring: Wiring, caches: Sequence[FoundCache], roles: Mapping[str, Role]) -> int | None:
    """Returns the size of TensorScatter's fixed buffers, unless their readers are told where each text ends."""
    for cache in (cache for cache in caches if cache.kind is CacheKind.SCATTER and cache.buffer):
        assert cache.node
        for node in wiring.nodes:
            if node.op_type != "Identity" and cache.node.output[0] in map(wiring.origin, node.input):
                has_mask, has_ends = any(node.input[3:4]), any(node.input[6:7])
                is_told = wiring.input_at(node, 3) in roles if has_mask else has_ends
                if not (_attends_to(wiring, node, [cache]) and is_told):
                    return cache.buffer
    return None


def _main_input(model: ModelFile, given: Sequence[TensorInfo]) -> TensorInfo:
    fitting = {x.name: x for x in given if len(x.dims or ()) > 1 and not OF_THE_ENCODER.search(x.name)}
    if not fitting:
        raise UnsupportedError(
            f"{model.name} has no input with an axis for the batch and one for the new tokens, such as input_ids. "
            "Export it with one, or leave out --kv-cache."
        )
    return fitting[next(name for name in (*_MAIN_INPUTS, *fitting) if name in fitting)]


def usual_token_axis(rank: int) -> int:
    """Returns the tokens' axis in [batch, tokens, ...], or in [batch, heads, tokens, head size]."""
    return 2 if rank == 4 else 1


def _token_axes(main: TensorInfo, given: Sequence[TensorInfo], dim_params: Mapping[str, int | str]) -> dict[str, int]:
    """Returns the axis of the new tokens in each input that has one."""
    assert main.dims
    order = (usual_token_axis(len(main.dims)), *range(1, len(main.dims)))
    count = main.dims[next((axis for axis in order if not isinstance(main.dims[axis], int)), order[0])]
    names = {count, *(name for name, other in dim_params.items() if isinstance(count, str) and other == count)}
    axes = {}
    for value in given:
        dims = value.dims or []
        if isinstance(count, str):
            axis = next((axis for axis, dim in enumerate(dims) if dim in names), None)
        else:
            usual = usual_token_axis(len(dims))
            axis = usual if dims[usual : usual + 1] == [count] and not OF_THE_ENCODER.search(value.name) else None
        if axis is not None:
            axes[value.name] = axis
    return axes


def _renamed(value: TensorInfo, token_axis: int | None) -> TensorInfo:
    """Names an input's axis of tokens, and its first axis if that has no name."""
    dims = [TOKENS if axis == token_axis else dim for axis, dim in enumerate(value.dims or ())]
    if dims and dims[0] is None:
        dims[0] = BATCH
    return dataclasses.replace(value, dims=None if value.dims is None else dims)


def _counts(declared: int | str | None, dim_params: Mapping[str, int | str], capacity: int, rows: int) -> range:
    """Returns the numbers of new tokens that a first inference takes."""
    if isinstance(declared, int):
        if not 0 < declared <= capacity:
            raise InputError(f"The model takes {declared} tokens at a time. Give a KV cache of at least that size.")
        return range(declared, declared + 1)
    default = min(max(_PROMPT_TOKENS // max(rows, 1), _SHORTEST_PROMPT), _LONGEST_PROMPT)
    size = dim_params.get(declared or "", default)
    most = size if isinstance(size, int) else (range_of(size) or [default])[-1]
    return range(1, min(max(most, 1), capacity) + 1)


def _supplied(role: Role, dtype: DType, dims: Sequence[int | str | None]) -> Supplied:
    """Names the axes of an input that a sequence supplies. An axis that the model fixes at 1 is broadcast."""
    wanted: Axes
    match role:
        case Role.KEY_MASK:
            return Supplied(role, dtype, (BATCH, KEYS))
        case Role.ATTENTION_MASK:
            wanted = (BATCH, *[1] * (len(dims) - 3), TOKENS) if len(dims) > 2 else (TOKENS,)
        case Role.POSITIONS | Role.COLUMNS:
            wanted = (BATCH, TOKENS)[-len(dims) :]
        case Role.START | Role.LAST | Role.END:
            wanted = (BATCH,)
        case _:
            wanted = ()
    axes = [
        dim if isinstance(dim, int) and (dim == 1 or name == 1) else name
        for dim, name in zip(dims, (*wanted, *[1] * len(dims)), strict=False)
    ]
    return Supplied(role, dtype, (*axes[:-1], KEYS) if role.is_mask else tuple(axes))
