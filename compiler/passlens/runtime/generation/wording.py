"""Says how a decoder with a KV cache is called, for `passlens inspect`."""

from __future__ import annotations

from passlens.profile.text import units
from passlens.runtime.generation.decoder import Decoder, Padding


def describe_decoder(decoder: Decoder) -> str:
    """Says what a sequence holds, what its caller gives, and what it supplies itself."""
    once = [name for name in decoder.dtypes if name not in decoder.token_axes]
    given = f"Each call takes {', '.join(decoder.token_axes)}"
    given += f", and the first also {', '.join(once)}." if once else "."
    supplied = f"Passlens supplies {', '.join(decoder.supplied)}." if decoder.supplied else ""
    ragged = "The texts of a batch must have one length." if decoder.padding is Padding.NONE else ""
    held = f"A sequence holds {units.counted(decoder.limit, 'token')}"
    held += f", in a KV cache of {units.counted(len(decoder.caches), 'tensor')} that stay on the device."
    return " ".join(filter(None, [held, given, supplied, ragged]))
