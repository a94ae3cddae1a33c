"""Fourteen families on which single kernels once fell off their fast paths.

Deep transformers keep a few of their layers, since the others have the same kernels. Those that no library defines are
in `unpublished.py`.
"""

from __future__ import annotations

import dataclasses

import torch
from torch import Tensor, nn

from models import unpublished
from models.base import Inputs, Model, floats
from models.published import image, of_timm, of_transformers, text


class DeepLab(nn.Module):
    def __init__(self) -> None:
        from torchvision.models.segmentation import deeplabv3_resnet50

        super().__init__()
        self.model = deeplabv3_resnet50(weights_backbone=None)

    def forward(self, image: Tensor) -> Tensor:
        return self.model(image)["out"]


def _flux_inputs(batch: int) -> Inputs:
    width = unpublished.FLUX_WIDTH
    sizes = {"image": (4096, width), "text": (512, width), "condition": (width,)}
    return {name: torch.randn(batch, *shape) for name, shape in sizes.items()}


def _dlrm_inputs(batch: int) -> Inputs:
    categories = torch.randint(unpublished.DLRM_ROWS, (batch, unpublished.DLRM_TABLES))
    return {"dense": torch.randn(batch, 13), "categories": categories}


_QWEN3 = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8}
_DEBERTA = {
    **{"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072, "position_biased_input": False},
    **{"relative_attention": True, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"], "share_att_key": True},
}
_SPECIAL_TOKENS = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
_SEGFORMER = image("SegformerForSemanticSegmentation", 512, num_labels=150)

MODELS = {
    "experts": Model(unpublished.Experts, floats("tokens", unpublished.EXPERT_WIDTH)),
    "flux": Model(unpublished.FluxBlocks, _flux_inputs),
    "deberta": text("DebertaV2Model", 512, num_hidden_layers=4, **_DEBERTA),
    "deeplab": Model(DeepLab, floats("image", 3, 520, 520), dynamo=False, channels_last=True, calibrated=True),
    "dinov2": image("Dinov2Model", 518, image_size=518, num_hidden_layers=4),
    "detector": Model(
        unpublished.Detector, floats("image", 3, 640, 640), dynamo=False, channels_last=True, calibrated=True
    ),
    "parakeet": of_transformers("ParakeetEncoder", floats("input_features", 2000, 80), False, num_hidden_layers=2),
    "qwen3": text("Qwen3Model", 1024, num_hidden_layers=4, **_QWEN3),
    "t5": text("T5EncoderModel", 512, dynamo=False),
    "inception": of_timm("inception_v3", 299),
    "modernbert": text("ModernBertModel", 1024, num_hidden_layers=6, **_SPECIAL_TOKENS),
    "dlrm": Model(unpublished.Dlrm, _dlrm_inputs),
    "densenet": of_timm("densenet121"),
    "segformer": dataclasses.replace(_SEGFORMER, channels_last=True),
}
