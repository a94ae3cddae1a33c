"""Image classifiers, as transformers and torchvision define them."""

from __future__ import annotations

import torch

from models.base import Model, Positional, floats, with_kaiming_filters

IMAGE = floats("pixel_values", 3, 224, 224)


def of_transformers(family: str, **settings: object) -> torch.nn.Module:
    import transformers

    config = getattr(transformers, f"{family}Config")(num_labels=1000, **settings)
    return Positional(getattr(transformers, f"{family}ForImageClassification")(config), "pixel_values")


def _of_torchvision(name: str) -> torch.nn.Module:
    import torchvision

    return torchvision.models.get_model(name)


MODELS = {
    "resnet50": Model(lambda: of_transformers("ResNet"), IMAGE, dynamo=False, channels_last=True),
    "vit": Model(lambda: of_transformers("ViT"), IMAGE, dynamo=False),
    "convnext": Model(lambda: of_transformers("ConvNext"), IMAGE, dynamo=False, channels_last=True),
    "mobilenet": Model(
        lambda: with_kaiming_filters(of_transformers("MobileNetV2", tf_padding=False)),
        IMAGE,
        dynamo=False,
        channels_last=True,
    ),
    "resnext": Model(lambda: _of_torchvision("resnext50_32x4d"), IMAGE, channels_last=True),
    "efficientnet": Model(lambda: with_kaiming_filters(_of_torchvision("efficientnet_b0")), IMAGE, channels_last=True),
    "swin": Model(lambda: _of_torchvision("swin_t"), IMAGE),
}
