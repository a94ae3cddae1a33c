"""Descriptions appear where users meet the names."""

import dataclasses

import pytest
from PySide6.QtCore import QSettings, Qt
from PySide6.QtWidgets import QWidget

from passlens.descriptions.configs import CPU_MATMUL, GPU_MATMUL
from passlens.descriptions.passes import OPTIONAL_PASSES, PASSES
from passlens.descriptions.spans import BUILD_STEPS, MEASURE_SPANS
from passlens.descriptions.stages import STAGE_TEXTS
from passlens.profile import file
from passlens.profile.record import Stage
from passlens.profile.record.capabilities import MIGRAPHX
from passlens_app import resources
from passlens_app.presentation import kernels, passes, variants
from passlens_app.presentation.configs import abbreviation_key, readable_config
from passlens_app.presentation.details import details_of
from passlens_app.presentation.report import run_report
from passlens_app.presentation.selection import Selection
from passlens_app.presentation.timeline import timeline
from passlens_app.reports import web
from passlens_app.window.options_dialog import OptionsDialog
from passlens_app.window.settings import Settings


@pytest.fixture(scope="module")
def runs():
    return file.load(next(path for path in resources.examples() if path.name.startswith("vit"))).runs


def places_of_span(run, name):
    """Returns the texts of the details pane, the pass table's tooltips and the timeline's."""
    span = next(span for span in run.spans if span.name == name)
    rows = [each for row in passes.pass_rows(run) for each in (row, *row.children)]
    return [
        " ".join(str(value) for _, value in details_of(run, Selection(span.id)).entries),
        " ".join(passes.PASSES[0].tip(row.item) for row in rows),
        " ".join(block.details for track in timeline(run).tracks for block in track.blocks),
    ]


def test_a_pass_is_described_in_the_details_the_table_the_timeline_and_the_bars(runs):
    bars = " ".join(bar.tip for bar in passes.graph_passes(runs[0]).bars)
    assert all(PASSES["fuse_attention"] in text for text in [*places_of_span(runs[0], "fuse_attention"), bars])
    assert all(BUILD_STEPS[bar.key] in bar.tip for bar in passes.build_by_stage(runs[0]).bars if bar.key)


def test_another_compilers_pass_of_the_same_name_is_not_described(runs):
    other = dataclasses.replace(runs[0], capabilities=MIGRAPHX)
    assert not any(PASSES["fuse_attention"] in text for text in places_of_span(other, "fuse_attention"))
    assert all(MEASURE_SPANS["time_model"] in text for text in places_of_span(other, "time_model"))


@pytest.mark.parametrize(("target", "meanings"), [("cuda:sm_90", GPU_MATMUL), ("cpu", CPU_MATMUL)])
def test_a_configs_fields_are_explained_for_its_target(runs, target, meanings):
    run = dataclasses.replace(runs[1], target=target)
    problem = next(problem for problem in run.problems if problem.family == "matmul")
    row = kernels.candidate_rows(run, problem, "")[0]
    field = row.key.config.removeprefix("v1:").split(",")[0]
    assert (field, meanings["m"]) in details_of(run, row.key).entries
    assert f"{field}: {meanings['m']}" in kernels.CANDIDATES[0].tip(row.item)
    assert f"{field}: {meanings['m']}" in kernels.candidates(run, problem).bars[0].tip


def test_a_stage_has_one_name_on_its_bar_and_in_the_legend(runs):
    assert STAGE_TEXTS.keys() == set(Stage)
    figure = passes.stage_shares(runs[2])
    assert [swatch.meaning for swatch in figure.legend()] == [f"{part.name} {part.caption}" for part in figure.parts]
    assert "kernel building" in [part.name for part in figure.parts]


def test_the_initials_in_short_configs_are_spelt_out():
    configs = "v1:m=64,k=8,warps=4,stages=3,split=2", "v1:m=32,warps=8,tma=1"
    assert abbreviation_key(configs) == "In config names, m/k = tile sizes, w = warps, s = stages, t = tma."
    assert readable_config(configs[1]) == "m=32 warps=8 tma=1"
    assert not abbreviation_key(["v3:64,64,8,32,32"])


def test_a_variant_says_what_its_pass_does(runs):
    row = variants.variant_rows(runs[2])[0]
    assert PASSES[row.item.name] in variants.VARIANTS[0].tip(row.item)
    assert ("The pass", PASSES[row.item.name]) in details_of(runs[2], row.key).entries


def test_the_html_report_has_the_tooltips(qapp, runs):
    page = web.html(dataclasses.replace(run_report(runs[0], runs[:1]), figures=[], evidence={}))
    assert PASSES["fuse_attention"] in page
    assert GPU_MATMUL["k"] in page


def test_passes_are_chosen_from_a_described_list(qtbot, tmp_path):
    qtbot.addWidget(parent := QWidget())
    dialog = OptionsDialog(Settings(QSettings(str(tmp_path / "w.ini"), QSettings.Format.IniFormat)), parent)
    names = dialog.controls["skip_passes"]
    assert names.items.keys() >= OPTIONAL_PASSES.keys()
    assert names.items["find_bands"].text(1) == PASSES["find_bands"]
    names.set_state("split_reduce,fuse_attention")
    names.items["find_bands"].setCheckState(0, Qt.CheckState.Checked)
    names.items["split_reduce"].setCheckState(0, Qt.CheckState.Unchecked)
    assert set(dialog.values()["skip_passes"]) == {"fuse_attention", "find_bands"}


@pytest.mark.parametrize(
    ("command", "flag", "described"), [("build", "--help", True), ("build", "-h", False), ("show", "--help", False)]
)
def test_the_long_help_describes_what_its_command_takes(passlens_command, command, flag, described):
    text = " ".join(passlens_command(command, flag).stdout.replace("│", " ").split())
    assert "Usage" in text
    for line in (PASSES["fuse_attention"], PASSES["fold_norms"], GPU_MATMUL["teams"], CPU_MATMUL["vectors"]):
        assert (line in text) == described
