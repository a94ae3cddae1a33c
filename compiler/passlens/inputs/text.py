"""Makes the tokens on which a decoder with a KV cache is verified and timed."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.errors import InputError, OptionError
from passlens.frontend.describe import tensor_info
from passlens.frontend.dry_run import import_reachable
from passlens.frontend.model_file import ModelFile
from passlens.inputs.generated import generate_inputs, generate_tokens
from passlens.inputs.given import Typed, as_arrays
from passlens.ir.types import Array, TensorType
from passlens.runtime.generation.decoder import Decoder
from passlens.runtime.generation.model_feeds import ModelFeeds
from passlens.runtime.input_checks import checked_inputs

_PROMPT_TOKENS, _NEW_TOKENS = 512, 128  # by default, if the KV cache has the room

Types = Mapping[str, TensorType]


@dataclass(frozen=True)
class Text:
    """The inputs of one batch of texts, up to the end of the KV cache.

    The tokens are fixed beforehand. If they were sampled, a near tie would send two right programs different ways.
    """

    decoder: Decoder
    arrays: dict[str, Array]
    prompt_tokens: int
    new_tokens: int
    step_tokens: int  # 1, unless the model fixes another number

    @property
    def limit(self) -> int:
        return self.decoder.limit

    def call(self, start: int, stop: int) -> dict[str, Array]:
        """Returns the inputs of the call that adds these tokens. The first call also has the inputs without tokens."""
        span, axes = np.arange(start, stop), self.decoder.token_axes
        tokens = {name: self.arrays[name].take(span, axis) for name, axis in axes.items()}
        return tokens if start else self.arrays | tokens

    def at_sizes(self, sizes: Mapping[str, int]) -> Text:
        """Returns the text cut to these sizes of the dimensions that have a range, such as the batch."""
        ranges = self.decoder.ranges
        cuts = {name: slice(size) for name, size in sizes.items() if name in ranges.limits}
        cuts |= {name: cuts[other] for name, other in ranges.ties.items() if other in cuts}
        arrays = {
            name: x[tuple(cuts.get(str(axis), slice(None)) for axis in ranges.inputs[name])].copy()
            for name, x in self.arrays.items()
        }
        return dataclasses.replace(self, arrays=arrays)


def token_counts(
    limit: int, prompt_tokens: int | None, new_tokens: int | None, step_tokens: int = 1
) -> tuple[int, int]:
    """Returns the counts of the prompt's and the new tokens, with defaults. Raises OptionError if they do not fit."""
    prompt = prompt_tokens or min(_PROMPT_TOKENS, limit // 2, limit - (new_tokens or 0))
    prompt = max(prompt - prompt % step_tokens, step_tokens)
    new = new_tokens or max(min(_NEW_TOKENS, limit - prompt), 1)
    if prompt + new > limit:
        raise OptionError(
            f"The prompt and the new tokens come to {prompt:,} + {new:,}, but a sequence holds {limit:,}. "
            "Give fewer --prompt-tokens or --new-tokens, or a larger --kv-cache if the model has the positions."
        )
    return prompt, new


def counts_for(
    decoder: Decoder, step: Types, given: Mapping[str, Any], prompt_tokens: int | None, new_tokens: int | None
) -> tuple[int, int]:
    """Returns `token_counts` for a decoder whose step has these inputs. A prompt that is given keeps its length."""
    prompt, axis = given.get(decoder.tokens), decoder.token_axes[decoder.tokens]
    if isinstance(prompt, Typed):
        prompt_tokens = prompt_tokens or (len(prompt.numbers) if len(prompt.numbers) > 1 else None)
    elif prompt is not None and np.ndim(prompt) > axis:
        length = int(np.shape(prompt)[axis])
        if not length or prompt_tokens not in (None, length):
            remedy = "Leave out --prompt-tokens" if length else "Give at least one"
            raise InputError(f"The prompt in '{decoder.tokens}' has {length:,} tokens. {remedy}.")
        prompt_tokens = length
    return token_counts(decoder.limit, prompt_tokens, new_tokens, step_tokens_of(decoder, step))


def make_text(
    model: ModelFile, decoder: Decoder, step: Types, given: Mapping[str, Any], prompt_tokens: int, new_tokens: int
) -> Text:
    """Returns a text whose prompt has the given inputs. All else is generated."""
    feed = ModelFeeds(decoder).next({name: np.zeros(x.shape, x.dtype.numpy) for name, x in step.items()})
    flags = {name: x for name, x in feed.items() if name in decoder.supplied and x.dtype == bool and x.size == 1}
    graph, _ = import_reachable(model, {name: x.shape for name, x in feed.items()}, flags)
    arrays = {name: x for name, x in generate_inputs(graph).items() if name in step}
    for seed, (name, axis) in enumerate(decoder.token_axes.items()):
        shape = step[name].shape
        arrays[name] = generate_tokens(graph, name, (*shape[:axis], decoder.limit, *shape[axis + 1 :]), seed)
    text = Text(decoder, arrays, prompt_tokens, new_tokens, step_tokens_of(decoder, step))
    shapes = {name: x.shape for name, x in text.call(0, prompt_tokens).items()}
    own = as_arrays(_own_inputs(decoder, given), [tensor_info(value) for value in model.inputs], shapes)
    types = {name: TensorType(x.dtype, shapes[name]) for name, x in step.items()}
    for name, array in checked_inputs(text.call(0, prompt_tokens) | own, types).items():
        arrays[name][tuple(map(slice, array.shape))] = array
    return text


def step_tokens_of(decoder: Decoder, step: Types) -> int:
    return step[decoder.tokens].shape[decoder.token_axes[decoder.tokens]]


def _own_inputs(decoder: Decoder, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the given inputs without a mask of ones, as a tokeniser returns. Refuses any other that is supplied."""
    own = dict(given)
    mask = 1 if decoder.mask in decoder.dtypes else own.pop(decoder.mask, 1)
    if not np.all(np.equal(mask.numbers if isinstance(mask, Typed) else mask, 1)):
        raise InputError(f"A decoder is profiled on texts without padding. Give ones in '{decoder.mask}', or omit it.")
    supplied = {*decoder.supplied, *(cache.past for cache in decoder.caches if cache.present)}
    if name := next((name for name in own if name in supplied), None):
        raise InputError(f"With --kv-cache, Passlens supplies the input '{name}' itself. Leave it out.")
    return own
