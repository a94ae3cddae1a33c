"""Architectures with unusual operators, in which `survey.py` looks for slow kernels. Deep ones keep a few layers."""

from __future__ import annotations

import torch

from models.base import Inputs, Model, floats, tokens
from models.published import VOCABULARY, image, of_timm, of_transformers, text

_TWO = {"num_hidden_layers": 2}
_DECODER = {"hidden_size": 1024, "num_attention_heads": 8, "intermediate_size": 2048, **_TWO}
_GROUPED = {**_DECODER, "num_key_value_heads": 2}
_NO_SPECIAL_TOKENS = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)


def _unpadded(name: str, count: int, **settings: object) -> Model:
    return of_transformers(name, tokens(count, VOCABULARY), vocab_size=VOCABULARY, **_NO_SPECIAL_TOKENS, **settings)


TEXT = {
    "albert": text("AlbertModel", 384, hidden_size=768, num_attention_heads=12, intermediate_size=3072, **_TWO),
    "convbert": text("ConvBertModel", 384, **_TWO),
    "squeezebert": text("SqueezeBertModel", 384, **_TWO),
    "funnel": text("FunnelBaseModel", 384, block_sizes=[1, 1, 1]),
    "xlnet": text("XLNetModel", 384, dynamo=False, n_layer=2, use_mems_eval=False),
    "longformer": text("LongformerModel", 2048, dynamo=False, max_position_embeddings=4098, **_TWO),
    "bigbird": text("BigBirdModel", 1024, dynamo=False, **_TWO),
    "nystromformer": text("NystromformerModel", 510, **_TWO),
    "fnet": _unpadded("FNetModel", 512, **_TWO),
    "longt5": text("LongT5EncoderModel", 2048, num_layers=2, encoder_attention_type="transient-global"),
    "gptj": _unpadded("GPTJModel", 1024, n_embd=1024, n_head=4, n_layer=2),
    "codegen": _unpadded("CodeGenModel", 1024, n_embd=1024, n_head=16, n_layer=2, rotary_dim=32),
    "falcon": _unpadded("FalconModel", 1024, hidden_size=1088, num_attention_heads=17, **_TWO),
    "mpt": _unpadded("MptModel", 1024, d_model=1024, n_heads=8, n_layers=2),
    "cohere": _unpadded("CohereModel", 1024, use_qk_norm=True, **_GROUPED),
    "gemma3": _unpadded("Gemma3TextModel", 1024, sliding_window=512, **_GROUPED),
    "gpt-oss": _unpadded("GptOssModel", 32, num_local_experts=4, experts_implementation="batched_mm", **_GROUPED),
    "deepseek3": _unpadded("DeepseekV3Model", 1024, **_DECODER, num_key_value_heads=8),
    "lfm2": _unpadded("Lfm2Model", 1024, layer_types=["conv", "full_attention"], **_GROUPED),
    "mamba2": _unpadded(
        "Mamba2Model", 512, hidden_size=768, num_heads=24, n_groups=1, state_size=64, chunk_size=64, **_TWO
    ),
    "rwkv": _unpadded("RwkvModel", 64, hidden_size=768, attention_hidden_size=768, intermediate_size=3072, **_TWO),
    "recurrent-gemma": _unpadded("RecurrentGemmaModel", 64, lru_width=1024, **_GROUPED | {"num_hidden_layers": 3}),
    "qwen3-next": _unpadded("Qwen3NextModel", 256, mlp_only_layers=[0], **_GROUPED | {"num_hidden_layers": 1}),
}
VISION = {
    "depth-anything": image("DepthAnythingForDepthEstimation", 518),
    "swin2sr": image("Swin2SRForImageSuperResolution", 128, depths=[2], num_heads=[6]),
    "swin2": image("Swinv2Model", 256, image_size=256, window_size=8, depths=[2, 2, 2, 2]),
    "upernet": image("UperNetForSemanticSegmentation", 256),
    "glpn": image("GLPNForDepthEstimation", 480, depths=[1, 1, 1, 1]),
    "yolos": image("YolosForObjectDetection", 512, **_TWO),
    "hiera": image("HieraModel", 224, depths=[1, 2, 2, 1]),
    "mobilevit2": image("MobileViTV2Model", 256),
    "videomae": of_transformers("VideoMAEModel", floats("pixel_values", 16, 3, 224, 224), **_TWO),
    "timesformer": of_transformers("TimesformerModel", floats("pixel_values", 8, 3, 224, 224), **_TWO),
    "halonet": of_timm("halonet26t", 256, dynamo=True),
    "botnet": of_timm("botnet26t_256", 256),
    "lambdanet": of_timm("lambda_resnet26t", 256),
    "resnest": of_timm("resnest26d"),
    "sknet": of_timm("skresnet18"),
    "mixnet": of_timm("mixnet_s"),
    "volo": of_timm("volo_d1_224", channels_last=False, dynamo=True),
    "coat": of_timm("coat_lite_tiny", channels_last=False),
    "davit": of_timm("davit_tiny", channels_last=False),
    "edgenext": of_timm("edgenext_x_small", 256),
    "gcvit": of_timm("gcvit_xxtiny", channels_last=False),
    "mvit2": of_timm("mvitv2_tiny", channels_last=False),
    "inceptionnext": of_timm("inception_next_tiny"),
    "gmlp": of_timm("gmlp_ti16_224", channels_last=False),
    "nasnet": of_timm("spnasnet_100"),
    "tresnet": of_timm("tresnet_m"),
}


def _series(batch: int) -> Inputs:
    return {"past_values": torch.randn(batch, 512, 21)}


_SERIES = {"context_length": 512, "patch_length": 16, "patch_stride": 8, "num_input_channels": 21, "d_model": 128}
SOUND_AND_SERIES = {
    "w2v-bert": of_transformers("Wav2Vec2BertModel", floats("input_features", 500, 160), **_TWO),
    "sew-d": of_transformers("SEWDModel", floats("input_values", 80_000), **_TWO),
    "dac": of_transformers("DacModel", floats("input_values", 1, 16_000)),
    "clap": of_transformers("ClapAudioModel", floats("input_features", 1, 1001, 64), depths=[2, 2, 2, 2]),
    "patchtst": of_transformers("PatchTSTModel", _series, **_SERIES),
    "patchtsmixer": of_transformers("PatchTSMixerModel", _series, **_SERIES),
}
MODELS = TEXT | VISION | SOUND_AND_SERIES
