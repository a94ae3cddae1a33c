"""The window's views of a run with a KV cache."""

from passlens.profile.record import Profile
from passlens.profile.text.findings import findings
from passlens_app.presentation.selection import Selection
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
