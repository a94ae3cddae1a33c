"""Downloads published models and exports each with both of PyTorch's exporters. Needs PyTorch and transformers.

Usage: python scripts/export_real_models.py FOLDER [NAME ...]
Then:  python scripts/verify_real_models.py FOLDER
"""

import argparse
import shutil
import warnings
from pathlib import Path

import huggingface_hub
import torch
import transformers as hf


def tokens():
    return {"input_ids": torch.randint(30000, (1, 64)), "attention_mask": (torch.arange(64) < 48).long()[None]}


def image():
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


MODELS = {
    "resnet50": (hf.ResNetForImageClassification, "microsoft/resnet-50", image),
    "bert": (hf.BertModel, "google-bert/bert-base-uncased", tokens),
    "distilgpt2": (hf.GPT2LMHeadModel, "distilbert/distilgpt2", tokens),
    "vit": (hf.ViTForImageClassification, "google/vit-base-patch16-224", image),
    "whisper": (hf.WhisperModel, "openai/whisper-tiny", lambda: {"input_features": torch.randn(1, 80, 3000)}),
    "t5": (hf.T5EncoderModel, "google-t5/t5-small", tokens),
    "wav2vec2": (hf.Wav2Vec2ForCTC, "facebook/wav2vec2-base-960h", lambda: {"input_values": torch.randn(1, 16000)}),
}
QUANTISED = "minilm-quantised"


class Positional(torch.nn.Module):
    """Gives a transformers model the positional tensors and plain result that the exporters need."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True)))[0]


def export(name, folder):
    kind, repository, example = MODELS[name]
    # The dynamo exporter fails on T5's scaled_dot_product_attention.
    model, inputs = kind.from_pretrained(repository, attn_implementation="eager" if name == "t5" else None), example()
    model.config.use_cache = False
    wrapped = Positional(model.encoder if name == "whisper" else model, list(inputs)).eval()
    for exporter, options in (("torchscript", {"dynamo": False, "opset_version": 17}), ("dynamo", {"dynamo": True})):
        path = folder / f"{name}-{exporter}.onnx"
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                wrapped, tuple(inputs.values()), path, input_names=list(inputs), output_names=["output"], **options
            )
        print(path, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=[QUANTISED, *MODELS], metavar="NAME")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for wanted in arguments.models:
        if wanted == QUANTISED:
            published = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
            print(shutil.copyfile(published, arguments.folder / f"{QUANTISED}.onnx"), flush=True)
        else:
            export(wanted, arguments.folder)
