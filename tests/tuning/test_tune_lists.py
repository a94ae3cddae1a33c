"""Deriving quick-tune lists, and reading a user's."""

import json

import pytest

import passlens
from passlens.architecture import GPUS, cpu_architecture
from passlens.errors import OptionError
from passlens.options import Options
from passlens.profile import file
from passlens.profile.analysis import derive_tune_list
from passlens.profile.record import Outcome, Profile
from passlens.tuning.quick_tune_lists import quick_configs
from tests.support.paths import RELEASE_0_2_0
from tests.support.records import problem, run

AVX2 = cpu_architecture({"avx2"}, 2)
CONFIG = "v1:rows=4,vectors=3,m=96,n=64,k=256"


def derived(*runs, max_length=4, within=0.03):
    return {entry.size_class: entry.configs for entry in derive_tune_list.derive(runs, max_length, within)}


def test_the_heuristics_pick_needs_no_place_on_the_list():
    assert derived(run(problem("p", {"h": 102, "a": 100}))) == {"any": []}
    assert derived(run(problem("p", {"h": 104, "a": 100}))) == {"any": ["a"]}


def test_one_config_that_is_close_for_all_beats_each_problems_winner():
    times = {"h": 200, "a": 100, "b": 150, "c": 102}, {"h": 200, "a": 150, "b": 100, "c": 102}
    both = run(problem("p", times[0]), problem("q", times[1]))
    assert derived(both) == {"any": ["c"]}
    assert derived(both, within=0) == {"any": ["a", "b"]}


def test_a_compromise_is_exchanged_once_there_is_room_for_specialists():
    times = {"h": 200, "a": 100, "b": 190, "c": 110}, {"h": 200, "a": 190, "b": 100, "c": 110}
    both = run(problem("p", times[0]), problem("q", times[1]))
    assert derived(both, max_length=1) == {"any": ["c"]}
    assert derived(both, max_length=2) == {"any": ["a", "b"]}


def test_a_pruned_config_does_not_serve_its_problem():
    both = run(problem("p", {"h": 200, "a": 100, "b": 101}), problem("q", {"h": 200, "a": None, "b": 100}))
    assert derived(both) == {"any": ["b"]}


def test_uses_count_and_neither_a_models_size_nor_its_repeats_do():
    one = run(problem("p", {"h": 150, "a": 100}), problem("q", {"h": 120, "b": 100}, uses=12))
    assert derived(one, max_length=1) == {"any": ["b"]}
    large, small = run(problem("p", {"h": 12_000, "a": 10_000})), run(problem("q", {"h": 13, "b": 10}))
    assert derived(large, large, large, small, max_length=1) == {"any": ["b"]}


def test_the_command_writes_a_list_that_the_tuner_reads(passlens_command, tmp_path):
    measured = run(problem("p", {"h": 200, CONFIG: 100}, size_class="small"), problem("q", {"h": 5}))
    file.save(Profile([measured]), tmp_path / "run.passlens")
    done = passlens_command("tune-list", tmp_path / "run.passlens", "-o", tmp_path / "list.json")
    assert done.returncode == 0, done.stderr
    assert "model.onnx on Test CPU" in json.loads((tmp_path / "list.json").read_text())["origin"]
    options = Options(tune_list=tmp_path / "list.json")
    assert quick_configs(AVX2, "matmul", "small", options) == [CONFIG]
    assert not quick_configs(AVX2, "matmul", "large", options)
    with pytest.raises(OptionError, match=r"list\.json cannot be used.*matmul, small, for sm_90"):
        quick_configs(GPUS["sm_90"], "matmul", "small", options)


@pytest.mark.parametrize("outcome", [Outcome.UNPROMISING, Outcome.OVER_BUDGET, Outcome.PRUNED])
def test_the_command_warns_of_configs_that_a_search_left_untried(command, tmp_path, outcome):
    measured = run(problem("p", {"h": 200, "a": 100, "b": None, "c": None}, failure=outcome))
    file.save(Profile([measured]), tmp_path / "run.passlens")
    status, _, messages = command("tune-list", tmp_path / "run.passlens", "-o", tmp_path / "list.json")
    assert (status or 0, "left 2 configs untried" in messages) == (0, outcome is not Outcome.PRUNED)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_for_any_size_serves_every_class(tmp_path, encoding):
    (tmp_path / "list.json").write_text(json.dumps({"lists": {"matmul": {"any": [CONFIG]}}}), encoding)
    assert quick_configs(AVX2, "matmul", "large", Options(tune_list=tmp_path / "list.json")) == [CONFIG]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Check the path"),
        ("{", "not JSON"),
        ("[]", "lists of configs"),
        ('{"lists": {"matmul": ["v1:rows=4"]}}', "lists of configs"),
        ('{"version": 2, "lists": {}}', "version is 2"),
        ('{"version": "1", "lists": {}}', 'version is "1", and this Passlens reads only the number 1'),
        ('{"lists": {"gemm": {}}}', "not a kernel family"),
        ('{"lists": {"matmul": {"medum": []}}}', "not a size class"),
        ('{"lists": {"reduce": {"along": ["v1:rows=0"]}}}', "at least 1"),
    ],
)
def test_a_faulty_list_is_refused_with_its_cause(tmp_path, text, message):
    if text:
        (tmp_path / "list.json").write_text(text)
    with pytest.raises(OptionError, match=message):
        quick_configs(AVX2, "matmul", "any", Options(tune_list=tmp_path / "list.json"))


@pytest.mark.parametrize(("text", "message"), [(None, "Cannot open the quick-tune list"), ("[", "not JSON")])
def test_eager_mode_refuses_a_faulty_list_too(tmp_path, text, message):
    if text:
        (tmp_path / "list.json").write_text(text)
    model = RELEASE_0_2_0 / "quantised.onnx"
    with pytest.raises(OptionError, match=message):
        passlens.compile(model, target="cpu", mode="eager", tune_list=tmp_path / "list.json")
