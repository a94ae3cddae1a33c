"""The benchmark models, as PyTorch modules with seeded random weights."""

from models import generative, language, speech, vision

MODELS = vision.MODELS | language.MODELS | speech.MODELS | generative.MODELS
