"""Traces of a real PyTorch. What is read from each is compared with the totals that PyTorch printed."""

import json
import lzma
import re
import tracemalloc
from collections import Counter
from fnmatch import fnmatchcase

import pytest

from passlens.compilers.torch import messages, phases, trace
from passlens.descriptions.torch_phases import PHASES
from passlens.errors import ProfileError
from passlens.profile import file
from passlens.profile.advice import advise
from passlens.profile.advice.rules.torch_compile import advise_torch
from passlens.profile.analysis import passes
from passlens.profile.diff.changes import kernel_changes
from passlens.profile.record import RunState
from passlens.profile.record.frames import Fallback
from passlens.profile.text import frame_notes
from passlens_app.opening import open_runs
from tests.support.paths import TORCH_TRACES

CPU = TORCH_TRACES / "cpu-2.13"
H100, TUNED, LIVE = (TORCH_TRACES / f"h100-{name}2.11" for name in ("", "max-autotune-", "live-max-"))
TROUBLES = TORCH_TRACES / "troubles-2.13"


def text_of(folder, pattern="dedicated*"):
    return lzma.decompress(next(folder.glob(pattern)).read_bytes()).decode()


def only_run(*paths):
    (run,) = open_runs(paths).runs
    return run


def printed_totals(folder):
    return json.loads(re.search(r'^\{".*', (folder / "times.txt").read_text(), re.MULTILINE)[0])


def seconds_in(run, name):
    return sum(span.seconds for span in run.spans if span.name == name)


def stretched(text, factor):
    """Returns a trace in which everything took `factor` times as long."""
    first = float(re.search(r'"ts": ([\d.]+)', text)[1])
    return re.sub(r'"ts": ([\d.]+)', lambda found: f'"ts": {first + factor * (float(found[1]) - first)}', text)


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in TORCH_TRACES.glob("*/times.txt")), ids=lambda x: x.name
)
def test_times_agree_with_pytorchs_totals(folder):
    run, totals = only_run(folder), printed_totals(folder)
    assert run.state is RunState.FINISHED
    assert sum(frame.seconds for frame in run.frames) == pytest.approx(totals["total_wall_time"], rel=0.01)
    assert passes.remainder(run) == pytest.approx(0, abs=1e-3)
    assert seconds_in(run, "Inductor: joint graph passes") == pytest.approx(
        totals["_recursive_joint_graph_passes"], rel=0.02
    )
    assert seconds_in(run, "async_compile.wait") == pytest.approx(totals["async_compile.wait"], rel=0.02, abs=0.01)
    for event in ("CachingAutotuner.benchmark_all_configs", "addmm_template_autotuning"):
        phases_of_it = [phase.name for phase in PHASES if any(fnmatchcase(event, each) for each in phase.events)]
        assert seconds_in(run, *phases_of_it) >= 0.98 * totals.get(event, 0)
    untimed = "The kernel times and their shares leave out Inductor's C++ kernels, which were not timed."
    assert run.warnings == ([untimed] if folder == CPU else [])


@pytest.mark.parametrize("folder", [H100, TUNED], ids=lambda folder: folder.name)
def test_a_gpus_kernel_times_add_up_to_the_profilers_total(folder):
    run = only_run(folder)
    total_us = float(re.search(r"Self CUDA time total: ([\d.]+)us", (folder / "table.txt").read_text())[1])
    assert sum(launch.time_us for launch in run.launches) == pytest.approx(total_us / 4, rel=0.02)  # of four steps
    assert (run.target, run.hardware.device) == ("cuda:sm_90", "NVIDIA H100 80GB HBM3")


def test_a_gpus_kernels_go_to_the_graph_that_ran_them():
    run = only_run(H100)
    launches = Counter(launch.problem for launch in run.launches)
    assert (launches["addmm"], run.problem("addmm").uses) == (8, 2)  # cuBLAS makes four launches for each call
    norm = "triton_per_fused_native_layer_norm_relu_0"
    assert (launches[norm], launches[f"{norm} #2"]) == (0, 1)  # the recompiled one
    assert run.problem(norm).winner.config == "XBLOCK=1 num_warps=2 num_stages=1"


def test_autotuning_choices_are_candidates_and_rejected_ones_are_skips():
    assert (only_run(TUNED).mode, only_run(TUNED).compiler.setting) == ("max", "max-autotune")
    run = only_run(LIVE)
    up = run.problem("addmm 512x3072, 512x768, 768x3072 f16")
    assert up.winner.config == "triton_mm BLOCK_K=64 BLOCK_M=128 BLOCK_N=128 GROUP_M=8 num_stages=5 num_warps=8"
    assert (len(up.candidates), [launch.problem for launch in run.launches].count(up.id)) == (22, 1)
    skipped = next(candidate for candidate in up.candidates if candidate.outcome.skipped)
    assert skipped.reason == "it needs 262,144 bytes of shared memory, and the limit is 232,448"


def test_graph_breaks_and_recompiles_have_their_reasons_and_lines():
    run = only_run(CPU)
    assert [(frame.label, frame.function, frame.ops) for frame in run.frames] == [
        ("0/0", "forward", 3),
        ("1/0", "forward, after line 11", 2),
        ("0/1", "forward", 3),
        ("1/1", "forward, after line 11", 2),
        ("2/0", "<lambda>", 3),
        ("2/0 backward", "<lambda>", None),
    ]
    ((_, found),) = frame_notes.graph_breaks(run)
    assert (found.place, found.code) == ("user.py:11", 'print("between", end="")')
    assert found.reason == "Failed to trace builtin operator"
    reasons = {frame.recompile_reason for frame in frame_notes.recompiles(run)}
    assert reasons == {"tensor 'x' size mismatch at index 0. expected 32, actual 48"}
    assert (run.mode, run.target, run.cache, run.compiler.version) == ("balanced", "cpu", "cold", "2.13.0+cpu")


def test_frames_that_got_no_code_say_why():
    run = only_run(TROUBLES)
    assert [(frame.id, frame.fallback) for frame in run.frames if frame.fallback] == [
        ("0/2", Fallback.RECOMPILE_LIMIT),
        ("3/0", Fallback.ERROR),
    ]
    assert run.frames[1].recompile_reason == "factor == 'a' (at troubles.py:7)"
    assert (run.state, run.compile_s) == (RunState.FAILED, None)
    assert "this backend takes nothing" in run.error


def test_a_saved_profile_has_the_graphs_and_sources_but_no_folder(tmp_path):
    file.save(open_runs([CPU]), tmp_path / "trace.passlens")
    profile = file.load(tmp_path / "trace.passlens")
    (run,) = profile.runs
    assert run.frames == only_run(CPU).frames
    assert "layer_norm" in profile.artifacts[next(span.ir_after for span in run.spans if span.ir_after)]
    assert "void  kernel(" in profile.artifacts[run.problem("cpp_fused__softmax_0").winner.artifacts["source"]]
    assert not any("/home/ada" in text for text in [repr(run), *map(profile.artifacts.get, profile.artifacts)])


def test_a_profilers_file_joins_the_trace_of_its_process_or_stands_alone():
    log, timed = next(CPU.glob("dedicated*")), CPU / "profiler.json.xz"
    events = json.loads(text_of(CPU, "profiler*"))["traceEvents"]
    durations = [event["dur"] for event in events if event["name"] == "aten::addmm"]
    first_calls, second_calls = sorted(durations[2::2]), sorted(durations[3::2])  # the first step warms up
    for run in (only_run(timed, log), only_run(timed)):
        assert [(launch.name, launch.time_us) for launch in run.launches] == [
            ("addmm", pytest.approx(first_calls[1])),
            ("addmm", pytest.approx(second_calls[1])),
        ]
    assert only_run(timed).compile_s is None
    assert len(open_runs([TROUBLES, timed]).runs) == 2


def test_windows_line_ends_and_a_byte_order_mark_change_nothing(read):
    text = text_of(CPU)
    (plain,), (other,) = read(text), read(text.replace("\n", "\r\n").encode("utf-16"))
    assert (other.frames, other.compile_s, len(other.problems)) == (plain.frames, plain.compile_s, 8)


def test_a_trace_that_is_cut_short_keeps_its_compiles_and_has_no_compile_time(read):
    text = text_of(CPU)
    (run,) = read(text[: len(text) // 2])
    assert (run.state, run.compile_s, run.frames[0]) == (RunState.CANCELLED, None, only_run(CPU).frames[0])
    assert run.error.startswith("the trace ends during compile 0/1")


def test_a_folder_without_a_compile_is_refused(tmp_path):
    (tmp_path / "dedicated_log_torch_trace_x.log").touch()
    with pytest.raises(ProfileError, match="holds no compile"):
        open_runs([tmp_path])


def test_each_rank_of_a_folder_is_a_run(tmp_path):
    for rank, name in ((1, "a"), (0, "b")):
        text = re.sub(r"(?m)^(V.*\] \{.*)\}$", rf'\1, "rank": {rank}}}', text_of(TROUBLES))
        (tmp_path / f"dedicated_log_torch_trace_{name}.log").write_text(text)
    assert [run.source.split(", ")[1] for run in open_runs([tmp_path]).runs] == ["rank 0", "rank 1"]


def test_diff_gates_two_folders(command, tmp_path):
    (tmp_path / "dedicated_log_torch_trace_x.log").write_text(stretched(text_of(CPU), 2))
    status, out, err = command("diff", CPU, tmp_path, "--fail-on", "compile-time=20%")
    assert status == 1
    assert "compile time rose from 94.5 s to 189 s" in err
    assert "Inductor: build kernels" in out
    assert command("diff", tmp_path, CPU, "--fail-on", "compile-time=20%")[0] == 0


def test_diff_puts_what_a_warm_cache_spared_down_to_the_cache(command, tmp_path):
    text = stretched(text_of(CPU), 0.1).replace("_cache_miss", "_cache_hit")
    (tmp_path / "dedicated_log_torch_trace_x.log").write_text(text)
    out = command("diff", tmp_path, CPU)[1]
    assert "longer: the cache was cold, and warm in the baseline" in out
    assert "slower candidates" not in out


def test_diff_reads_no_change_into_what_a_trace_lacks(command, tmp_path):
    (tmp_path / "dedicated_log_torch_trace_x.log").write_text(text_of(H100)[:700_000])
    assert "Compile time is unknown; latency was not measured" in command("diff", H100, tmp_path)[1]
    (tmp_path / "dedicated_log_torch_trace_x.log").write_text(text_of(H100))
    assert kernel_changes(only_run(H100), only_run(tmp_path)) == []  # the second has no profiler's file


def test_show_lists_the_compiles_and_sums_the_phases(command):
    shown = " ".join(command("show", CPU, "--details")[1].split())
    assert "6 compiles, 1 graph break, 2 recompiles" in shown
    assert "Inductor: build kernels kernel building 79.2 s" in shown
    (run,) = json.loads(command("show", CPU, "--json")[1])["runs"]
    assert run["frames"][0]["breaks"][0]["place"] == "user.py:11"


def test_actions_name_pytorchs_own_remedies():
    run = only_run(CPU)
    actions = {action.text: action.how for action in advise(run, [run]).actions}
    assert "fullgraph=True" in actions.pop("Remove the graph break at user.py:11")
    assert "mark_dynamic(tensor, 0)" in actions.pop("Mark dimension 0 of x as dynamic")
    assert "TORCHINDUCTOR_CACHE_DIR" in actions.pop("Keep Inductor's cache")
    assert not actions


def test_a_recompile_after_a_graph_break_is_put_down_to_the_functions_argument():
    run = only_run(H100)
    resumed = next(frame for frame in run.frames if frame.id == "1/1")
    resumed.recompile_reason = "tensor 'hidden' size mismatch at index 1. expected 32, actual 48"
    assert "Mark dimension 0 of x as dynamic" in [action.text for action in advise(run, [run]).actions]


@pytest.mark.parametrize("folder", [CPU, H100], ids=lambda x: x.name)
def test_cuda_graphs_replace_max_autotune_only_on_a_gpu(folder):
    run = only_run(folder)
    run.mode = "max"
    (how,) = [action.how for action in advise_torch(run, [run]) if action.text == "Leave out max-autotune"]
    assert ("reduce-overhead" in how) == (folder == H100)


def test_the_recompile_limit_is_the_first_thing_to_fix(read):
    text = text_of(TROUBLES)
    (run,) = read(text[: text.rindex("\nV", 0, text.index('"compile_id": "3/0"')) + 1])  # before its compile that fails
    first = advise(run, [run]).actions[0]
    assert (first.text, first.metric) == ("Stop scaled from recompiling", "latency_ms")
    assert "recompile_limit" in first.how


def test_memory_does_not_grow_with_a_trace_beyond_its_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(phases, "MAX_SPANS", 10)
    monkeypatch.setattr(trace, "MAX_FRAMES", 6)
    text, peaks = text_of(TROUBLES), []
    for copies in (2, 10):
        (tmp_path / "run.log").write_text(text * copies)
        tracemalloc.start()
        run = only_run(tmp_path / "run.log")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
    assert len(run.frames) == 6
    assert "details of 54 later compiles" in run.unknown


@pytest.mark.parametrize(
    ("text", "cut"),
    [
        ('File "/home/a b/net.py", line 3', 'File "net.py", line 3'),
        ("at /opt/env/lib/site-packages/torch/nn/linear.py:9", "at torch/nn/linear.py:9"),
        ("y = x / 2 + a /b", "y = x / 2 + a /b"),
    ],
)
def test_folders_are_cut_from_messages(text, cut):
    assert messages.without_folders(text) == cut
