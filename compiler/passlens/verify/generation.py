"""Verifies a decoder with a KV cache: a prompt and then several steps, each by the rule for one inference.

The reference runs the model as it is written, on the same tokens and with a KV cache of its own. So an error in what
the program has cached shows in every later step.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

from passlens.frontend.model_file import ModelFile
from passlens.inputs.text import Text
from passlens.ir.types import Array
from passlens.options import Precision
from passlens.profile.record import Verdict, Verification
from passlens.profile.text import units
from passlens.runtime.generation.decoder import PAST, TOKENS
from passlens.runtime.generation.program import DecoderProgram
from passlens.runtime.ranges import Capacity
from passlens.verify.compare import compare, default_limit, problems
from passlens.verify.error_limit import ErrorLimit
from passlens.verify.reference.following import DecoderReference, Follower
from passlens.verify.replay.result import Replay
from passlens.verify.verdict import decide

_STEPS, _STEPS_OF_A_LARGE_MODEL = 8, 2
_LARGE_BYTES = 2 << 30  # from here on, each of the reference's steps takes seconds
_FEW_TOKENS = 3


def verify_generation(
    model: ModelFile, program: DecoderProgram, text: Text, tolerance: float | None, steps: int | None = None
) -> Verification:
    """Follows the text's prompt and `steps` steps, by default a few. Raises NoReference if ONNX Runtime cannot.

    Then a short sequence goes through each of the padded programs that this has not reached.
    """
    run = program.profile.runs[-1]
    if steps is None:
        steps = _STEPS if (run.weight_bytes or 0) < _LARGE_BYTES else _STEPS_OF_A_LARGE_MODEL
    steps = min(steps, text.new_tokens // text.step_tokens)
    verifier = _Verifier(model, program, text, Precision(run.options["precision"]), tolerance)
    verdicts = list(verifier.follow(text, [text.prompt_tokens, *[text.step_tokens] * steps]))
    followed = len(verdicts) - 1
    for capacity, padded in program.padded:
        if padded not in verifier.reached and verdicts[-1].status is Verdict.PASSED:
            verdicts += verifier.follow(*_through(capacity, text))
    return dataclasses.replace(_joined(verdicts), steps=followed)


def _through(capacity: Capacity, text: Text) -> tuple[Text, list[int]]:
    """Returns a text and its calls' token counts: one that this capacity takes, and a step that reads what it wrote."""
    sizes = {name: int(values[len(values) // 2]) for name, values in capacity.dimensions.items()}
    past, count = (
        int(values[min(_FEW_TOKENS, len(values)) - 1])
        for values in map(capacity.dimensions.__getitem__, (PAST, TOKENS))
    )
    counts = [count for count in (past + -past % text.step_tokens, count, text.step_tokens) if count]
    fitting = [count for count, end in zip(counts, itertools.accumulate(counts), strict=True) if end <= text.limit]
    return text.at_sizes(sizes), fitting


class _Verifier:
    def __init__(
        self, model: ModelFile, program: DecoderProgram, text: Text, precision: Precision, tolerance: float | None
    ) -> None:
        self._program, self._precision = program, precision
        self._reference = DecoderReference(model, program.decoder, text.call(0, text.step_tokens), program.outputs)
        self._limit = tolerance or default_limit(precision, self._reference.example.dtypes)
        self.reached: set[object] = set()  # the padded programs that have run

    def follow(self, text: Text, counts: Sequence[int]) -> Iterator[Verification]:
        """Yields the verdict on each call of a new sequence, for as long as the two KV caches hold the same."""
        spans = list(itertools.pairwise(itertools.accumulate(counts, initial=0)))
        usual, exact = (Follower(self._reference, text, spans, in_float64) for in_float64 in (False, True))
        self._program.poison()
        with self._program.sequence() as sequence:
            for number, (start, stop) in enumerate(spans):
                outputs = sequence.run(text.call(start, stop))
                self.reached.update(self._program.last_run)
                verdict = self._decide(outputs, usual, exact, number)
                if verdict.message:
                    verdict.message = f"{_place(start, stop)}, {verdict.message}"
                yield verdict
                # A flip that excuses this call stays in the cache, where the next call could not explain it.
                if verdict.status is not Verdict.PASSED or (verdict.error or 0) > self._limit:
                    return

    def _decide(self, outputs: Mapping[str, Array], usual: Follower, exact: Follower, number: int) -> Verification:
        answer = usual.answer(number)
        differs = bool(problems(compare(outputs, answer.outputs, self._limit)))
        references = self._reference.of_call(usual.feed, answer, functools.partial(exact.answer, number), differs)
        return decide(outputs, ErrorLimit(references, self._precision, self._limit), Replay)


def _place(start: int, stop: int) -> str:
    tokens = units.counted(stop - start, "token")
    if not start:
        return f"in a prompt of {tokens}"
    return f"in {'the step' if stop == start + 1 else f'a call of {tokens}'} at position {start:,}"


def _joined(verdicts: Sequence[Verification]) -> Verification:
    """Returns the last verdict if it is no pass, and otherwise a pass with each output's largest error."""
    if verdicts[-1].status is not Verdict.PASSED:
        return verdicts[-1]
    checks = sorted((check for each in verdicts for check in each.outputs), key=lambda check: check.relative_l2 or 0)
    worst = {check.name: check for check in checks}
    message = next((each.message for each in verdicts if each.message), None)
    return dataclasses.replace(verdicts[0], message=message, outputs=[worst[x.name] for x in verdicts[0].outputs])
