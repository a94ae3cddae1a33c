"""Attribution, the verdict, the gate, and the comparison's view and report."""

import copy
import itertools
import json

import pytest

from passlens.errors import OptionError, ProfileError
from passlens.profile import file
from passlens.profile.diff.comparison import Comparison, pair_runs
from passlens.profile.diff.gate import Limit
from passlens.profile.record import Outcome, Profile, RunState, Span, Stage, Verdict, Verification
from passlens.profile.text import diff_tables, gate_messages
from passlens.profile.text.cause_rows import cause_rows
from passlens.profile.text.differences import differences
from passlens.profile.text.verdict import verdict
from passlens_app.opening import open_runs
from tests.support import migraphx_logs as logs
from tests.support.records import problem, run

TIMES = {"h": 1000, "a": 900, "b": 950}
MORE = {f"c{number}": 800 + number for number in range(20)}


def cached():
    result = run(problem("p", {"a": 900}, build_s=0.0), cache="warm")
    result.problems[0].candidates[0].outcome = Outcome.CACHED
    return result


# A candidate takes 1 s on one of two builders, and 0.1 s on the device. The baseline takes 2.8 s.
BASE = run(problem("p", TIMES))
CHANGED = {
    "more candidates": (run(problem("p", TIMES | MORE)), 12),
    "slower candidates": (run(problem("p", TIMES, build_s=3)), 3),
    "more time in skipped configs": (run(problem("p", TIMES | dict.fromkeys(MORE), failure=Outcome.TIMEOUT)), 10),
    "more or costlier kernels": (run(problem("p", TIMES), problem("q", TIMES)), 1.8),
    "slower pass simplify": (run(problem("p", TIMES), passes={"simplify": 5}), 4),
    "new pass hoist": (run(problem("p", TIMES), passes={"simplify": 1, "hoist": 2}), 2),
    "less parallelism in tuning": (run(problem("p", TIMES), builders=1), 1.5),
    "cache state": (cached(), -1.7),
    "outside any pass": (run(problem("p", TIMES), compile_s=4.8), 2),
}


@pytest.mark.parametrize("title", CHANGED)
def test_one_change_is_given_to_its_one_cause(title):
    new, seconds = CHANGED[title]
    assert [(c.title, c.seconds) for c in cause_rows(Comparison(BASE, new))] == [(title, pytest.approx(seconds))]


def test_problems_of_one_name_are_told_apart_across_both_runs():
    old, new = problem("p", TIMES), problem("q", TIMES)
    new.name, old.kernel, new.kernel = old.name, "gemm_add", "gemm_relu"
    listings = diff_tables.listings(Comparison(run(old), run(new)))
    for title in (diff_tables.PROBLEMS, diff_tables.KERNELS):
        assert {change.name for change in listings[title]} == {"p (gemm_add)", "p (gemm_relu)"}


def test_the_parts_add_up_largest_first_and_mirror_when_the_runs_are_exchanged():
    for (a, _), (b, _) in itertools.permutations(CHANGED.values(), 2):
        forth, back = ([cause.seconds for cause in Comparison(*pair).causes] for pair in ((a, b), (b, a)))
        assert sum(forth) == pytest.approx(b.compile_s - a.compile_s)
        assert forth == sorted(forth, key=abs, reverse=True)
        assert sorted(forth) == pytest.approx(sorted(-seconds for seconds in back))


def test_pins_are_not_taken_for_a_shorter_list():
    pinned = run(problem("p", {"x": 1.0}), options={"pins": {"p": "x"}})
    tuned = run(problem("p", {"x": 1.0, "y": 2.0, "z": 3.0}, build_s=5.0))
    assert "the pins differ, and the candidates built went from 3 to 1" in verdict(Comparison(tuned, pinned))


def test_the_verdict_names_the_list_its_winners_and_the_latency():
    assert verdict(Comparison(BASE, CHANGED["more candidates"][0])) == (
        "Compile time is 5.3x longer: the quick-tune list grew from 2 to 22 configs; "
        "1 of the new configs won; latency is 11% lower."
    )
    assert (
        verdict(Comparison(BASE, BASE))
        == "Compile time is within the noise (+0%); latency is within the noise (+0.0%)."
    )


def test_the_verdict_says_why_the_problems_are_other_ones():
    new = run(problem("q", TIMES, build_s=3), options={"precision": "fp16"})
    assert "with another precision, there are more or costlier kernels" in verdict(Comparison(BASE, new))


def test_a_slow_pass_is_traced_to_its_child():
    old, new = copy.deepcopy(BASE), copy.deepcopy(CHANGED["slower pass simplify"][0])
    for each, seconds in ((old, 0.5), (new, 4.4)):
        each.spans.append(Span(9, 0, "main", "fold", Stage.OPTIMISE, 0, seconds))
    new.versions["triton"] = "9"
    assert "the pass simplify took 4.00 s more, mostly in fold" in verdict(Comparison(old, new))
    assert differences(Comparison(old, new)) == {"version of triton": ("none", "9")}


def logged(tmp_path, name, *arguments, **options):
    (tmp_path / name).write_text(logs.log(*arguments, **options))
    return tmp_path / name


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "Compile time is 7.9x longer: the quick-tune list grew from 12 to 96 configs; 2 of the new configs won"),
        ({"level": 1}, "Compile time is 7.9x longer: the quick-tune list grew from 12 to 96 configs"),
        (
            {"level": 0},
            "Compile time is 7.9x longer: the pass gpu::compile_ops took 185 s more; skipped configs went from 3 to 12",
        ),
        ({"level": 0, "passes": False}, "The whole command took 7.4x longer: skipped configs went from 3 to 12"),
    ],
)
def test_two_logs_tell_as_much_as_they_hold(tmp_path, options, expected):
    paths = (
        logged(tmp_path, "a.log", **options),
        logged(tmp_path, "b.log", 96, 4, (3, 40, 70), 210_940, 1.94, **options),
    )
    comparison = Comparison(*open_runs(paths).runs)
    assert verdict(comparison) == f"{expected}; latency is 3% lower."
    assert sum(cause.seconds for cause in comparison.causes) == pytest.approx(185 * options.get("passes", True))


def breach(limit, new, base=BASE):
    return gate_messages.breach(Limit.parse(limit), Comparison(base, new))


def test_a_limit_trips_on_a_rise_beyond_both_it_and_the_noise():
    slower = run(problem("p", TIMES), passes={"simplify": 2.4})
    assert "+50.0%" in breach("compile-time=20%", slower)
    assert breach("compile-time=1s", slower)
    assert not breach("compile-time=51%", slower)
    assert not breach("compile-time=0%", BASE, slower)
    assert not breach("compile-time=0%", run(problem("p", TIMES), passes={"simplify": 1.4}))
    assert breach("latency=5%", run(problem("p", {"h": 1000})))
    assert not breach("latency=5%", run(problem("p", {"h": 1000}), jitter=0.1))
    assert breach("skipped=19", CHANGED["more time in skipped configs"][0])
    assert not breach("skipped=20", CHANGED["more time in skipped configs"][0])


def test_a_slower_machine_is_noise_and_a_little_more_work_is_not():
    passes = dict.fromkeys("abcdef", 10)
    base = run(problem("p", TIMES), passes=passes)
    assert not breach("compile-time=5%", run(problem("p", TIMES), passes=dict.fromkeys(passes, 12.5)), base)
    assert breach("compile-time=5%", run(problem("p", TIMES), passes=passes | {"a": 25}), base)
    assert breach("compile-time=1%", run(problem("p", TIMES | {"c": 990, "d": 990}), passes=passes), base)


def test_a_limit_that_cannot_be_checked_or_read_is_an_error():
    with pytest.raises(ProfileError, match="not measured"):
        breach("latency=5%", run(problem("p", TIMES), latency=None))
    with pytest.raises(ProfileError, match="did not finish"):
        breach("skipped=0", run(problem("p", TIMES), state=RunState.FAILED, compile_s=None))
    for text in ("latency", "latency=5", "speed=5%", "skipped=5%", "compile-time=-1%", "latency=nan%"):
        with pytest.raises(OptionError, match="compile-time=20%"):
            Limit.parse(text)


def test_sweeps_pair_by_mode():
    old, new = ([run(problem("p", TIMES), mode=mode) for mode in modes] for modes in (("eager", "max"), ("max",)))
    assert [(pair.base.mode, pair.new.mode) for pair in pair_runs(old, new)] == [("max", "max")]


def sized(batch, precision="native", times=TIMES):
    options = {"mode": "balanced", "precision": precision, "dim_params": {"batch": batch}}
    return run(problem("p", times), options=options, shapes={"x": [batch, 3]})


def test_runs_of_another_precision_pair_by_size():
    pairs = pair_runs([sized(1), sized(8)], [sized(8, "fp16"), sized(1, "fp16")])
    assert [(pair.base.shapes["x"][0], pair.new.shapes["x"][0]) for pair in pairs] == [(8, 8), (1, 1)]
    assert differences(Comparison(sized(1), sized(8)))["input shapes"] == ("x 1x3", "x 8x3")


def test_the_gate_names_the_size_that_failed(passlens_command, tmp_path):
    file.save(Profile([sized(1), sized(8), sized(8, "fp16")]), tmp_path / "old.passlens")
    file.save(Profile([sized(1), sized(8, times={"h": 2000})]), tmp_path / "new.passlens")
    done = passlens_command("diff", "old.passlens", "new.passlens", "--fail-on", "latency=5%", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith("error: model.onnx · balanced · cpu · batch 8: latency")
    assert "cpu · batch 1  →  model.onnx" in done.stdout
    assert "Only in old.passlens: model.onnx · balanced · cpu · batch 8 · fp16" in done.stdout


def test_folders_compare_model_by_model(passlens_command, tmp_path):
    def save(name, model, times=TIMES, **fields):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        file.save(Profile([run(problem("p", times), name=model, **fields)]), tmp_path / f"{name}.passlens")

    def diff(*words):
        return passlens_command("diff", tmp_path / "old", tmp_path / "new", "--fail-on", "compile-time=20%", *words)

    save("old/a", "a.onnx"), save("old/b", "b.onnx"), save("new/a", "a.onnx"), save("new/c", "c.onnx")
    missing = diff()
    assert (missing.returncode, "Cannot check b.onnx" in missing.stderr) == (2, True)
    save("new/renamed", "b.onnx", TIMES | MORE)
    done = diff("--json", "-o", tmp_path / "report.html")
    diff_tables = json.loads(done.stdout)
    assert (done.returncode, len(diff_tables["comparisons"]), len(diff_tables["only_in_new"])) == (1, 2, 1)
    assert [failure[:6] for failure in diff_tables["failures"]] == ["b.onnx"]
    assert "the quick-tune list grew from 2 to 22" in (tmp_path / "report.html").read_text()
    save("new/renamed", "b.onnx", verification=Verification(Verdict.FAILED))
    assert diff().returncode == 1
    save("new/renamed", "b.onnx")
    assert diff().returncode == 0


def test_the_view_compares_two_runs_or_a_run_and_a_file(qtbot, tmp_path):
    from passlens_app.reports.writing import write_report
    from passlens_app.window.document import Document
    from passlens_app.window.views.compare import CompareView

    diff_tables = Document()
    view = CompareView(diff_tables)
    qtbot.addWidget(view)
    view.show()
    diff_tables.set_profile(Profile([BASE]), None)
    assert view.comparison is None
    runs = [BASE, CHANGED["more candidates"][0], CHANGED["slower candidates"][0]]
    diff_tables.set_profile(Profile(runs), None)
    view.new_box.activated.emit(1)
    assert "grew from 2 to 22" in view.summary.text()
    view.base_box.activated.emit(1)
    assert (view.comparison.base, view.comparison.new) == (runs[2], runs[1])
    view.tables[1].view.setCurrentIndex(view.tables[1].model.index(0, 0))
    assert diff_tables.selection.problem == "p"

    view.open_baseline(tmp_path / "absent.log")
    qtbot.waitUntil(lambda: "Check the path" in view.message.text())
    view.open_baseline(logged(tmp_path, "old.log"))
    qtbot.waitUntil(lambda: view.comparison.base.source is not None)
    assert "MIGraphX log old.log" in view.source.text()
    assert "old.log" not in view.caveats.text()
    assert view.causes.grab().width() > 0
    with qtbot.waitSignal(diff_tables.report_wanted) as wanted:
        view.save_button.click()
    for name, magic in (("a.pdf", b"%PDF"), ("a.png", b"\x89PNG")):
        write_report(wanted.args[0], tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(magic)
