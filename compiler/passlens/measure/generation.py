"""Times and verifies a decoder with a KV cache: its prompt, its steps, and a step's time against its position."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from time import perf_counter
from typing import Any

from passlens.errors import UnsupportedError
from passlens.frontend.generation.dimensions import describe_kv_cache
from passlens.frontend.model_file import ModelFile, ModelSource, open_model
from passlens.inputs.summary import summarise_inputs, without_file_data
from passlens.inputs.text import Text, counts_for, make_text, step_tokens_of
from passlens.measure.assess import finish_hashing, measuring, time_model
from passlens.measure.checks import Checks
from passlens.measure.counted_run import INFERENCES
from passlens.measure.counters import CountedWork
from passlens.measure.live_work import live_work
from passlens.measure.timestamps import record_timestamps
from passlens.measure.timing import measure_briefly, measure_calls, measure_latency, measure_launches
from passlens.options import Options
from passlens.profile.events import ProblemFound, RunUpdated
from passlens.profile.record import Generation, Launch, ProblemWork, StepTime, Timing
from passlens.profile.recorder import Recorder
from passlens.runtime.generation.program import DecoderProgram
from passlens.runtime.generation.sequence import Sequence
from passlens.runtime.program import Program
from passlens.verify.example import compiled_part
from passlens.verify.verification import verify_text

_CURVE_PARTS = 4  # beyond the new tokens, a step is timed at the end of each such part of the KV cache
_FILLING_S, _FILLED_AT_ONCE = 3.0, 128  # how long the cache may be filled for that, and by how many tokens a call


def generation_profiler(
    source: ModelSource,
    program: Program,
    options: Options,
    checks: Checks,
    given: Mapping[str, Any],
    recorder: Recorder,
) -> GenerationProfiler | None:
    """Records whether the model is a decoder, and returns a profiler if it was compiled with a KV cache."""
    model, info = open_model(compiled_part(source, options.until)), recorder.run.model
    if info and (cache := describe_kv_cache(model)):
        info.kv_cache = cache  # in place, since the thread that hashes the model reports this object too
        recorder.emit(RunUpdated(model=info))
    return GenerationProfiler(model, program, checks, given, recorder) if isinstance(program, DecoderProgram) else None


class GenerationProfiler:
    """Records a run's `Generation`. Making one records the tokens and the launches, which need no device."""

    def __init__(
        self, model: ModelFile, program: DecoderProgram, checks: Checks, given: Mapping[str, Any], recorder: Recorder
    ) -> None:
        self._model = model
        self._program, self._checks, self._given, self._recorder = program, checks, given, recorder
        self._problems = {problem.id: problem for problem in recorder.run.problems}  # counted at their capacities
        decoder, step = program.decoder, program.inputs
        if (count := step_tokens_of(decoder, step)) != 1:
            raise UnsupportedError(
                f"The model takes {count} tokens at a time, and a profile times steps of one. "
                "Export it with that dimension dynamic, or use `passlens verify` and `passlens build`."
            )
        counts = counts_for(decoder, step, given, *checks.tokens)
        self._generation = Generation(decoder.capacity, step[decoder.tokens].shape[0], *counts, program.cache_bytes)
        self._record_prompt()
        self._record_step()

    def assess(self, timed: bool) -> CountedWork | None:
        """Times and then verifies the program. If its counters are to be read, it returns the step to count."""
        model, program, recorder, generation = self._model, self._program, self._recorder, self._generation
        counts = generation.prompt_tokens, generation.new_tokens
        with measuring(recorder, "first_inference", "preparing the inputs"):
            text = make_text(model, program.decoder, program.inputs, self._given, *counts)
            inputs = summarise_inputs(text.call(0, text.prompt_tokens), self._given)
            recorder.emit(RunUpdated(inputs=without_file_data(inputs)))
        finish_hashing(program, recorder)
        if timed:
            self._time(text)
        with model.reading(), measuring(recorder, "verify", "verifying"):
            verification = verify_text(model, program, text, self._checks.tolerance)
        recorder.emit(RunUpdated(verification=verification))
        return self._look_inside(text) if timed and recorder.run.on_nvidia else None

    def _look_inside(self, text: Text) -> CountedWork | None:
        """Adds the timestamps to a step, once it has been timed without them, and returns it for the counters."""
        position = self._generation.position
        with self._program.sequence() as sequence:
            _step_at(sequence, text, position)
            record_timestamps(self._program, None, self._recorder)
        if not self._checks.counters:
            return None
        past = max(position + 1 - INFERENCES, 1)
        launches, _, _ = self._kernels_of(0, past)
        return CountedWork(text.call(past, past + 1), text.call(0, past), len(launches))

    def _time(self, text: Text) -> None:
        program, on_cpu = self._program, self._recorder.run.on_cpu
        with measuring(self._recorder, "time_prompt", "timing the prompt", timing_cpu=True):
            prompt = text.call(0, text.prompt_tokens)
            program.run(prompt)
            self._update(prompt_latency=(latency := measure_latency(program.time, on_cpu)))
            times = zip(self._generation.prompt_launches, measure_launches(program, latency, on_cpu), strict=True)
            self._update(prompt_launches=[dataclasses.replace(launch, time_us=us) for launch, us in times])
            self._update(prompt_with_copies=measure_calls(lambda: program.run(prompt), latency))
        with program.sequence() as sequence:
            _step_at(sequence, text, self._generation.position)
            time_model(program, self._recorder)
        assert self._recorder.run.latency
        self._update(steps=[StepTime(self._generation.position, self._recorder.run.latency)])
        with measuring(self._recorder, "time_steps", "timing the steps", timing_cpu=True):
            with program.sequence() as sequence:
                for position in (1, text.prompt_tokens // 2):
                    self._time_step(sequence, text, position)
            with program.sequence() as sequence:
                self._time_loop(sequence, text)
                self._time_later_steps(sequence, text)

    def _time_loop(self, sequence: Sequence, text: Text) -> None:
        """Times every new token as a caller would see it, and the first and the last step on the device."""
        first, samples = text.prompt_tokens, []
        sequence.run(text.call(0, first))
        for position in range(first, first + text.new_tokens):
            call, start = text.call(position, position + 1), perf_counter()
            sequence.run(call)
            samples.append(round((perf_counter() - start) * 1e6, 2))
            if position in (first, first + text.new_tokens - 1):
                self._time_last_step(position)
        self._recorder.emit(RunUpdated(latency_with_copies=Timing([samples])))

    def _time_later_steps(self, sequence: Sequence, text: Text) -> None:
        """Times steps further on in the KV cache, as far as it can be filled in a few seconds."""
        left_s = _FILLING_S
        for part in range(1, _CURVE_PARTS + 1):
            position, start = text.limit * part // _CURVE_PARTS - 1, perf_counter()
            while sequence.length < position and perf_counter() - start < left_s:
                sequence.run(text.call(sequence.length, min(sequence.length + _FILLED_AT_ONCE, position)))
            left_s -= perf_counter() - start
            self._time_step(sequence, text, min(position, sequence.length))
            if left_s <= 0:
                return

    def _time_step(self, sequence: Sequence, text: Text, position: int) -> None:
        if max(sequence.length, 1) <= position < text.limit:
            _step_at(sequence, text, position)
            self._time_last_step(position)

    def _time_last_step(self, position: int) -> None:
        if all(step.position != position for step in self._generation.steps):
            steps = [*self._generation.steps, StepTime(position, measure_briefly(self._program.time))]
            self._update(steps=sorted(steps, key=lambda step: step.position))

    def _record_prompt(self) -> None:
        tokens = self._generation.prompt_tokens
        launches, work, pieces = self._kernels_of(0, tokens)
        self._update(prompt_launches=launches, prompt_work=work)
        if pieces > 1:
            self._recorder.warn(
                f"The prompt of {tokens:,} tokens runs in {pieces:,} pieces, which delays the first token. "
                "To run it whole, let the dimension of the new tokens have that size."
            )

    def _record_step(self) -> None:
        launches, work, _ = self._kernels_of(self._generation.position, 1)
        self._recorder.emit(RunUpdated(launches=launches))
        for problem in self._problems.values():
            if problem.id in work or problem.uses:
                self._recorder.emit(
                    ProblemFound(dataclasses.replace(problem, **vars(work.get(problem.id, ProblemWork(0)))))
                )

    def _kernels_of(self, past: int, tokens: int) -> tuple[list[Launch], dict[str, ProblemWork], int]:
        """Returns the launches and the work of a call, and the number of pieces in which it runs."""
        pieces = self._program.pieces(past, tokens)
        programs = [piece.program for piece in pieces]
        lengths = [int(x) for array in pieces[0].lengths.values() for x in array] if len(pieces) == 1 else None
        launches = [launch for program in programs for launch in program.profile.runs[0].launches]
        return launches, live_work(programs, lengths, self._problems), len(pieces)

    def _update(self, **fields: Any) -> None:
        self._generation = dataclasses.replace(self._generation, **fields)
        self._recorder.emit(RunUpdated(generation=self._generation))


def _step_at(sequence: Sequence, text: Text, position: int) -> None:
    """Fills the sequence's KV cache up to a position, and runs one step there."""
    if sequence.length < position:
        sequence.run(text.call(sequence.length, position))
    sequence.run(text.call(position, position + 1))
