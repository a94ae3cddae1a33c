"""The terminal opens with the answer and up to three actions, and the commands that it prints run."""

import json
import subprocess

from passlens.profile import file
from passlens.profile.record import Profile
from passlens_app import resources
from passlens_app.presentation.advice import shell_line, shell_lines
from tests.support import migraphx_logs
from tests.support.graphs import Model

AWKWARD = ["it's $(echo a)  b;c", "", "~", "a\nb\x1b[2J!", "--shapes=" + "x:1x3 'y'," * 30, "é\\"]


def read_by_a_shell(line):
    """Returns the words that bash makes of a line."""
    done = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True)
    return done.stdout.decode().split("\0")[:-1]


def test_a_shell_reads_back_the_words_of_a_printed_command():
    assert shell_line(AWKWARD).isprintable()
    assert read_by_a_shell(shell_line(AWKWARD)) == AWKWARD
    lines = shell_lines(AWKWARD, lambda line: len(line) <= 40)
    assert max(map(len, lines)) <= 40
    assert read_by_a_shell("\n".join(lines)) == AWKWARD


def test_a_sweep_is_one_screen_that_opens_with_the_mode_to_use(command):
    (example,) = (path for path in resources.examples() if "resnet" in path.name)
    lines = command("show", example)[1].splitlines()
    assert lines[1].startswith("Use max.")
    assert len(lines) < 45
    assert lines[-1].startswith("Add --details for")
    assert "Passes (wall time)" in command("show", example, "--details")[1]


def test_three_actions_are_printed_and_json_has_them_all(command, tmp_path):
    (log := tmp_path / "run.log").write_text(migraphx_logs.log())
    (run,) = json.loads(command("show", log, "--json")[1])["runs"]
    text = command("show", log)[1]
    lines = text.splitlines()
    assert " ".join(" ".join(lines[1 : lines.index("")]).split()) == run["conclusion"]
    printed = [read_by_a_shell(line) for line in lines if line.startswith(("   env ", "   migraphx-driver "))]
    assert printed == [action["command"] for action in run["actions"][:3]]
    assert "1 more action" in text
    assert run["actions"][3]["text"] in command("show", log, "--details")[1]


def test_a_printed_command_runs_and_diff_finds_its_action(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    m, base, new = Model(), tmp_path / "a run.passlens", tmp_path / "new.passlens"
    model = m.save(tmp_path / "it's $HOME; a model.onnx", m.Relu(m.input(4, 8)))
    out = command("profile", model, "--target", "cpu", "--mode", "eager", "--compile-only", "-o", base)[1]
    assert read_by_a_shell(out.splitlines()[-1].partition(": ")[2]) == ["passlens", "show", str(base), "--details"]

    (run,) = file.load(base).runs
    built = next(span.end for span in run.spans if span.name == "compile_kernels")
    for span in run.spans:  # as if building had taken 100 s longer
        span.start, span.end = (time + 100 * (time >= built) for time in (span.start, span.end))
    run.compile_s += 100
    file.save(Profile([run]), base)
    (line,) = (line for line in command("show", base)[1].splitlines() if "--cache" in line)
    program, *words = read_by_a_shell(line)
    assert (program, [command(*words, "-o", new)[0] for _ in range(2)]) == ("passlens", [0, 0])
    assert file.load(new).runs[0].cache == "warm"
    assert "Tried: Keep a cache. Expected: compile" in command("diff", base, new)[1]
