"""Further architectures, in which `survey.py` looks for slow kernels. Transformers keep two of their layers."""

from __future__ import annotations

from models.base import floats
from models.published import image, of_timm, of_transformers, text

_TWO = {"num_hidden_layers": 2}
_DECODER = {"hidden_size": 2048, "num_attention_heads": 16, "intermediate_size": 8192, **_TWO}
_SPEECH = floats("input_values", 80_000)

SURVEYED = {
    "regnet": of_timm("regnety_016"),
    "ghostnet": of_timm("ghostnet_100"),
    "res2net": of_timm("res2net50_26w_4s"),
    "dla": of_timm("dla34"),
    "vovnet": of_timm("ese_vovnet19b_dw"),
    "convnext2": of_timm("convnextv2_atto"),
    "poolformer": of_timm("poolformer_s12"),
    "mobilevit": of_timm("mobilevit_s", 256),
    "efficientvit": of_timm("efficientvit_b1"),
    "mixer": of_timm("mixer_s16_224", channels_last=False),
    "levit": of_timm("levit_128s", channels_last=False),
    "pvt": of_timm("pvt_v2_b1", channels_last=False),
    "eva": of_timm("eva02_small_patch14_224", channels_last=False, dynamo=True, depth=2),
    "beit": of_timm("beit_base_patch16_224", channels_last=False, depth=2),
    "mpnet": text("MPNetModel", 384, **_TWO),
    "roformer": text("RoFormerModel", 512, **_TWO),
    "bloom": text("BloomModel", 1024, hidden_size=2048, n_head=16, n_layer=2),
    "gemma2": text("Gemma2Model", 1024, **_TWO),
    "phi": text("PhiModel", 1024, **_TWO),
    "bart": text("BartModel", 512, encoder_layers=1, decoder_layers=1),
    "siglip": image("SiglipVisionModel", 384, image_size=384, **_TWO),
    "wavlm": of_transformers("WavLMModel", _SPEECH, **_TWO),
}
# No heuristic, quick-tune list or kernel may be fitted to these. They show what to expect of a model never seen.
HELD_OUT = {
    "mobilenet3": of_timm("mobilenetv3_large_100"),
    "hrnet": of_timm("hrnet_w18_small"),
    "xception": of_timm("xception41", 299),
    "fastvit": of_timm("fastvit_t8", 256),
    "maxvit": of_timm("maxvit_pico_rw_256", 256),
    "xcit": of_timm("xcit_tiny_12_p16_224", channels_last=False, depth=2),
    "twins": of_timm("twins_svt_small", channels_last=False),
    "mobilebert": text("MobileBertModel", 384, **_TWO),
    "neox": text("GPTNeoXModel", 1024, **_DECODER),
    "olmo2": text("Olmo2Model", 1024, **_DECODER),
    "ast": of_transformers("ASTModel", floats("input_values", 1024, 128), **_TWO),
}
MODELS = SURVEYED | HELD_OUT
