"""Writes tiny PyTorch models with seeded weights into a folder. It runs in the Python that has PyTorch."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import torch
import transformers


class Tagger(torch.nn.Module):
    """Takes a tensor, a constant and a keyword, and returns a dict with an entry that is no tensor."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(50, 16)
        self.head = torch.nn.Sequential(torch.nn.Linear(16, 24), torch.nn.ReLU(), torch.nn.Linear(24, 5))

    def forward(self, tokens, scale, *, mask):
        hidden = self.embed(tokens) * mask[..., None] * scale
        return {"scores": self.head(hidden), "nothing": None, "mean": hidden.mean(1)}


class Eigenvalues(torch.nn.Module):
    """Uses an operator that ONNX lacks."""

    def forward(self, x):
        return torch.linalg.eigvalsh(x)


class Spectrum(torch.nn.Module):
    """Takes one input that is twice as long as the other, and returns complex numbers."""

    def forward(self, x, y):
        return torch.fft.fft(torch.cat([x, x]) + y)


class Counter(torch.nn.Module):
    """Keeps a state between calls."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1), persistent=False)

    def forward(self, x):
        return x + self.calls.add_(1)


class Pairs(torch.nn.Module):
    """Takes an even number of rows, and returns constants beside a tensor. Its layers train alike in both modes."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.BatchNorm1d(4, track_running_stats=False), torch.nn.Dropout(0.0))

    def forward(self, x):
        return 3, self.layers(x).reshape(-1, 2, 4).sum(1), 0.5, True


class Noise(torch.nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x)


@dataclasses.dataclass
class Box:
    x: torch.Tensor


class Boxed(torch.nn.Module):
    """Returns a class that only this process has registered."""

    def forward(self, x):
        return Box(x + 1)


def save_results(path, **tensors):
    np.savez(path, **{name: x.detach().numpy() for name, x in tensors.items()})


def save_programs(folder):
    tagger = Tagger().eval()
    batch, length = torch.export.Dim("b"), torch.export.Dim("n", max=64)
    program = torch.export.export(
        tagger,
        (torch.randint(50, (2, 6)), 2),
        {"mask": torch.rand(2, 6)},
        dynamic_shapes={"tokens": {0: batch, 1: length}, "scale": None, "mask": {0: batch, 1: length}},
    )
    torch.export.save(program, folder / "tagger.pt2")
    tokens, mask = torch.randint(50, (3, 9)), torch.rand(3, 9)
    save_results(folder / "tagger.npz", tokens=tokens, mask=mask, scores=tagger(tokens, 2, mask=mask)["scores"])
    torch.export.save(torch.export.export(Eigenvalues(), (torch.eye(3),)), folder / "eigenvalues.pt2")
    torch.export.register_dataclass(Box, serialized_type_name="own.Box")
    plain = {"dropout": torch.nn.Dropout(), "norm": torch.nn.BatchNorm1d(4), "counter": Counter()}
    for name, module in (plain | {"noise": Noise(), "boxed": Boxed()}).items():
        torch.export.save(torch.export.export(module, (torch.rand(6, 4),)), folder / f"{name}.pt2")
    rows = {0: 2 * torch.export.Dim("half", max=64)}
    torch.export.save(torch.export.export(Pairs(), (torch.rand(6, 4),), dynamic_shapes=(rows,)), folder / "pairs.pt2")
    doubled = torch.export.export(
        Spectrum(), (torch.rand(3, 4), torch.rand(6, 4)), dynamic_shapes=({0: batch}, {0: 2 * batch})
    )
    torch.export.save(doubled, folder / "spectrum.pt2")
    torch.save(tagger.state_dict(), folder / "checkpoint.pt2")


def save_pretrained(folder):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_hidden_layers": 1}
    text = {**sizes, "vocab_size": 50, "max_position_embeddings": 18, "initializer_range": 0.2}
    transformers.BertModel(transformers.BertConfig(**text)).save_pretrained(folder / "bert")
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**text, num_key_value_heads=2))
    llama.to(torch.bfloat16).save_pretrained(folder / "llama")
    tokens = torch.randint(50, (1, 7))
    logits = transformers.LlamaForCausalLM.from_pretrained(folder / "llama", dtype=torch.float32)(tokens).logits
    save_results(folder / "llama.npz", tokens=tokens, logits=logits)
    samples = {"conv_dim": (8,), "conv_stride": (800,), "conv_kernel": (800,), "num_conv_pos_embeddings": 8}
    rotary = transformers.Wav2Vec2ConformerConfig(**sizes, **samples, position_embeddings_type="rotary")
    transformers.Wav2Vec2ConformerModel(rotary).save_pretrained(folder / "conformer")


if __name__ == "__main__":
    torch.manual_seed(0)
    save_programs(Path(sys.argv[1]))
    save_pretrained(Path(sys.argv[1]))
