"""The benchmark models, as PyTorch modules with seeded random weights."""

from models import compact, generative, language, relatives, speech, vision

MODELS = vision.MODELS | language.MODELS | speech.MODELS | generative.MODELS | relatives.MODELS | compact.MODELS
