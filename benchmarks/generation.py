"""Measures token generation on a GPU, with fp16 Llamas of random weights. Needs PyTorch and transformers.

Usage: python benchmarks/generation.py [--loop SIZE] [--batches 1 8] [--stream SIZE] [--mode balanced]

--loop compares a greedy loop from Python with the same loop on transformers, with a static cache under
torch.compile(mode="reduce-overhead"). Both have the same weights, and their logits must agree.
--stream compares one step with the time to read its weights and its live KV cache at the measured bandwidth.
A size is 1b, 7b, tiny or none. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import random_llama
from profiled import print_table

import passlens
from passlens.measure.ceilings import measure_ceilings
from passlens.measure.timing import measure_latency
from passlens.options import Mode, Options, Precision
from passlens.profile.text import units
from passlens.verify.compare import default_limit
from passlens.verify.distance import distance

if TYPE_CHECKING:
    import torch

LEAST_SPEED_UP, MOST_OVER_STREAMING = 1.4, 1.10
ROUNDS, COMPARED_STEPS, WARM_UP_LOOPS = 5, 8, 2

Forward = Callable[["torch.Tensor"], "torch.Tensor"]  # from tokens to logits


@dataclass(frozen=True)
class Work:
    """One batch of texts to generate. The KV cache is just large enough, which suits transformers best."""

    size: str
    path: Path
    device: str
    batch: int
    prompt_tokens: int
    new_tokens: int

    @property
    def capacity(self) -> int:
        return self.prompt_tokens + self.new_tokens

    def tokens(self, count: int) -> torch.Tensor:
        import torch

        vocabulary = random_llama.SIZES[self.size].vocabulary
        return torch.from_numpy(np.random.default_rng(0).integers(vocabulary, size=(self.batch, count))).to(self.device)


class Generator:
    """The loops that both sides share. A subclass has `sequence`, which yields a `Forward` on an empty KV cache."""

    work: Work
    sequence: Callable[[], contextlib.AbstractContextManager[Forward]]

    def tokens_per_s(self) -> float:
        """Times a greedy loop after the prompt. The tokens stay on the device until the end."""
        with self.sequence() as forward:
            token = forward(self.work.tokens(self.work.prompt_tokens))[:, -1:].argmax(-1)
            token.cpu()  # waits for the prompt
            start = time.perf_counter()
            for _ in range(self.work.new_tokens):
                token = forward(token)[:, -1:].argmax(-1)
            token.cpu()
            return self.work.batch * self.work.new_tokens / (time.perf_counter() - start)

    def logits(self) -> np.ndarray:
        """Returns the logits after the prompt and a few steps. The tokens are fixed, since a near tie could flip."""
        steps = min(COMPARED_STEPS, self.work.new_tokens)
        pieces = self.work.tokens(self.work.prompt_tokens + steps).split([self.work.prompt_tokens, *[1] * steps], 1)
        with self.sequence() as forward:
            return np.stack([forward(piece.contiguous())[:, -1].float().cpu().numpy() for piece in pieces])


class Passlens(Generator):
    def __init__(self, work: Work, mode: str) -> None:
        self.work, sizes = work, {"batch_size": work.batch}
        self.program = passlens.compile(work.path, work.device, mode, "fp16", dim_params=sizes, kv_cache=work.capacity)

    @contextlib.contextmanager
    def sequence(self):
        import torch

        with self.program.sequence() as sequence:
            yield lambda tokens: torch.from_dlpack(sequence.run({"input_ids": tokens})["logits"])


class Transformers(Generator):
    def __init__(self, work: Work) -> None:
        import torch
        import transformers

        size = random_llama.SIZES[work.size]
        config = transformers.LlamaConfig(
            vocab_size=size.vocabulary,
            hidden_size=size.width,
            intermediate_size=size.inner,
            num_hidden_layers=size.layers,
            num_attention_heads=size.heads,
            num_key_value_heads=size.key_heads,
            max_position_embeddings=random_llama.POSITIONS,
            rms_norm_eps=random_llama.NORM_EPSILON,
            rope_parameters={"rope_type": "default", "rope_theta": random_llama.ROPE_BASE},
        )
        with torch.device(work.device):
            self.model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
        weights = random_llama.weights_of(work.path)
        self.model.load_state_dict({name: torch.from_numpy(x).to(work.device) for name, x in weights.items()})
        self.work, self.cache = work, transformers.StaticCache(config, max_cache_len=work.capacity)
        self.step = torch.compile(self.model, mode="reduce-overhead", fullgraph=True)

    @contextlib.contextmanager
    def sequence(self):
        def forward(tokens: torch.Tensor) -> torch.Tensor:
            # As in transformers' own `generate`, only the step is compiled.
            model = self.step if tokens.shape[1] == 1 else self.model
            return model(input_ids=tokens, past_key_values=self.cache, use_cache=True, logits_to_keep=1).logits

        self.cache.reset()
        yield forward


# Each batch's transformers model lives in a process of its own, so that they compile at the same time.
_peer: Transformers


def start_peer(work: Work) -> np.ndarray:
    """Compiles and warms the peer, and returns its logits."""
    global _peer
    import torch
    from torch._dynamo.utils import counters

    torch.set_grad_enabled(False)
    _peer = Transformers(work)
    for _ in range(WARM_UP_LOOPS):
        _peer.tokens_per_s()
    if work.device == "cuda" and counters["inductor"]["cudagraph_skips"]:
        raise RuntimeError("torch.compile used no CUDA graph, so the comparison would be unfair.")
    return _peer.logits()


def time_peer() -> float:
    return _peer.tokens_per_s()


def compare_loops(work: Work, mode: str, peer: ProcessPoolExecutor, expected: np.ndarray) -> bool:
    """Prints both sides' tokens a second, from alternating rounds. Returns whether the target is met."""
    ours = Passlens(work, mode)
    with ours.program:
        error = distance(ours.logits(), expected).error
        for _ in range(WARM_UP_LOOPS):
            ours.tokens_per_s()
        rounds = [(ours.tokens_per_s(), peer.submit(time_peer).result()) for _ in range(ROUNDS)]
        with ours.program.sequence() as sequence:
            sequence.run({"input_ids": work.tokens(work.prompt_tokens + work.new_tokens // 2)})
            sequence.run({"input_ids": work.tokens(1)})
            step_us = measure_latency(ours.program.time).median
    own, other = map(statistics.median, zip(*rounds, strict=True))
    figures = {
        "Llama": work.size,
        "Batch": str(work.batch),
        "Passlens, tokens/s": f"{own:,.0f}",
        "transformers, tokens/s": f"{other:,.0f}",
        "Ratio": f"{own / other:.2f}",
        "Passlens's step on the device": units.microseconds(step_us),
        "Difference in logits": f"{error:.1e}",
        "Passlens's compile": units.seconds(ours.program.profile.runs[0].compile_s),
    }
    print_table(list(figures), [list(figures.values())])
    return error <= default_limit(Precision.FP16) and own / other >= LEAST_SPEED_UP


def compare_with_streaming(work: Work, mode: str) -> bool:
    """Prints a step's time beside that of reading its bytes. Returns whether the target is met."""
    bandwidth = measure_ceilings(Options(work.device, Mode.EAGER, Precision.FP16)).bytes_per_s
    # A step reads only one row of the embedding table.
    weights = sum(x.nbytes for name, x in random_llama.weights_of(work.path).items() if name != random_llama.EMBEDDING)
    read = weights + work.batch * (work.prompt_tokens + 1) * random_llama.SIZES[work.size].cache_bytes_per_token
    with (program := Passlens(work, mode).program), program.sequence() as sequence:
        text = work.tokens(work.prompt_tokens + 1)
        sequence.run({"input_ids": text[:, :-1].contiguous()})
        stepped = np.asarray(sequence.run({"input_ids": text[:, -1:].contiguous()})["logits"])
        step_us = measure_latency(program.time).median
        # The prompt's kernels share little with a step's, so they check them without a second copy of the model.
        with program.sequence() as whole:
            error = distance(stepped[:, -1], np.asarray(whole.run({"input_ids": text})["logits"])[:, -1]).error
    ratio = step_us / (1e6 * read / bandwidth)
    figures = {
        "Llama": work.size,
        "Past tokens": f"{work.prompt_tokens:,} of {work.capacity:,}",
        "Step": units.microseconds(step_us),
        "Bytes read": f"{read / 1e9:.2f} GB",
        "Bandwidth": f"{bandwidth / 1e12:.3f} TB/s",
        "Ratio": f"{ratio:.3f}",
        "Difference from the prompt's logits": f"{error:.1e}",
        "Compile": units.seconds(program.profile.runs[0].compile_s),
    }
    print_table(list(figures), [list(figures.values())])
    return error <= default_limit(Precision.FP16) and ratio <= MOST_OVER_STREAMING


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--loop", default="1b", choices=[*random_llama.SIZES, "none"])
    parser.add_argument("--stream", default="7b", choices=[*random_llama.SIZES, "none"])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--prompt-tokens", type=int, default=512, help="in the loop; --stream has twice as many")
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument("--mode", default="balanced")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"), help="for the models")
    parser.add_argument("--pause", action="store_true", help="wait for a line of input before anything is timed")
    given = parser.parse_args()

    def work(size: str, batch: int, prompt_tokens: int, new_tokens: int) -> Work:
        return Work(size, random_llama.written(size, given.folder), given.device, batch, prompt_tokens, new_tokens)

    batches = [] if given.loop == "none" else given.batches
    loops = [work(given.loop, batch, given.prompt_tokens, given.new_tokens) for batch in batches]
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))) for _ in loops]
        starting = [peer.submit(start_peer, each) for peer, each in zip(peers, loops, strict=True)]
        # Half of this KV cache is unused, which a step must not pay for.
        past = 2 * given.prompt_tokens - 1
        streamed = [] if given.stream == "none" else [work(given.stream, 1, past, past + 2)]
        expected = [future.result() for future in starting]
        if given.pause:
            input("Ready. Press Enter when the GPU is idle.\n")
        met = [compare_loops(each, given.mode, *peer) for each, *peer in zip(loops, peers, expected, strict=True)]
    met += [compare_with_streaming(each, given.mode) for each in streamed]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
