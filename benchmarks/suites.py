"""The named sets of benchmark models, each as NAME:BATCH."""

from __future__ import annotations

SUITES = {
    "fitted": "resnet50:1 bert:1 vit:1 resnet50:32 bert:32 vit:32",
    "others": "convnext:1 mobilenet:1 gpt2:1 convnext:32 mobilenet:32 gpt2:32 gpt2-long:1 gpt2-long:4 gru:20",
    "families": "llama-decode:1 llama-prefill:1 lstm:20 unet:1 speaker:4 diffusion-decoder:1 resnext:8 whisper:1 "
    "efficientnet:8 swin:8",
    "relatives": "narrow-llama-decode:1 wide-llama-decode:4 narrow-llama-prefill:1 wide-llama-prefill:1 wide-lstm:64 "
    "narrow-gru:1 narrow-unet:8 vocoder:1 wav2vec2:1 whisper-small:2",
    "fourteen": "experts:4 flux:1 deberta:8 deeplab:4 dinov2:8 detector:8 parakeet:8 qwen3:4 t5:8 inception:16 "
    "modernbert:4 dlrm:2048 densenet:16 segformer:4",
    "further": "regnet:16 ghostnet:16 res2net:16 dla:16 vovnet:16 convnext2:16 poolformer:16 mobilevit:16 "
    "efficientvit:16 mixer:16 levit:16 pvt:16 eva:16 beit:16 mpnet:8 roformer:8 bloom:2 gemma2:2 phi:2 bart:8 siglip:8 "
    "wavlm:4",
    "varied": "albert:2 convbert:2 squeezebert:2 funnel:2 xlnet:2 longformer:2 bigbird:2 nystromformer:2 fnet:2 "
    "longt5:2 gptj:2 codegen:2 falcon:2 mpt:2 cohere:2 gemma3:2 gpt-oss:2 deepseek3:2 lfm2:2 mamba2:2 "
    "rwkv:2 recurrent-gemma:2 qwen3-next:2 depth-anything:2 swin2sr:2 swin2:2 upernet:2 glpn:2 yolos:2 "
    "hiera:2 mobilevit2:2 videomae:2 timesformer:2 halonet:16 botnet:16 lambdanet:16 resnest:16 sknet:16 "
    "mixnet:16 volo:16 coat:16 davit:16 edgenext:16 gcvit:16 mvit2:16 inceptionnext:16 gmlp:16 nasnet:16 "
    "tresnet:16 w2v-bert:2 sew-d:2 dac:2 clap:2 patchtst:2 patchtsmixer:2",
    # Nothing may be fitted to these: measure them with compare_gpu.py, and do not look at their kernels.
    "held-out": "mobilenet3:16 hrnet:16 xception:16 fastvit:16 maxvit:16 xcit:16 twins:16 mobilebert:8 neox:2 olmo2:2 "
    "ast:4",
}


def models_of(wanted: list[str]) -> list[str]:
    """Returns the models that these names of suites and models stand for."""
    return [model for name in wanted for model in SUITES.get(name, name).split()]
