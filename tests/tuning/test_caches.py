"""The binary cache and the tuning cache."""

import dataclasses
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
import pytest
from msgspec.structs import replace

import passlens
from passlens.codegen.artifacts import BinaryCache, BuildLog, BuildOptions, Source
from passlens.codegen.binary_cache import NotCached
from passlens.codegen.cache_folder import CacheFolder, EntryKind, key_of
from passlens.platforms.candidate import compile_source
from passlens.profile.record import BENCHMARK_LANE, Outcome
from passlens.runtime.targets import find_target
from passlens.tuning import shared_processes

SOURCE = Source("nothing", "void nothing(void) {}", {}, grid=1)


@pytest.fixture
def store(tmp_path):
    (made := CacheFolder(tmp_path / "cache")).create()
    return made


def run(dense, cache, target="cpu", **options):
    program = passlens.compile(dense[0], target=target, cache=cache, **options)
    return program.profile.runs[0], program.run(dense[1]) if target == "cpu" else None


def lanes(record):
    """Returns the kinds of tuning work that the run did."""
    return {span.lane.split()[0] for span in record.spans} & {"builder", BENCHMARK_LANE}


def winners(record):
    return [problem.winner.config for problem in record.problems]


def options_for(store, **changes):
    return replace(BuildOptions(find_target("cpu").arch, "", cache=BinaryCache(store, "tools")), **changes)


def compiles(source, options):
    """Returns whether the tool chain had to run."""
    compile_source(source, options, log := BuildLog())
    return "clang" in log.stages


def test_a_warm_compile_builds_nothing_benchmarks_nothing_and_starts_no_process(dense, tmp_path, fresh_helpers):
    cold, expected = run(dense, tmp_path)
    assert (cold.cache, lanes(cold)) == ("cold", {"builder", BENCHMARK_LANE})
    shared_processes.stop()
    before = set(psutil.Process().children())
    warm, outputs = run(dense, tmp_path)
    assert set(psutil.Process().children()) <= before
    assert (warm.cache, lanes(warm), winners(warm)) == ("warm", set(), winners(cold))
    kept = [c for _, c in warm.candidates() if c.outcome is not Outcome.PRUNED]
    assert [(c.outcome, c.time_us) for c in kept] == [(Outcome.CACHED, None)] * len(warm.problems)
    np.testing.assert_equal(outputs, expected)


def test_a_winner_of_a_shorter_search_is_not_reused_by_a_longer_one(dense, tmp_path):
    run(dense, tmp_path, mode="eager")
    assert run(dense, tmp_path, mode="eager")[0].cache == "warm"
    assert CacheFolder(tmp_path).usage(EntryKind.WINNERS).entries == 0
    run(dense, tmp_path, tuning_budget=0)
    balanced, _ = run(dense, tmp_path)
    assert (balanced.cache, {c.outcome for _, c in balanced.candidates() if c.selected}) == (
        "partly warm",
        {Outcome.MEASURED},
    )
    assert run(dense, tmp_path, tuning_budget=7)[0].cache == "warm"
    assert BENCHMARK_LANE in lanes(run(dense, tmp_path, threads=3)[0]), "another device"


@pytest.mark.parametrize("kind", [EntryKind.BINARIES, EntryKind.WINNERS])
def test_damaged_entries_are_made_again(dense, tmp_path, kind):
    _, expected = run(dense, tmp_path)
    for number, path in enumerate((tmp_path / kind).glob("?" * 64)):
        data = path.read_bytes()
        path.write_bytes([data[:-9], b"", data[:-1] + bytes([data[-1] ^ 1])][number % 3])
    repaired, outputs = run(dense, tmp_path)
    assert ("builder" if kind is EntryKind.BINARIES else BENCHMARK_LANE) in lanes(repaired)
    np.testing.assert_allclose(*outputs.values(), *expected.values(), rtol=1e-4)
    assert run(dense, tmp_path)[0].cache == "warm"


def test_a_cached_gpu_binary_keeps_its_resources_and_its_assembly(dense, tmp_path):
    profiles = [passlens.compile(dense[0], target="hip:gfx942", mode="eager", cache=tmp_path).profile for _ in range(2)]
    cold, warm = (
        [(c.grid, c.block, c.registers, c.shared_bytes, c.spill_bytes, c.artifacts) for _, c in p.runs[0].candidates()]
        for p in profiles
    )
    assert (warm, profiles[1].runs[0].cache) == (cold, "warm")
    assert "v_mfma" in profiles[1].artifacts[warm[0][-1]["assembly"]]


def test_a_cold_compile_stays_cold_and_leaves_nothing(dense, tmp_path, monkeypatch):
    run(dense, None, mode="eager")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    again, _ = run(dense, None, mode="eager")
    assert all("clang" in candidate.stages for _, candidate in again.candidates())
    assert (again.cache, list(tmp_path.iterdir())) == ("cold", [])


def test_the_key_has_all_that_the_tool_chain_reads_and_no_more(store):
    options = options_for(store)
    assert compiles(SOURCE, options)
    assert not compiles(larger := replace(SOURCE, grid=99), options_for(store, config="another"))
    assert compile_source(larger, options, BuildLog()).grid == 99
    assert compiles(replace(SOURCE, text=SOURCE.text + "int x;"), options)
    assert compiles(SOURCE, options_for(store, opt_level=1))
    assert compiles(SOURCE, options_for(store, arch=dataclasses.replace(options.arch, name="another")))
    with pytest.raises(NotCached):
        compiles(SOURCE, options_for(store, cache=BinaryCache(store, "newer tools", read_only=True)))


def test_processes_share_a_compile_in_flight(store):
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        with store.locked(key := key_of("held")):  # a lock on another entry holds nobody up
            built = list(pool.map(compiles, [SOURCE] * 6, [options_for(store)] * 6))
        assert store.read(EntryKind.BINARIES, key) is None
    assert sum(built) == 1


def test_a_process_killed_while_making_an_entry_holds_nobody_up(store):
    key = key_of("entry")
    code = (
        "import pathlib, sys, time; from passlens.codegen.cache_folder import CacheFolder\n"
        "with CacheFolder(pathlib.Path(sys.argv[1])).locked(sys.argv[2]): print(flush=True); time.sleep(100)"
    )
    with subprocess.Popen([sys.executable, "-c", code, store.path, key], stdout=subprocess.PIPE) as maker:
        maker.stdout.readline()
        previous = signal.signal(signal.SIGALRM, lambda *_: maker.kill())
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with store.locked(key):
            assert maker.wait(10) == -signal.SIGKILL, "the lock held until its owner died"
        signal.signal(signal.SIGALRM, previous)


def test_the_least_recently_used_go_first_and_other_files_stay(store):
    keys = [key_of(number) for number in range(4)]
    store.write(EntryKind.WINNERS, keys[0], b"winner")
    for age, key in enumerate(keys):
        store.write(EntryKind.BINARIES, key, os.urandom(1000))
        os.utime(store.path / EntryKind.BINARIES / key, (0, time.time() - 100 + age))
    (foreign := store.path / EntryKind.BINARIES / "notes.txt").write_text("mine")
    (abandoned := store.path / EntryKind.BINARIES / f"{keys[0]}.abc.part").write_text("half")
    os.utime(abandoned, (0, 0))
    store.read(EntryKind.BINARIES, keys[0])
    store.set_limit(2500)
    assert [store.read(EntryKind.BINARIES, key) is not None for key in keys] == [True, False, False, True]
    assert (store.read(EntryKind.WINNERS, keys[0]), abandoned.exists()) == (b"winner", False)
    store.clear()
    assert (store.usage(EntryKind.BINARIES).entries, foreign.read_text(), store.limit) == (0, "mine", 2500)


def test_a_compile_keeps_the_cache_within_its_limit(dense, store):
    store.set_limit(3000)
    run(dense, store.path)
    assert 0 < sum(store.usage(kind).bytes for kind in EntryKind) <= 3000


def test_a_file_is_no_cache(dense, tmp_path):
    (path := tmp_path / "file").write_text("")
    with pytest.raises(passlens.Error, match=r"Cannot keep a cache in .*file"):
        run(dense, path)
