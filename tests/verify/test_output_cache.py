"""The cache in which the runs of a sweep share the reference's outputs."""

import numpy as np

from passlens.verify.reference.output_cache import OutputCache
from passlens.verify.reference.session import Answer


def test_answers_are_shared_only_for_the_same_model_and_inputs_and_never_damaged(tmp_path):
    path, inputs = tmp_path / "answers", {"x": np.ones(3)}
    OutputCache(str(path), "a", inputs).put("first", Answer("ONNX Runtime", {"y": np.arange(1000.0)}))
    assert OutputCache(str(path), "a", inputs).get("first").outputs["y"][999] == 999
    assert OutputCache(str(path), "b", inputs).get("first") is None
    assert OutputCache(str(path), "a", {"x": np.zeros(3)}).get("first") is None
    stored = path.read_bytes()
    for damaged in (stored[:4000], stored[:4000] + b"!" + stored[4001:]):
        path.write_bytes(damaged)
        assert OutputCache(str(path), "a", inputs).get("first") is None
