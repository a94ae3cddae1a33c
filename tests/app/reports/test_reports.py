"""`passlens report`, on the recorded GPU example and on a run with awkward names."""

import csv
import html
import io
import json
import os
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from PySide6.QtGui import QImage, QRawFont, QTextLayout
from rich.console import Console

from passlens.profile import file
from passlens.profile.advice import first_run
from passlens.profile.analysis import kernels
from passlens.profile.analysis.kernels import KernelSummary
from passlens.profile.private_names import public_command, public_words
from passlens.profile.record import OutputCheck, Profile, Variant, Verdict, Verification
from passlens_app import resources
from passlens_app.charts.fonts import font
from passlens_app.cli import main
from passlens_app.files import file_name
from passlens_app.opening import open_runs
from passlens_app.presentation.configs import short_config
from passlens_app.presentation.kernels import candidates, launches_cell, launches_text
from passlens_app.presentation.report import run_report
from passlens_app.terminal.profiles import Detail, print_profile
from tests.support import migraphx_logs, records, tensorrt_logs

EXAMPLE = resources.examples()[0]
NAME = '=1+1 <script>alert("x")</script> & ../\x07'


@pytest.fixture
def report(qapp, monkeypatch, tmp_path):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")

    def run(source, name, *words, status=0):
        with pytest.raises(SystemExit) as ending:
            main(["report", str(source), "-o", str(tmp_path / name), *words])
        assert ending.value.code == status
        return tmp_path / name

    return run


@pytest.fixture
def awkward(tmp_path):
    run = records.run(records.problem(NAME, {NAME: 2.0, "b": 1.5, "c": None}), name=NAME, passes={NAME: 1.0})
    file.save(Profile([run]), tmp_path / "awkward.passlens")
    return tmp_path / "awkward.passlens"


def svg_text(path):
    return " ".join(" ".join(ElementTree.parse(path).getroot().itertext()).split())


def test_a_sheet_is_drawn_with_no_display(passlens_command, tmp_path):
    bare = {name: value for name, value in os.environ.items() if "DISPLAY" not in name and "QT_" not in name}
    done = passlens_command("report", EXAMPLE, "-o", tmp_path / "sheet.png", env=bare)
    assert done.returncode == 0, done.stderr
    assert QImage(tmp_path / "sheet.png").width() == 1920


def test_the_sheet_has_the_core_charts_and_says_how_to_repeat_the_run(report):
    run = next(run for run in file.load(EXAMPLE).runs if run.label == "max")
    text = svg_text(report(EXAMPLE, "sheet.svg", "--run", "max"))
    charts = "Kernel builds", "Inference time by kernel", "Skipped configs by reason", "Compile time against"
    about = run.model.sha256, run.hardware.device, run.command, f"triton {run.versions['triton']}", "passed against"
    assert [words for words in (*charts, *about) if words not in text] == []
    assert "measured ceilings" in svg_text(report(EXAMPLE, "roof.svg", "--chart", "roofline", "--dark"))


def test_the_pdf_has_pages_of_real_text(report):
    data = report(EXAMPLE, "report.pdf").read_bytes()
    assert len(re.findall(rb"/Type /Page\b", data)) > 2
    assert b"/ToUnicode" in data
    assert b"/Subtype /Image" not in data


def test_the_page_stands_alone_and_names_stay_text(report, awkward):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, pairs: tags.append((tag, dict(pairs))), texts.append
    parser.feed(report(awkward, "report.html").read_text())
    assert NAME in texts
    assert sum(tag == "svg" for tag, _ in tags) >= 4
    assert not [tag for tag, attributes in tags if tag == "script" or "src" in attributes]
    links = {attributes["href"] for _, attributes in tags if "href" in attributes}
    assert links
    assert links <= {f"#{attributes['id']}" for tag, attributes in tags if tag == "figure"}
    assert '<script>alert("x")</script>' in svg_text(report(awkward, "sheet.svg"))
    assert file_name(f"../{NAME}.onnx") == "1-1-script-alert-x-script"


def test_csv_has_raw_figures_and_no_formulas(report, awkward):
    rows = list(csv.DictReader(report(awkward, "t.csv", "--table", "candidates").open()))
    assert [(row["Problem"], row["Config"], row["Time (µs)"]) for row in rows] == [
        (f"'{NAME}", "b", "1.5"),
        (f"'{NAME}", f"'{NAME}", "2.0"),
    ]


def test_a_csv_of_several_logs_has_the_rows_of_one_that_measured_them(command, tmp_path):
    logs = {"timed.log": migraphx_logs.log(), "built.log": tensorrt_logs.POLYGRAPHY}
    for name, text in logs.items():
        (tmp_path / name).write_text(text)
    for order in (list(logs), list(logs)[::-1]):
        _, _, said = command("report", *(tmp_path / name for name in order), "-o", tmp_path / "t.csv")
        assert "layernorm_kernel" in [row["Kernel"] for row in csv.DictReader((tmp_path / "t.csv").open())]
        assert "The table is that of timed.log" in said


@pytest.mark.parametrize("name", ["sheet.svg", "page.html"])
def test_a_report_opens_with_the_conclusion_and_actions_that_cite_its_charts(report, tmp_path, name):
    (log := tmp_path / "run.log").write_text(migraphx_logs.log())
    (run,) = open_runs([log]).runs
    path, made = report(log, name), run_report(run, [run])
    text = svg_text(path) if name == "sheet.svg" else html.unescape(path.read_text())
    first, second, third = made.opening.top
    order = [made.opening.conclusion[:60], first.text, first.command_line, second.text, third.text, "kernel building"]
    places = [text.index(words) for words in order]
    assert places == sorted(places)
    assert "/models" not in text
    assert [f"See “{made.evidence[action.why].title}”" in text for action in made.opening.top] == [True] * 3


def test_a_sweeps_report_is_of_the_run_to_deploy_and_its_first_charts_follow_the_time():
    runs = [records.run(records.problem("p", {"h": us})) for us in (100.0, 50.0, 200.0)]
    for run, precision in zip(runs, ("native", "fp16", "bf16"), strict=True):
        run.options["precision"] = precision
        run.verification = Verification(Verdict.PASSED, outputs=[OutputCheck("y", True, 1e-4, 1e-4, 1.0)])
    assert first_run(runs) is runs[1]
    assert "fp16" in run_report(runs[1], runs).opening.conclusion
    longest = max(file.load(EXAMPLE).runs, key=lambda run: run.compile_s)
    assert not [each for each in run_report(longest, [longest]).figures[:5] if "by pass" in each.title]


def test_a_winner_that_is_not_the_fastest_bar_is_explained():
    run = records.run(problem := records.problem("p", {"h": 10.1, "other": 10.0}))
    assert "not the fastest" not in candidates(run, problem).caption
    problem.candidates[0].selected, problem.candidates[1].selected = True, False
    assert "within the noise" in candidates(run, problem).caption


def test_a_commands_font_draws_each_letter_as_itself_so_that_a_pdf_can_be_copied(qapp):
    text, face = "--shapes=x:1x3x8 -> A-B", font(literal=True).qt
    layout = QTextLayout(text, face)
    layout.beginLayout()
    layout.createLine()
    layout.endLayout()
    assert layout.glyphRuns()[0].glyphIndexes() == QRawFont.fromFont(face).glyphIndexesForString(text)


def test_the_trace_has_every_span_in_its_track(report):
    run = max(file.load(EXAMPLE).runs, key=kernels.candidate_count)
    events = json.loads(report(EXAMPLE, "trace.json", "--run", run.label).read_text())["traceEvents"]
    events = [event for event in events if event["pid"] == 1]  # the next process is an inference
    lanes = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    found = sorted((lanes[event["tid"]], event["ts"], event["name"]) for event in events if event["ph"] == "X")
    assert found == sorted((span.lane, round(span.start * 1e6), span.name) for span in run.spans)


@pytest.mark.parametrize(
    ("name", "words", "said"),
    [
        ("r.docx", [], ".png"),
        ("r.png", ["--run", "9"], "There is no run '9'"),
        ("r.png", ["--chart", "pie"], "roofline"),
        ("r.pdf", ["--table", "passes"], "--table with a .csv"),
        ("missing/r.html", [], "Cannot write"),
    ],
)
def test_bad_requests_are_refused_with_the_remedy(report, awkward, capsys, name, words, said):
    assert not report(awkward, name, *words, status=2).exists()
    assert said in capsys.readouterr().err


def test_short_configs_tell_persist_from_peel():
    tile = "v1:m=128,n=192,k=64,warps=8,stages=4"
    labels = [short_config(f"{tile},{field}") for field in ("split=2", "tma=2,persist=1", "peel=1")]
    assert labels == [f"m128 n192 k64 w8 s4 {end}" for end in ("split2", "t2 persist1", "peel1")]


def test_the_gain_of_several_variants_leaves_out_the_drift_between_their_ab_timings():
    run = records.run(records.problem("a", {"x": 1.0}))
    run.variants = [
        Variant("fold_norms", is_added=True, kept=True, before_us=100.0, after_us=90.0),
        Variant("fold_upsampling", is_added=True, kept=True, before_us=100.0, after_us=90.0),
    ]
    assert any(finding.text.endswith("it is 19.0% faster.") for finding in run_report(run, [run]).opening.findings)


def test_variants_reach_the_findings_the_terminal_and_a_table():
    run = records.run(records.problem("a", {"x": 1.0}))
    run.variants = [
        Variant("fold_norms", is_added=True, kept=True, before_us=100.0, after_us=96.0),
        Variant("merge_products", is_added=False, before_us=96.0, after_us=99.0),
    ]
    report = run_report(run, [run])
    sentence = "Max mode tried 2 variants of the whole model: compiled with fold_norms, it is 4.0% faster."
    assert sentence in [finding.text for finding in report.opening.findings]
    assert "Variants of the model" in [listing.title for listing in report.listings]
    out = Console(record=True, width=120, file=io.StringIO())
    print_profile(out, [run], Detail.TABLES)
    assert "without merge_products 96.0 µs 99.0 µs +3.1% dropped: no faster" in " ".join(out.export_text().split())


def test_split_k_launches_are_explained_when_one_zero_fill_serves_all_uses():
    row = KernelSummary(records.problem("a", {"v1:split=4": 1.0}, uses=5), "a", 11, None, None)
    assert launches_cell(row) == "5 × 2 + 1"
    assert "split-K" in launches_text(row)


def test_a_page_and_its_findings_say_why_a_kernel_has_more_launches_than_uses(report, tmp_path):
    run = records.run(records.problem("a", {"v1:split=4": 1.0}, uses=5))
    run.launches *= 3
    file.save(Profile([run]), path := tmp_path / "split.passlens")
    page = report(path, "page.html").read_text()
    assert "15 (split-K: 5 × 3)" in page
    assert "in 15 launches (split-K takes 3 launches per use)" in page
    assert next(csv.DictReader(report(path, "kernels.csv").open()))["Launches"] == "15"


def test_a_pdf_links_each_action_to_the_chart_with_its_evidence(report):
    runs = file.load(EXAMPLE).runs
    made = run_report(first_run(runs), runs)
    cited = {action.source.kind: made.evidence[action.why].title for action in made.opening.top}
    assert cited["pins"] == "Tuning cost and gain"
    content = report(EXAMPLE, "report.pdf").read_bytes().replace(b"\0", b"")
    links = re.findall(rb"/Subtype /Link.*?/Dest\W*(chart-\d+)", content, re.DOTALL)
    titles = ["the tiles", *(figure.title for figure in made.figures)]
    assert [titles[int(link.removeprefix(b"chart-"))] for link in links] == list(cited.values())
    assert all(content.count(link + b")") > 1 for link in links)  # its target has the name too


def test_a_reports_commands_lose_their_folders_and_keep_their_meaning():
    command = ["passlens", "profile", "/home/me/-a.onnx", "--input-value", "/embed/Gather_0=1", "--inputs", "/a/b.npz"]
    public = ["passlens", "profile", "./-a.onnx", "--input-value", "/embed/Gather_0=1", "--inputs", "b.npz"]
    assert public_words(command) == public
    assert public_command(records.run(command=" ".join(command))).split() == public
