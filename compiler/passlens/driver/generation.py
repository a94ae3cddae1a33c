"""Compiles a decoder with a KV cache: a padded program for a step, and others for prompts and runs of tokens."""

from __future__ import annotations

from passlens.driver import ranges, steps
from passlens.frontend.generation.plan import GenerationPlan
from passlens.options import Options
from passlens.profile.recorder import Recorder
from passlens.runtime.generation.program import DecoderProgram
from passlens.runtime.targets import Target


def decoder_program(
    plan: GenerationPlan, target: Target, options: Options, services: steps.Services, recorder: Recorder
) -> DecoderProgram:
    """Compiles the plan's graphs. The step goes first, so it chooses the weights' layouts, and it is profiled."""
    padded = ranges.build_and_record(plan.padded, 0, target, options, services, recorder)
    return DecoderProgram(plan.decoder, padded, plan.shapes, recorder.profile)
