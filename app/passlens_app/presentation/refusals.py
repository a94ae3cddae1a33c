"""Lists the inputs that a saved program refuses. It cannot compile, so it runs only its saved specialisations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from passlens.profile.text import units

if TYPE_CHECKING:
    from passlens.ir.types import TensorType
    from passlens.profile.record import Segment
    from passlens.runtime.saved.header import StoredProgram, StoredSegment, StoredSpecialisation

_MOST_NAMED = 3


def refused_inputs(program: StoredProgram) -> list[str]:
    """Returns a phrase for each kind of input that has the program's shapes and is refused all the same."""
    padded = [segment.padded for part in program.parts() for segment in part.segments]
    parts = (part for part in program.parts() if not any(part is each for each in padded))
    return list(dict.fromkeys(phrase for part in parts for phrase in _refusals(part)))


def data_bound_of(program: StoredProgram) -> int | None:
    """Returns the bound on sizes from the data that the program was built for, if it limits any."""
    return next(filter(None, (record.data_bound for record in _records(program))), None)


def needs_data_bound(program: StoredProgram) -> str | None:
    """Returns the description of a node whose size has no bound, if that is why the program refuses inputs."""
    return next(filter(None, (record.needs_bound for record in _records(program))), None)


def _records(program: StoredProgram) -> Iterator[Segment]:
    return (segment.record for part in program.parts() for segment in part.segments)


def limit_of(path: Path, summary: Mapping[str, Any]) -> str | None:
    """Returns the warning for a file that refuses some inputs. `summary` is what `passlens build --json` prints."""
    if not (refused := [phrase for size in summary["sizes"] for phrase in size["refuses"]]):
        return None
    more = f" (and {len(refused) - 1:,} more such limits, which `passlens inspect` lists)" if len(refused) > 1 else ""
    remedy = "Serve this model with passlens.compile, or run the inputs that you need before program.save."
    if node := next(filter(None, (size["needs_bound"] for size in summary["sizes"])), None):
        remedy = f"Build it with --data-bound N, the largest size at {node}."
    return f"{path} was written, but it does not run on all inputs. It refuses {refused[-1]}{more}. {remedy}"


def _refusals(program: StoredProgram) -> Iterator[str]:
    if program.ranges and program.ranges.unpadded:
        yield f"some sizes in its ranges ({program.ranges.unpadded.rstrip('.')})"
    types = dict(program.inputs)
    for segment in program.segments:
        if segment.padded:
            types |= segment.padded.outputs
        elif segment.host_model is None and not segment.specialisations:
            yield f"every input, since the segment of {segment.record.title} was never compiled"
        elif segment.record.depends_on_data and not _has_every_specialisation(segment, types):
            cases = [_case(segment, specialisation, program) for specialisation in segment.specialisations]
            if any(cases):
                yield f"any input unless {', or '.join(dict.fromkeys(cases))}"
        for specialisation in segment.specialisations:
            types |= specialisation.program.outputs


def _has_every_specialisation(segment: StoredSegment, types: Mapping[str, TensorType | None]) -> bool:
    """Returns whether only boolean flags select its specialisations, and every combination of them was saved."""
    flags = [found for name in segment.record.guards if (found := types.get(name)) and found.dtype.value == "bool"]
    if segment.record.shapes_from_data or len(flags) < len(segment.record.guards):
        return False
    return len(segment.specialisations) >= 1 << sum(flag.size for flag in flags)


def _case(segment: StoredSegment, specialisation: StoredSpecialisation, program: StoredProgram) -> str:
    """Says what a specialisation was compiled for. It omits the program's own input shapes, which never change."""
    guards = segment.record.guards
    conditions = [f"'{name}' is {_value(values)}" for name, values in zip(guards, specialisation.guarded, strict=True)]
    if segment.record.shapes_from_data:
        shapes = zip(segment.inputs, specialisation.shapes, strict=True)
        free = [(name, shape) for name, shape in shapes if shape and name not in (*guards, *program.inputs)]
        conditions += [f"'{name}' has the shape {list(shape)}" for name, shape in free]
    if len(conditions) > _MOST_NAMED + 1:
        conditions[_MOST_NAMED:] = [f"{units.counted(len(conditions) - _MOST_NAMED, 'more tensor')} match"]
    return " and ".join(conditions)


def _value(values: Sequence[int]) -> str:
    return str(values[0] if len(values) == 1 else list(values))
