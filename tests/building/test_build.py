"""`passlens build`, and `passlens inspect` on what it writes."""

import json

import numpy as np
import pytest

import passlens
from passlens.profile import file
from passlens.profile.record import Profile, Timing, Verdict
from passlens.runtime.saved import container
from tests.support.graphs import Model


def write_model(path, seed=0):
    m = Model(seed=seed)
    m.save(path, m.Relu(m.linear(m.input(5, 96, name="x", declared=["rows", 96]), 96, 120)))
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("build") / "m.onnx")


@pytest.fixture(scope="module")
def profiled(model):
    """A profile with made-up latencies, and the program of each of its runs."""
    programs = []
    for rows, precision, vectors, latency in [
        (2, "fp16", 1, 9),
        (2, "fp16", 2, 5),
        (7, "fp16", 1, 9),
        (7, "bf16", 1, 1),
    ]:
        pins = {"matmul": f"v1:rows=2,vectors={vectors},m=8,n=64,k=32"}
        programs.append(passlens.compile(model, "cpu", "eager", precision, dim_params={"rows": rows}, pins=pins))
        programs[-1].profile.runs[0].latency = Timing([[latency]])
    record = Profile([program.profile.runs[0] for program in programs])
    file.save(record, path := model.with_suffix(".passlens"))
    return path, programs


def test_sizes_share_their_weights_and_inspect_describes_them(command, model, tmp_path):
    path = tmp_path / "m.plx"
    status, printed, _ = command(
        "build", model, "-o", path, "--dim-param", "rows=1,48", "--target", "cpu", "--mode", "eager"
    )
    assert (status, printed) == command("inspect", path)[:2]
    assert (status, "x float32[48, 96]" in printed) == (0, True)
    sizes = json.loads(command("inspect", path, "--json")[1])["sizes"]
    assert [(size["inputs"]["x"]["shape"], size["verification"]) for size in sizes] == [
        ([1, 96], "passed"),
        ([48, 96], "passed"),
    ]
    assert len(container.read(path).header.weights) == 2, "the matrix in one layout, and the bias"
    status, _, message = command("show", path)
    assert (status, "is a saved program, not a profile" in message) == (2, True)
    loaded, x = passlens.load(path), np.random.default_rng(0).random((48, 96), np.float32)
    assert loaded.sizes == [{"x": (1, 96)}, {"x": (48, 96)}]
    (all_rows,), (first_row,) = loaded.run({"x": x}).values(), loaded.run({"x": x[:1]}).values()
    np.testing.assert_allclose(first_row, all_rows[:1], atol=1e-5)


def test_winners_are_those_of_the_fastest_run_of_each_size(command, model, profiled, tmp_path):
    profile, (_, fastest, larger, _) = profiled
    status, _, message = command("build", model, "-o", path := tmp_path / "m.plx", "--winners", profile)
    assert (status, "has runs of bf16 and fp16. Choose one with --precision" in message) == (2, True)
    assert command("build", model, "-o", path, "--winners", profile, "--precision", "fp16")[0] == 0
    header = container.read(path).header
    assert header.binaries == [step.binary for program in (fastest, larger) for step in program.linked.steps]
    assert [size.run.latency_us for size in header.sizes] == [5, 9]
    assert command("build", model, "-o", path, "--winners", profile, "--dim-param", "rows=2")[0] == 0
    assert passlens.load(path).sizes == [{"x": (2, 96)}]


def test_a_profile_of_other_work_is_refused(command, model, profiled, tmp_path):
    def refusal(model, *flags, profile=profiled[0]):
        status, _, message = command("build", model, "-o", tmp_path / "m.plx", "--winners", profile, *flags)
        assert (status, (tmp_path / "m.plx").exists()) == (2, False)
        return message

    assert "is of another model" in refusal(write_model(tmp_path / "m.onnx", seed=1))
    assert "no run of x [3, 96], only of x [2, 96]; x [7, 96]" in refusal(model, "--dim-param", "rows=2,3")
    assert "no run with --target hip:gfx942; its runs have cpu" in refusal(model, "--target", "hip:gfx942")
    record, changed = file.load(profiled[0]), tmp_path / "changed.passlens"
    record.runs[-1].problems[0].winner.artifacts["source"] = "another"
    file.save(record, changed)
    assert "The kernels here are not those" in refusal(model, "--precision", "bf16", profile=changed)
    for run in record.runs:
        run.verification.status = Verdict.FAILED
    file.save(record, changed)
    assert "failed verification" in refusal(model, profile=changed)


def test_nothing_is_saved_over_another_file_or_after_a_failed_check(command, model, tmp_path):
    before, flags = model.read_bytes(), ("--dim-param", "rows=2", "--target", "cpu", "--mode", "eager")
    assert (command("build", model, "-o", model, *flags)[0], model.read_bytes()) == (2, before)
    status, _, message = command(
        "build", model, "-o", tmp_path / "m.plx", *flags, "--precision", "bf16", "--tolerance", "1e-9"
    )
    assert (status, "Nothing was saved" in message, list(tmp_path.iterdir())) == (1, True, [])
    assert "--tolerance" in message


def test_a_tolerance_is_not_offered_for_an_overflow(command, tmp_path):
    m = Model()
    m.save(model := tmp_path / "m.onnx", m.linear(m.linear(m.input(4, 16, name="x"), 16, 16), 16, 16))
    flags = "--input-value", "x=1e6", "--precision", "fp16", "--target", "cpu", "--mode", "eager"
    status, _, message = command("build", model, "-o", tmp_path / "m.plx", *flags)
    assert (status, "NaN or infinity" in message, "--tolerance" in message) == (1, True, False)


def test_it_builds_for_an_amd_gpu_that_is_not_there(command, model, tmp_path):
    flags = "--dim-param", "rows=2", "--target", "hip:gfx942", "--mode", "eager", "--precision", "fp16", "--json"
    status, printed, _ = command("build", model, "-o", path := tmp_path / "m.plx", *flags)
    summary = json.loads(printed)
    assert (status, summary["target"], summary["sizes"][0]["verification"]) == (0, "hip:gfx942", "not_run")
    with pytest.raises(passlens.Error, match=r"m\.plx is built for hip:gfx942"):
        passlens.load(path)
    path.write_bytes(path.read_bytes()[:-1])
    status, _, message = command("inspect", path)
    assert (status, "is cut short" in message) == (2, True)
