"""Quantises a model: finds its layers, calibrates, measures the error, searches if need be, and writes the file."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from passlens.errors import InputError, ModelError, OptionError, VerificationFailed
from passlens.frontend import float_model
from passlens.frontend.describe import describe
from passlens.frontend.dims import bind_dims
from passlens.frontend.model_file import ModelFile, open_model
from passlens.profile.record.setting import Quantised
from passlens.pytorch.saving import MODEL
from passlens.quantising.calibration import session_for
from passlens.quantising.eight_bits import EightBits
from passlens.quantising.float_graph import Edit, FloatGraph
from passlens.quantising.four_bits import FourBits
from passlens.quantising.layers import Layer, find_layers, uncovered
from passlens.quantising.options import Form, QuantiseOptions
from passlens.quantising.result import Result
from passlens.quantising.samples import Sample, data_files, hold_out, read_samples
from passlens.quantising.writing import is_large, write_model
from passlens.system import temporary
from passlens.system.atomic_write import check_output
from passlens.verify.example import make_example
from passlens.verify.fewest import fewest
from passlens.verify.float_error import pooled_error
from passlens.verify.reference.session import NoReference
from passlens.version import __version__

Tell = Callable[[str], object]
_OPSETS = {Form.INT8: 13, Form.FP8: 19, Form.INT4: 21}  # the first opsets that have each form's Q/DQ
_FLOAT16_OPSET = 19
_RANKING_SAMPLES = 8
_FEW_HELD_OUT = 8  # with fewer, the error on new inputs is often a multiple of the measured one


def quantise(
    source: str | Path, output: Path, options: QuantiseOptions, progress: Tell, name: str | None = None
) -> Result:
    """Writes the quantised model. Raises VerificationFailed, and writes nothing, if `max_error` cannot be met.

    `name` is what the file calls its float model, if that is not the source's own name.
    """
    options.check()
    progress("reading the model")
    model = open_model(source)
    if origin := float_model.origin_of(model):
        raise ModelError(f"{model.name} is already in {origin.form}. Quantise its float model, {origin.float_name}.")
    files = data_files(Path(options.calibration)) if options.calibration else []
    with model.reading(), _explaining_refusals(model):
        sha256, float_bytes = float_model.digest_of(model)
        check_output(output, MODEL, [*(file.path for file in model.files), Path(source), *files])
        graph, layers = _graph_and_layers(model, options.form)
        progress("reading the calibration data")
        warnings: list[str] = []
        given = read_samples(files, model, warnings.append)
        seen, unseen = ([], given) if options.form is Form.INT4 else hold_out(given)
        if 0 < len(unseen) < _FEW_HELD_OUT:
            warnings.append("With so few samples, new inputs may have a much larger error. Give about a hundred.")
        samples = unseen or _generated(model, options)
        edits = _edits_by_layer(graph, layers, options.form, seen, progress)
        trials = _Trials(graph, edits, samples, progress)
        kept = [] if options.max_error is None else _search(trials, seen, options)
        error = trials.error_keeping(kept) if samples else None
        if error == math.inf:
            raise VerificationFailed(
                f"In {options.form}, the model gives NaN, infinity or other shapes where the float model does not, so "
                "nothing was written. Leave the layers at fault in float with --max-error."
            )
        progress(f"writing {output.name}")
        quantised = trials.model_keeping(kept)
        quantised.proto.producer_name, quantised.proto.producer_version = "passlens", __version__
        float_model.note_origin(quantised.proto, Quantised(options.form, name or model.name, sha256))
        size = write_model(quantised, output)
        others = uncovered(graph, layers, options.form)
    count = len(layers) - len(kept)
    return Result(
        str(output), options.form, size, float_bytes, count, kept, others, error, len(seen), len(unseen), warnings
    )


@contextlib.contextmanager
def _explaining_refusals(model: ModelFile) -> Iterator[None]:
    try:
        yield
    except NoReference as error:
        raise InputError(
            f"Quantising runs {model.name} on ONNX Runtime, which failed. Check the model, and that the data suits it. "
            f"{error}"
        ) from None


def _graph_and_layers(model: ModelFile, form: Form) -> tuple[FloatGraph, list[Layer]]:
    graph = FloatGraph(model)
    if not (layers := find_layers(graph, form)):
        what = "matmul" if form is Form.INT4 else "matmul or convolution"
        raise ModelError(
            f"{model.name} has nothing to quantise: no {what} outside If and Loop has constant float32 or float16 "
            "weights. If it is quantised already, start from its float model."
        )
    for layer in layers:
        if not np.isfinite(layer.weights).all():
            raise ModelError(f"The weights '{layer.weights_name}' hold NaN or infinity, so they cannot be quantised.")
    has_float16 = any(layer.weights.dtype == np.float16 for layer in layers)
    graph.upgrade(max(_OPSETS[form], _FLOAT16_OPSET if has_float16 else 0))
    return graph, layers


def _generated(model: ModelFile, options: QuantiseOptions) -> list[Sample]:
    """Returns one sample of generated inputs, or none if the model does not give their sizes."""
    try:
        shapes = bind_dims(describe(model).inputs, {}, {})
    except InputError:
        if options.max_error is None:
            return []
        raise OptionError("--max-error needs inputs to measure the error on. Give some with --calibration.") from None
    return [make_example(model, {}, {}, shapes).inputs]


def _edits_by_layer(
    graph: FloatGraph, layers: Sequence[Layer], form: Form, samples: Sequence[Sample], progress: Tell
) -> dict[str, list[Edit]]:
    quantiser = FourBits(graph) if form is Form.INT4 else EightBits(graph, layers, form, samples, progress)
    edits = {}
    for number, layer in enumerate(layers, 1):
        progress(f"quantising: layer {number:,} of {len(layers):,}")
        edits[layer.name] = quantiser.edits(layer)
    return edits


class _Trials:
    """Measures the error with some of the layers quantised, on ONNX Runtime and as ONNX defines each node."""

    def __init__(
        self, graph: FloatGraph, edits: Mapping[str, list[Edit]], held_out: Sequence[Sample], progress: Tell
    ) -> None:
        self._graph, self._edits, self._held_out, self._progress = graph, edits, held_out, progress
        self._expected = list(self._outputs(graph.model, held_out, "running the float model")) if held_out else []
        self._errors: dict[frozenset[str], float] = {}

    def model_keeping(self, kept: Iterable[str]) -> ModelFile:
        """Returns the model with these layers in float, and all others quantised."""
        names = self._edits.keys() - kept
        return self._graph.edited(edit for name in names for edit in self._edits[name])

    def error_keeping(self, kept: Sequence[str]) -> float:
        """Returns the error on the held-out samples with these layers in float."""
        if (key := frozenset(kept)) not in self._errors:
            activity = f"measuring the error with {len(kept):,} in float" if kept else "measuring the error"
            outputs = self._outputs(self.model_keeping(kept), self._held_out, activity)
            self._errors[key] = pooled_error(zip(outputs, self._expected, strict=True))
        return self._errors[key]

    def by_sensitivity(self, samples: Sequence[Sample]) -> list[str]:
        """Returns the layers in order of the error that quantising each alone causes, the largest first."""
        samples = samples or self._held_out
        samples = samples[:: -(-len(samples) // _RANKING_SAMPLES)]
        expected, errors = list(self._outputs(self._graph.model, samples, "running the float model")), {}
        for number, (name, edits) in enumerate(self._edits.items(), 1):
            activity = f"finding sensitive layers: {number:,} of {len(self._edits):,}"
            outputs = self._outputs(self._graph.edited(edits), samples, activity)
            errors[name] = pooled_error(zip(outputs, expected, strict=True))
        return sorted(errors, key=errors.__getitem__, reverse=True)

    def _outputs(self, model: ModelFile, samples: Sequence[Sample], activity: str) -> Iterator[Sample]:
        self._progress(activity)
        with contextlib.ExitStack() as cleanup:
            if model is not self._graph.model and is_large(model):  # too large for one protobuf message
                write_model(model, path := cleanup.enter_context(temporary.folder()) / "trial.onnx")
                model = open_model(path)
            session = session_for(model)
            for number, sample in enumerate(samples, 1):
                self._progress(f"{activity}{'' if ':' in activity else f': sample {number:,} of {len(samples):,}'}")
                yield session.run(sample).outputs


def _search(trials: _Trials, samples: Sequence[Sample], options: QuantiseOptions) -> list[str]:
    """Returns the layers that must stay in float. At least one layer is quantised."""
    limit = options.max_error
    assert limit is not None
    if trials.error_keeping([]) <= limit:
        return []
    *ranked, mildest = trials.by_sensitivity(samples)
    if (kept := fewest(ranked, lambda kept: trials.error_keeping(kept) <= limit)) is None:
        raise VerificationFailed(
            f"{options.form} cannot keep the error within {limit:g}, so nothing was written. The error is "
            f"{trials.error_keeping([]):.3g} with every layer quantised, and {trials.error_keeping(ranked):.3g} with "
            f"only the least sensitive one, {mildest}. Allow a larger error."
        )
    return kept
