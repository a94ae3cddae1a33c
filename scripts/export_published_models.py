"""Downloads or exports the models that verify_published_models.py checks, with the tools that people use for that.

Usage: python scripts/export_published_models.py FOLDER [NAME ...]
It needs: pip install torch torchvision timm matplotlib optimum-onnx onnxruntime onnxruntime-genai==0.10.0 onnx-ir
Later versions of onnxruntime-genai need a newer transformers than optimum-onnx allows.

Each model becomes NAME.onnx. Where generated inputs would mean nothing to it, NAME.npz has real ones.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download, snapshot_download

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
CHECKPOINT_FILES = ["*.json", "merges.txt", "model.safetensors"]


def minilm_optimised(path):
    from onnxruntime.transformers.optimizer import optimize_model

    source = hf_hub_download(MINILM, "onnx/model.onnx")
    optimize_model(source, "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))


def minilm_4bit(path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx"))
    quantiser = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=False)
    quantiser.process()
    onnx.save(quantiser.model.model, path)


def _smollm(path, precision):
    """Exports the published weights with ONNX Runtime's model builder."""
    with tempfile.TemporaryDirectory() as folder:
        source = snapshot_download(SMOLLM, allow_patterns=CHECKPOINT_FILES)
        flags = ["-i", source, "-o", folder, "-c", f"{folder}/cache", "-p", precision, "-e", "cpu"]
        command = [
            sys.executable,
            "-m",
            "onnxruntime_genai.models.builder",
            *flags,
            "--extra_options",
            "hf_token=false",
        ]
        subprocess.run(command, check=True)
        onnx.save(onnx.load(f"{folder}/model.onnx"), path)


def piper(path):
    shutil.copyfile(hf_hub_download(*PIPER), path)
    ids = json.loads(Path(hf_hub_download(PIPER[0], f"{PIPER[1]}.json")).read_text())["phoneme_id_map"]
    spoken = [number for phoneme in "^həloʊ wɜld$" for number in (*ids[phoneme], *ids["_"])]
    scales = np.array([0.667, 1, 0.8], np.float32)
    np.savez(path.with_suffix(".npz"), input=[spoken], input_lengths=[len(spoken)], scales=scales)


def kokoro(path):
    """Downloads Kokoro. Its voices are separate files, so its style input is noise of the same scale."""
    shutil.copyfile(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), path)
    style = np.random.default_rng(0).normal(0, 0.15, (1, 256)).astype(np.float32)
    spoken = [0, 50, 83, 54, 156, 57, 135, 0]
    np.savez(path.with_suffix(".npz"), input_ids=[spoken], style=style, speed=np.ones(1, np.float32))


def _photograph(size):
    """Returns a photograph as a [3, size, size] tensor of values from 0 to 1."""
    import matplotlib.cbook
    from PIL import Image
    from torchvision.transforms.functional import to_tensor

    return to_tensor(Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg")).resize((size, size)))


def _export_detector(model, image, path):
    import torch

    names = {"input_names": ["image"], "output_names": ["boxes", "scores", "labels"]}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (image,), path, dynamo=False, opset_version=17, **names)
    np.savez(path.with_suffix(".npz"), image=image.numpy())


def ssdlite(path):
    """Exports SSDlite with random weights. Its batch norms are fitted to the picture, so that its scores differ."""
    import torch
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    torch.manual_seed(0)
    model, image = ssdlite320_mobilenet_v3_large(weights_backbone=None, score_thresh=0.1), _photograph(320)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    views = torch.stack([image, image.flip(1), image.flip(2), image.flip(0), 1 - image, image.transpose(1, 2)])
    with torch.no_grad():
        model.head(list(model.backbone(views * 2 - 1).values()))
    _export_detector(model, image[None], path)


def detr(path):
    import torch
    from transformers import DetrForObjectDetection

    class WithThreshold(torch.nn.Module):
        def __init__(self):
            super().__init__()
            source = snapshot_download("facebook/detr-resnet-50", allow_patterns=CHECKPOINT_FILES)
            self.detr = DetrForObjectDetection.from_pretrained(source, use_pretrained_backbone=False)

        def forward(self, image):
            found = self.detr(pixel_values=(image - 0.45) / 0.225)
            scores, labels = found.logits[0].softmax(-1)[:, :-1].max(-1)
            kept = scores > 0.5
            return found.pred_boxes[0][kept], scores[kept], labels[kept]

    _export_detector(WithThreshold(), _photograph(320)[None], path)


def whisper_decoder(path):
    """Exports Whisper's decoder with Optimum, which joins the versions with and without a KV cache by an If."""
    from optimum.exporters.onnx import main_export

    with tempfile.TemporaryDirectory() as folder:
        source = snapshot_download("openai/whisper-tiny", allow_patterns=CHECKPOINT_FILES)
        main_export(source, folder, task="automatic-speech-recognition-with-past", do_validation=False)
        shutil.copyfile(f"{folder}/decoder_model_merged.onnx", path)


MODELS = {
    "minilm-optimised": minilm_optimised,
    "minilm-4bit": minilm_4bit,
    "smollm": lambda path: _smollm(path, "fp32"),
    "smollm-4bit": lambda path: _smollm(path, "int4"),
    "piper": piper,
    "kokoro": kokoro,
    "ssdlite": ssdlite,
    "detr": detr,
    "whisper-decoder": whisper_decoder,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="NAME")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        MODELS[name](arguments.folder / f"{name}.onnx")
