"""The benchmark models, as PyTorch modules with seeded random weights."""

from models import compact, families, further, generative, language, relatives, speech, varied, vision

MODELS = vision.MODELS | language.MODELS | speech.MODELS | generative.MODELS | relatives.MODELS | compact.MODELS
MODELS |= families.MODELS | further.MODELS | varied.MODELS
