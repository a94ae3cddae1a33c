import pytest

from passlens.kernels import padding_masks


@pytest.fixture
def small_masks_are_read_ahead(monkeypatch):
    """Lowers the sizes from which an attention reads its padding mask before its loop."""
    monkeypatch.setattr(padding_masks, "LEAST_KEYS", 256)
    monkeypatch.setattr(padding_masks, "LEAST_SCORES", 0)
