"""The window's views of a run with a KV cache."""

import onnx

from passlens.profile.record import Profile
from passlens.profile.text.findings import findings
from passlens_app.presentation.selection import Selection
from tests.app.window.test_window import open_model
from tests.support import decoders
from tests.support.generated_runs import generated


def shown(window, title):
    window.document.reveal(title)
    return window.views[title]


def test_the_overview_leads_with_the_first_token_and_the_tokens_a_second(window):
    window.document.set_profile(Profile([generated()]), None)
    tiles = {tile.name: tile for tile in shown(window, "Overview").tiles.figure.tiles}
    assert (tiles["First token"].value, tiles["Tokens a second"].value) == ("8.00 ms", "5,000")
    assert tiles["Tokens a second"].note == "200 µs a step · at position 40"
    dots = shown(window, "Deploy").by_size.figure.dots
    assert sorted((dot.x, dot.y) for dot in dots) == [(1, 150), (40, 200)]


def test_the_kernels_are_those_of_a_step_or_of_the_prompt(window):
    window.document.set_profile(Profile([generated()]), None)
    view = shown(window, "Kernels")
    assert (view.times.figure.title, [bar.name for bar in view.times.figure.bars]) == ("Step time by kernel", ["gemv"])
    view.phase.activated.emit(1)
    assert (view.times.figure.title, [bar.name for bar in view.times.figure.bars]) == (
        "Prompt time by kernel",
        ["gemm"],
    )
    assert view.phase.currentText() == "A prompt of 32 tokens"
    assert view.summary.text().endswith("a whole prompt takes 8.00 ms.")


def test_a_finding_on_the_prompt_opens_the_prompt(window):
    window.document.set_profile(Profile([run := generated()]), None)
    finding = next(each for each in findings(run, [run]) if each.text.startswith("In the prompt, the costliest kernel"))
    window.document.reveal(finding.evidence, Selection(problem=finding.problem))
    assert window.views["Kernels"].times.figure.title == "Prompt time by kernel"
    window.document.reveal("Kernels", Selection(problem="gemv"))
    assert window.views["Kernels"].times.figure.title == "Step time by kernel"


def test_a_kv_cache_takes_the_place_of_the_sizes_that_count_tokens(qtbot, window, tmp_path):
    onnx.save(decoders.decoder(decoders.GroupedQuery), tmp_path / "decoder.onnx")
    open_model(qtbot, window, tmp_path / "decoder.onnx")
    window.sidebar.symbols["sequence"].setText("1")
    window.options.controls["kv_cache"].set_state("64")
    window.options.controls["new_tokens"].set_state("5")
    assert [name for name, field in window.sidebar.symbols.items() if field.isEnabled()] == ["batch"]
    job = window.request().job
    assert (job.options.dim_params, job.options.kv_cache, job.checks.tokens) == ({"batch": 1}, 64, (None, 5))
    window.options.controls["kv_cache"].set_state("")
    assert all(field.isEnabled() for field in window.sidebar.symbols.values())
