"""Loads a transformers model, and works out its inputs from what its class and its configs declare."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from passlens.pytorch.scripts.failures import Refusal
from passlens.pytorch.scripts.model import BATCH, PAST, SAMPLES, SEQUENCE, Input, Model

_TOKENS, _IMAGE_SIDE, _AUDIO_SAMPLES = 128, 224, 16000  # default sizes
_CACHE = "past_key_values"  # how the names of a KV cache's inputs start
_CACHE_KEYWORDS = ("past_key_values", "cache")  # transformers is moving from the first to the second
_AS_A_PROGRAM = "Export it with torch.export, and open the .pt2 file."


def load_pretrained(location: str, attention: str | None) -> Model:
    """Loads a model in float32. A decoder gets a KV cache, and an encoder-decoder is reduced to its encoder."""
    module, warnings = _read(location, attention)
    if module.config.is_encoder_decoder and module.can_generate():
        module = module.get_encoder()
        warnings.append("This is the model's encoder alone. For its decoder, open a .pt2 or an ONNX file of it.")
    parameters = inspect.signature(module.forward).parameters
    keyword = next((name for name in _CACHE_KEYWORDS if name in parameters), None)
    if module.can_generate() and keyword:
        inputs, sizes = _decoder_inputs(module, parameters, keyword)
    else:
        inputs, sizes = _inputs(module, parameters, location)
    run = _by_names(module, list(inputs), keyword)
    model = Model(module, inputs, [], sizes, warnings=warnings)
    model.outputs = list(run(*model.example({name: 2 for name in sizes if "sequence" in name}).values()))

    def forward(*tensors: Any) -> tuple[Any, ...]:
        return tuple(run(*tensors).values())

    # The module itself gets the new signature, since a wrapper would add a level to every layer's name.
    module.forward = forward
    return model


def _read(location: str, attention: str | None) -> tuple[Any, list[str]]:
    """Loads the class that the checkpoint was saved from, if transformers has it. Returns any warnings too."""
    declared = transformers.PretrainedConfig.get_config_dict(location)[0]
    named = [getattr(transformers, name, None) for name in declared.get("architectures") or ()]
    known = [each for each in named if isinstance(each, type) and issubclass(each, transformers.PreTrainedModel)]
    # A model with its own code often keeps the model_type of the one that it changes, which would load in its place.
    own_classes = {key for key in declared.get("auto_map") or () if key.startswith("AutoModel")}
    is_unknown = declared.get("model_type") not in transformers.CONFIG_MAPPING
    if (declared.get("auto_map") and is_unknown) or (own_classes and not known):
        raise Refusal(f"{location} needs code from its own repository, which Passlens never runs. {_AS_A_PROGRAM}")
    config = transformers.AutoConfig.from_pretrained(location, trust_remote_code=False)
    loader: Any = known[0] if known else transformers.AutoModel
    module, report = loader.from_pretrained(
        location,
        config=config,
        dtype=torch.float32,
        attn_implementation=attention,
        trust_remote_code=False,
        output_loading_info=True,
    )
    warnings = []
    if own_classes:
        warnings.append(
            f"This is transformers' own {loader.__name__}. The model's own code, which may differ, is not run."
        )
    if missing := sorted(report["missing_keys"]):
        warnings.append(
            f"The checkpoint lacks {len(missing)} of the weights, such as {missing[0]}, so those are random."
        )
    return module.eval(), warnings


def _by_names(module: Any, names: Sequence[str], cache_keyword: str | None) -> Callable[..., dict[str, Any]]:
    """Returns a function from the tensors of these inputs to the module's named outputs."""
    forward = module.forward
    switches = {"use_cache": False} if "use_cache" in inspect.signature(forward).parameters else {}

    def run(*tensors: Any) -> dict[str, Any]:
        given = dict(zip(names, tensors, strict=True))
        keywords = {name: x for name, x in given.items() if not name.startswith(_CACHE)}
        if len(keywords) == len(given):
            return _tensors_of(forward(**keywords, **switches, return_dict=True))
        cache = transformers.DynamicCache()
        for layer in range((len(given) - len(keywords)) // 2):
            cache.update(given[f"{_CACHE}.{layer}.key"], given[f"{_CACHE}.{layer}.value"], layer)
        result = forward(**keywords, **{str(cache_keyword): cache}, use_cache=True, return_dict=True)
        return _tensors_of(result) | _cached("present", cache)

    return run


def _tensors_of(result: Any) -> dict[str, Any]:
    return {name: x for name, x in result.items() if isinstance(x, torch.Tensor)}


def _cached(prefix: str, cache: Any) -> dict[str, Any]:
    return {
        f"{prefix}.{number}.{role}": x
        for number, layer in enumerate(cache.layers)
        for role, x in (("key", layer.keys), ("value", layer.values))
    }


def _decoder_inputs(module: Any, parameters: Collection[str], keyword: str) -> tuple[dict[str, Input], dict[str, int]]:
    """Returns the inputs and default sizes of a decode step. One trial token shows the KV cache's shapes."""
    config = module.config.get_text_config()
    inputs = {
        "input_ids": Input([BATCH, SEQUENCE], _indices(config.vocab_size)),
        "attention_mask": Input([BATCH, PAST + SEQUENCE], _mask),
    }
    if "position_ids" in parameters:
        inputs["position_ids"] = Input([BATCH, SEQUENCE], _positions)
    cache = module(input_ids=torch.zeros(1, 1, dtype=torch.int64), use_cache=True, return_dict=True).get(keyword)
    layers = getattr(cache, "layers", [None])
    if not all(getattr(getattr(layer, "keys", None), "ndim", 0) == 4 for layer in layers):
        raise Refusal(f"{type(module).__name__} keeps a state that is not a plain KV cache. {_AS_A_PROGRAM}")
    for name, x in _cached(_CACHE, cache).items():
        inputs[name] = Input([BATCH, x.shape[1], PAST, x.shape[3]], torch.randn)
    return inputs, {str(BATCH): 1, str(SEQUENCE): 1, str(PAST): _tokens(config) - 1}


def _inputs(module: Any, parameters: Collection[str], location: str) -> tuple[dict[str, Input], dict[str, int]]:
    """Returns the inputs and default sizes of a model without a KV cache."""
    config, main = module.config, module.main_input_name
    inputs, sizes = {}, {BATCH: 1}
    if main == "input_ids":
        text = config.get_text_config()
        inputs[main], sizes[SEQUENCE] = Input([BATCH, SEQUENCE], _indices(text.vocab_size)), _tokens(text)
        if "attention_mask" in parameters:
            inputs["attention_mask"] = Input([BATCH, SEQUENCE], _mask)
        if "token_type_ids" in parameters and getattr(text, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = Input([BATCH, SEQUENCE], _indices(text.type_vocab_size))
    if main == "pixel_values" or ("pixel_values" in parameters and hasattr(config, "vision_config")):
        vision = getattr(config, "vision_config", config)
        # The size is fixed, since vision models branch on it to pad windows or to interpolate positions.
        image = getattr(vision, "num_channels", 3), *_image_size(vision, _preprocessing(location))
        inputs["pixel_values"] = Input([BATCH, *image], torch.randn)
    if main == "input_features" and hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        strides = [each.stride[0] for each in module.children() if isinstance(each, torch.nn.Conv1d)]
        frames = config.max_source_positions * int(torch.tensor(strides).prod())
        inputs[main] = Input([BATCH, config.num_mel_bins, frames], torch.randn)
    if main == "input_values":
        inputs[main], sizes[SAMPLES] = Input([BATCH, SAMPLES], torch.randn), _AUDIO_SAMPLES
    if main not in inputs:
        raise Refusal(f"Passlens cannot tell the shape of {type(module).__name__}'s input {main}. {_AS_A_PROGRAM}")
    return inputs, {str(dim): size for dim, size in sizes.items()}


def _tokens(config: Any) -> int:
    """Returns the default number of tokens. Some models keep their first two positions for padding."""
    return min(_TOKENS, (getattr(config, "max_position_embeddings", None) or 2 * _TOKENS) - 2)


def _preprocessing(location: str) -> dict[str, Any]:
    path = transformers.utils.cached_file(
        location,
        "preprocessor_config.json",
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return dict(json.loads(Path(path).read_text(encoding="utf-8"))) if path else {}


def _image_size(config: Any, preprocessing: dict[str, Any]) -> tuple[int, int]:
    """Returns the height and width that the model's image processor produces, or else those of its config."""
    crop = preprocessing.get("crop_size") if preprocessing.get("do_center_crop", True) else None
    size = crop or preprocessing.get("size") or getattr(config, "image_size", None) or _IMAGE_SIDE
    if isinstance(size, dict):
        side = size.get("shortest_edge") or _IMAGE_SIDE
        return size.get("height") or side, size.get("width") or side
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _indices(end: int) -> Callable[[list[int]], Any]:
    return lambda shape: torch.randint(end, shape)


def _mask(shape: list[int]) -> Any:
    """Returns a mask that hides one token in each row but the first, so that a check notices if it is ignored."""
    mask = torch.ones(shape, dtype=torch.int64)
    mask[1:, 1:2] = 0
    return mask


def _positions(shape: list[int]) -> Any:
    return torch.arange(shape[1]).repeat(shape[0], 1)
