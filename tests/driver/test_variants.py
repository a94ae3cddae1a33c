"""Max mode's variants of the whole model. They are meant for GPUs, but the CPU runs them here, with set times."""

from types import SimpleNamespace

import numpy as np
import pytest

import passlens
from passlens.driver import variants
from passlens.ir import build
from passlens.passes.conv import split_joined_images
from passlens.profile import summary
from passlens.tuning import ab_timing
from tests.support.graphs import Model


@pytest.fixture
def joined():
    m = Model()
    x = m.input(1, 4, 3, 3)
    y = m.Conv(m.Concat(m.Relu(x), m.Tanh(x), axis=1), m.weights(4, 8, 1, 1))
    return m.proto(y), m.feeds


@pytest.fixture
def variants_take(monkeypatch):
    """Sets each variant's latency. The plain model takes 100 µs."""

    def set_latency(microseconds):
        def compare(holder, challenger):
            holder.replay.run()
            challenger.replay.run()
            return ab_timing.AbResult(100.0, microseconds, microseconds < 100)

        monkeypatch.setattr(ab_timing, "compare", compare)

    monkeypatch.setattr(variants, "_times_steadily", lambda target: True)
    return set_latency


def compiled(proto, mode="max", **options):
    # Pins keep the search short.
    pins = {"pointwise": "v1:grain=4096", "matmul": "v1:rows=4,vectors=1,m=32,n=32,k=64"} | options.pop("pins", {})
    return passlens.compile(proto, "cpu", mode, pins=pins, **options)


def is_split(run):
    return "split_joined_images" in [span.name for span in run.spans]


def test_a_faster_variant_is_kept_remembered_and_found_again_by_its_pins(joined, variants_take, tmp_path):
    variants_take(90.0)
    proto, feeds = joined
    program = compiled(proto, cache=tmp_path)
    (run,) = program.profile.runs
    (variant,) = summary.summarise(program.profile)["runs"][0]["variants"]
    assert variant.items() >= {"name": "split_joined_images", "kept": True, "before_us": 100, "after_us": 90}.items()
    assert is_split(run)
    assert {launch.problem for launch in run.launches} == {problem.id for problem in run.problems}
    (result,), (expected,) = program.run(feeds).values(), compiled(proto, "eager").run(feeds).values()
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-6)

    variants_take(110.0)
    again = compiled(proto, cache=tmp_path).profile.runs[0]
    assert is_split(again)
    assert again.variants[0].before_us is None

    pinned = compiled(proto, "eager", pins={problem.id: problem.winner.config for problem in run.problems})
    assert is_split(pinned.profile.runs[0])


def test_a_variant_that_is_no_faster_is_recorded_and_dropped(joined, variants_take):
    variants_take(99.9)
    (run,) = compiled(joined[0]).profile.runs
    assert [(variant.label, variant.kept) for variant in run.variants] == [("with split_joined_images", False)]
    assert not is_split(run)


def test_a_variant_with_other_results_is_dropped(joined, variants_take, monkeypatch):
    variants_take(90.0)
    monkeypatch.setattr(split_joined_images, "build", SimpleNamespace(constant=build.constant, add=build.sub))
    (run,) = compiled(joined[0]).profile.runs
    assert "differs by more than 3%" in run.variants[0].reason
    assert not is_split(run)


@pytest.mark.parametrize("options", [{"mode": "balanced"}, {"skip_passes": ["split_joined_images"]}])
def test_only_max_tries_variants_and_none_that_is_skipped(joined, variants_take, options):
    variants_take(90.0)
    assert not compiled(joined[0], **options).profile.runs[0].variants
