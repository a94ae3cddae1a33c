"""Checks --prompt-tokens and --new-tokens before a compile. It is light enough for a request to import."""

from __future__ import annotations

from passlens.errors import OptionError
from passlens.measure.checks import Checks
from passlens.options import Options


def check_token_counts(options: Options, checks: Checks) -> None:
    """Raises OptionError if there is no KV cache for the tokens, or if they cannot fit it."""
    if checks.tokens == (None, None):
        return
    if not options.kv_cache:
        raise OptionError("--prompt-tokens and --new-tokens are for a decoder that generates. Add --kv-cache N.")
    prompt, new = (count or 1 for count in checks.tokens)
    if prompt + new > options.kv_cache:
        raise OptionError(
            f"The prompt and the new tokens come to at least {prompt + new:,}, but the KV cache holds "
            f"{options.kv_cache:,}. Give fewer --prompt-tokens or --new-tokens, or a larger --kv-cache."
        )
