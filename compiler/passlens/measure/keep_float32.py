"""Settles which nodes a compile keeps in float32. Every compile of a user's options starts here.

This module loads nothing of the compiler unless a layer is named, so that other cold compiles are timed as before.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from passlens.measure.checks import Checks
from passlens.options import AUTO, Options, Precision
from passlens.profile.events import RunUpdated
from passlens.profile.record import Stage
from passlens.profile.record.precision import KeptFloat32
from passlens.profile.recorder import Recorder

if TYPE_CHECKING:
    from passlens.frontend.model_file import ModelSource


def with_kept_nodes(
    source: ModelSource, options: Options, recorder: Recorder, given: Mapping[str, Any], checks: Checks
) -> Options:
    """Returns the options with `keep_float32` turned into `float32_nodes`, and records the choice."""
    if not options.keep_float32:
        return options
    searches = AUTO in options.keep_float32 and options.precision is not Precision.NATIVE
    with recorder.span("choose_float32_layers", Stage.PRECISION if searches else Stage.LOAD):
        from passlens.frontend.model_file import open_model
        from passlens.frontend.outline import outline
        from passlens.profile.analysis.layer_names import nodes_named

        # Names are those of the whole model, so that they stay valid with `until`.
        names = [name for name in options.keep_float32 if name != AUTO]
        kept = KeptFloat32(nodes_named(outline(open_model(source)), names, "--keep-float32") if names else [])
        settled = dataclasses.replace(options, keep_float32=(), float32_nodes=kept.nodes)
        if options.precision is Precision.NATIVE:
            recorder.warn("--keep-float32 has no effect without --precision fp16, bf16 or tf32.")
            return dataclasses.replace(settled, float32_nodes=())
        if searches:
            from passlens.measure.float32_search import search_float32

            kept.search = search_float32(source, settled, recorder, given, checks)
            kept.nodes = [*kept.nodes, *kept.search.nodes]
        recorder.emit(RunUpdated(kept_float32=kept))
    return dataclasses.replace(settled, float32_nodes=kept.nodes)
