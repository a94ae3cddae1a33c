"""The hip target through the real bindings, against a C stand-in for the HIP library. No kernel runs here."""

import json
import re
import struct
import subprocess
import sys

import msgspec
import pytest

from passlens.architecture import AMD_KIN
from tests.support.stand_ins.harness import STAND_INS, build_library, calls, scenario_environment, scenario_runner

NOTE_OWNER, METADATA_NOTE = b"AMDGPU\0\0", 32


def build_stand_in(folder, *flags):
    build_library(STAND_INS / "hip.c", "amd", folder / "lib/libamdhip64.so", *flags)
    return folder


@pytest.fixture(scope="module")
def rocm(tmp_path_factory):
    return build_stand_in(tmp_path_factory.mktemp("rocm"))


@pytest.fixture
def environment(rocm, tmp_path):
    return scenario_environment(rocm, tmp_path, ROCM_PATH=rocm)


@pytest.fixture
def scenario(environment):
    return scenario_runner(STAND_INS / "hip_scenarios.py", environment)


def metadata(folder, launch):
    """Returns the kernel's metadata from the code object that was launched."""
    code = (folder / f"log.{launch['code']}").read_bytes()
    at = code.index(struct.pack("<I", METADATA_NOTE) + NOTE_OWNER)
    (size,) = struct.unpack_from("<I", code, at - 4)
    (kernel,) = msgspec.msgpack.decode(code[at + 12 :][:size])["amdhsa.kernels"]
    return kernel


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_launches_agree_with_their_code_objects(scenario, tmp_path, arch):
    run = scenario("inference", STAND_IN_ARCH=arch)
    launches, blocks = calls(tmp_path, "launch"), calls(tmp_path, "malloc")
    assert run["target"] == f"hip:{arch}", "auto takes the AMD GPU"
    assert [launch["name"] for launch in launches] == run["launches"]
    for launch in launches:
        kernel = metadata(tmp_path, launch)
        declared = [argument for argument in kernel[".args"] if not argument[".value_kind"].startswith("hidden")]
        assert (launch["name"], launch["block"]) == (kernel[".name"], [kernel[".max_flat_workgroup_size"], 1, 1])
        assert (launch["how"], launch["attributes"]) == ("hipModuleLaunchKernel", [])
        assert launch["shared"] + kernel[".group_segment_fixed_size"] <= 65536
        assert [(x[".offset"], x[".size"]) for x in declared] == [(8 * at, 8) for at in range(len(declared))]
        assert launch["arguments"][-2:] == [0, 0], "Triton's scratch pointers"
        for argument, value in zip(declared[:-2], launch["arguments"][:-2], strict=True):
            allocated = any(0 <= value - block["address"] < block["size"] for block in blocks) and value % 16 == 0
            assert allocated == (argument[".value_kind"] == "global_buffer")

    zero_fill, matmul, *_, softmax = launches
    sums, count, bits = zero_fill["arguments"][:3]
    assert (count, bits, zero_fill["grid"], sums in matmul["arguments"]) == (40 * 72, 0, [3, 1, 1], True)
    assert matmul["grid"] == [2 * 3 * 4, 1, 1], "tiles of 32x32, each in four parts"
    assert (matmul["shared"], metadata(tmp_path, matmul)[".vgpr_count"]) == (run["shared"], run["registers"])
    *_, given, taken = calls(tmp_path, "copy")
    assert (given["to"] in matmul["arguments"], given["size"], given["kind"]) == (True, 40 * 512 * 4, 1)
    assert (taken["from"] in softmax["arguments"], taken["size"], taken["kind"]) == (True, 40 * 72 * 4, 2)
    assert sorted(x["address"] for x in calls(tmp_path, "free")) == sorted(block["address"] for block in blocks)
    assert len(calls(tmp_path, "load")) == len(calls(tmp_path, "unload"))


def test_times_come_from_events_in_microseconds(scenario):
    whole, each = scenario("timing")
    assert (whole, each) == ([250.0 * len(each)] * 2, [[250.0]] * len(each))


def test_memory_round_trips_and_the_host_keeps_its_gpu(scenario, tmp_path):
    assert scenario("memory") == [[0, 1, 2, 3, *[255] * 8, 12, 13, 14, 15], 1]
    assert {block["device"] for block in calls(tmp_path, "malloc")} == {0}


def test_a_cluster_is_launched_where_the_runtime_can(scenario, tmp_path):
    grid, block, shared, arguments = scenario("cluster")
    (launch,) = calls(tmp_path, "launch")
    assert (launch["how"], launch["attributes"]) == ("hipDrvLaunchKernelEx", [[4, 2, 1, 1]])
    assert (launch["grid"], launch["block"], launch["shared"]) == ([2 * grid, 1, 1], [block, 1, 1], shared)
    assert launch["arguments"] == [*arguments, 0, 0]
    old = build_stand_in(tmp_path / "old", "-DOLD_RUNTIME")
    assert "A cluster of 2 needs hipDrvLaunchKernelEx" in scenario("cluster", ROCM_PATH=str(old))


def test_every_failure_is_reported_by_name(scenario):
    functions = re.findall(r"hipError_t (hip\w+)\(", (STAND_INS / "hip.c").read_text())
    # These are called only in other scenarios, or when a program is closed.
    elsewhere = "SetDevice|Properties|MemGetInfo|KernelEx|Free|Unload|ExecDestroy|DeviceSync"
    functions = [name for name in functions if not re.search(elsewhere, name)]
    functions.sort(key=lambda name: name != "hipStreamCreateWithFlags")  # a device is opened once
    special = ["hipGetDevicePropertiesR0600:101", "hipMalloc:2", "hipGraphLaunch:4321", "nothing:1"]
    *plain, device, memory, unknown, none = scenario(
        "failures", "hip", *(f"{name}:700" for name in functions), *special
    )
    for name, message in zip(functions, plain, strict=True):
        assert f"{name} failed with hipErrorIllegalAddress" in message
    assert "No AMD GPU was found: hipGetDeviceProperties failed with hipErrorInvalidDevice" in device
    assert "hipErrorOutOfMemory" in memory
    assert "3 of 1,024 MiB free" in memory
    assert ("hipGraphLaunch failed with an unknown status" in unknown, "4321" in unknown, none) == (True, True, None)


def test_a_code_object_that_is_refused_costs_its_candidate(scenario):
    first, second = scenario("fallback", STAND_IN_FAIL="hipModuleLoadData:209:1")["problems"][0]["candidates"]
    assert (first["outcome"], first["reason"]) == (
        "launch_error",
        "hipModuleLoadData failed with hipErrorNoBinaryForGpu",
    )
    assert second["selected"]


@pytest.mark.parametrize("budget", [(), ("100",)])
def test_the_tuner_runs_candidates_in_the_device_process(scenario, tmp_path, budget):
    run = scenario("tuning", *budget, KERNELS=str(tmp_path / "no winners yet"))
    candidates = [c for c in run["problems"][0]["candidates"] if c["outcome"] != "pruned"]
    assert {c["outcome"] for c in candidates} == {"measured"}
    assert len({launch["code"] for launch in calls(tmp_path, "launch")}) > len(candidates) > 1


def test_a_runtime_that_cannot_be_loaded_says_why(scenario, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so").write_text("cut short")
    asked, passed_over = scenario("targets", "=hip", "=auto", ROCM_PATH=str(tmp_path))
    assert ("No AMD GPU was found" in asked, "file too short" in asked) == (True, True)
    assert not passed_over[0].startswith("hip")


def test_targets(scenario):
    present, absent, kin, old, passed_over = scenario(
        "targets", "gfx90a:xnack-=hip:gfx90a", "gfx90a=hip:gfx950", "gfx1151=hip", "gfx1030=hip", "gfx1030=auto"
    )
    assert present == ["hip:gfx90a", "Stand-in", 80, None]
    assert absent == ["hip:gfx950", None, 256, None]
    assert kin == ["hip:gfx1151", "Stand-in", 80, "gfx1100"]
    assert "is gfx1030; Passlens needs" in old
    assert not passed_over[0].startswith("hip")


def test_every_gpu_that_is_accepted_can_be_built_for(scenario):
    assert scenario("built_for", *AMD_KIN) == [f"hip:{name}" for name in AMD_KIN]
    for name in ("gfx1170", "gfx1154", "gfx1202", "gfx1250"):
        assert f"is {name}; Passlens needs" in scenario("built_for", name)


@pytest.mark.parametrize("target", ["hip", "hip:gfx942", "auto"])
def test_the_callers_thread_is_the_first_to_call_hip(scenario, target):
    """HIP 6.3 crashes at exit if the main thread uses it after another thread has started it."""
    assert scenario("first_caller", target) == "MainThread"


def test_the_self_test_fails_on_a_device_that_computes_nothing(environment):
    """Only the last check of the self-test runs, since the others would fail in the same way."""
    code = (
        "from passlens_app import cli, self_test as s; cases = s._cases; s._cases = lambda x: cases(x)[-1:]; "
        "cli.main(['doctor', '--self-test', '--json'])"
    )
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=300)
    report = json.loads(done.stdout)
    assert (done.returncode, report["auto"], report["self_test"]["target"]) == (1, "hip:gfx942", "hip:gfx942")
    assert "Stand-in, gfx942, 80 compute units, 1.00 GiB, HIP 7.1" in report["checks"][0]["detail"]
    assert [(x["kernel"], x["setting"], x["passed"]) for x in report["self_test"]["results"]] == [
        ("gemm", "fp16, split-K", False)
    ]


def test_a_second_gpu_is_found_behind_an_integrated_one(scenario, tmp_path):
    gpus = {"STAND_IN_ARCH": "gfx1036", "STAND_IN_SECOND_ARCH": "gfx1201"}
    assert scenario("inference", **gpus)["target"] == "hip:gfx1201"
    assert {block["device"] for block in calls(tmp_path, "malloc")} == {1}
    named, second = scenario("targets", "gfx1036=hip:gfx1201", "gfx942=hip:gfx1201", **gpus)
    assert named[:2] == second[:2] == ["hip:gfx1201", "Stand-in"]


def test_a_run_says_why_auto_did_not_use_a_gpu(scenario):
    target, (warning,) = scenario("warnings", STAND_IN_ARCH="gfx1036")
    assert (target, "This run uses no GPU. The Stand-in is gfx1036; Passlens needs" in warning) == ("cpu", True)


@pytest.mark.parametrize("variable", ["ROCM_PATH", "LD_LIBRARY_PATH"])
def test_a_library_with_only_its_versioned_name_is_used(scenario, rocm, tmp_path, variable):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so.7").symlink_to(rocm / "lib/libamdhip64.so")
    places = {"ROCM_PATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path / "lib")}
    (found,) = scenario("targets", "gfx942=hip", **{"ROCM_PATH": str(tmp_path / "none"), variable: places[variable]})
    assert found[:2] == ["hip:gfx942", "Stand-in"]


def test_a_saved_program_runs_on_device_tensors_in_place(scenario, tmp_path):
    given, first, second = scenario("serving", tmp_path / "m.plx")
    launches = [launch["arguments"][:2] for launch in calls(tmp_path, "launch")]
    assert launches[:2] == [[given, first], [first, second]]
    order = re.findall(r'"call": "(wait for all|launch)', (tmp_path / "log").read_text())
    assert launches[3][1] in (first, launches[2][1]), "a dropped result's memory is used again"
    assert order[:5] == ["launch"] * 3 + ["wait for all", "launch"]


def test_the_infinity_cache_counts_though_the_runtime_does_not_report_it(scenario):
    assert scenario("caches") == [4 << 20, 256 << 20]


def test_an_old_runtime_is_named(scenario):
    (message,) = scenario("targets", "gfx942=hip", STAND_IN_VERSION="50221153")
    assert "the runtime is HIP 5.2, and Passlens needs 6.0 or later" in message
