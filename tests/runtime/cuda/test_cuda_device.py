"""The cuda target through the real bindings, against a C stand-in for the driver. No kernel runs here."""

import re

import pytest

from tests.support.stand_ins.harness import STAND_INS, calls


def is_allocated(address, blocks):
    return address % 16 == 0 and any(0 <= address - block["address"] < block["size"] for block in blocks)


def test_launches_agree_with_their_cubins(cuda_scenario, tmp_path):
    """The stand-in also refuses a block of another size than the cubin's, and shared memory that was not asked for."""
    run = cuda_scenario("inference")
    launches, blocks = calls(tmp_path, "launch"), calls(tmp_path, "malloc")
    assert (run["target"], run["launches"]) == ("cuda:sm_90", [launch["name"] for launch in launches])
    zero_fill, matmul, *_, softmax = launches
    sums, *scalars = zero_fill["arguments"]
    assert (scalars, zero_fill["grid"]) == ([[8, 40 * 72], [8, 0], [8, 0], [8, 0]], 3)
    assert (sums in matmul["arguments"], matmul["grid"], matmul["shared"]) == (True, 2 * 3 * 4, run["shared"])
    for launch in launches[1:]:
        assert (launch["overlaps"], launch["arguments"][-2:]) == (1, [[8, 0], [8, 0]])
        assert all(size == 8 and is_allocated(value, blocks) for size, value in launch["arguments"][:-2])
    *_, given, taken = calls(tmp_path, "copy")
    assert ([8, given["to"]] in matmul["arguments"], given["size"], given["kind"]) == (True, 40 * 512 * 4, "in")
    assert ([8, taken["from"]] in softmax["arguments"], taken["size"], taken["kind"]) == (True, 40 * 72 * 4, "out")
    assert sorted(x["address"] for x in calls(tmp_path, "free")) == sorted(block["address"] for block in blocks)
    assert len(calls(tmp_path, "load")) == len(calls(tmp_path, "unload"))


def test_a_tensor_map_is_passed_with_its_shape_and_strides(cuda_scenario, tmp_path):
    cuda_scenario("inference", "v1:m=64,n=32,k=64,warps=4,stages=3,tma=1")
    (weights,), arguments = calls(tmp_path, "map"), calls(tmp_path, "launch")[0]["arguments"]
    assert (weights["inner"], weights["stride"], weights["box"]) == ([512, 72], 512 * 2, [64, 32])
    assert [8, weights["address"]] in arguments
    assert arguments[-7:] == [[128, weights["address"]], [4, 72], [4, 512], [8, 512], [8, 1], [8, 0], [8, 0]]


def test_an_im2col_map_is_saved_and_encoded_with_its_innermost_axis_first(cuda_scenario, tmp_path):
    cuda_scenario("saved_convolution", str(tmp_path / "program.plx"))
    image = calls(tmp_path, "im2col")[0]
    assert [image[key] for key in ("lower", "upper", "steps", "box")] == [[0, -1], [-1, -2], [3, 2], [32, 64]]


def test_a_cluster_multiplies_the_grid(cuda_scenario, tmp_path):
    cuda_scenario("inference", "v1:m=128,n=128,k=32,warps=4,stages=2,cluster=2", "tf32")
    matmul = calls(tmp_path, "launch")[0]
    assert (matmul["cluster"], matmul["grid"]) == (2, 2)


@pytest.mark.parametrize(("version", "overlaps"), [("12000", 0), ("12040", 1), ("13000", 1)])
def test_times_come_from_events_with_any_driver(cuda_scenario, tmp_path, version, overlaps):
    whole, each = cuda_scenario("timing", STAND_IN_VERSION=version)
    assert (whole, each) == ([250.0 * len(each)] * 2, [[250.0]] * len(each))
    assert {launch["overlaps"] for launch in calls(tmp_path, "launch")} == {overlaps}


def test_a_driver_that_is_too_old_is_named(cuda_scenario):
    asked, (auto, _, _, reason) = cuda_scenario("targets", "90=cuda", "90=auto", STAND_IN_VERSION="11080")
    assert "the driver has CUDA 11.8, and Passlens needs 12.0. Install driver 525" in asked
    assert (auto, asked.startswith(reason)) == ("cpu", True)


def test_memory_round_trips_on_a_second_gpu_and_the_thread_keeps_its_context(cuda_scenario, tmp_path):
    assert cuda_scenario("memory", STAND_IN_GPUS="75,86") == [[0, 1, 2, 3, *[255] * 8, 12, 13, 14, 15], 0]
    assert {block["device"] for block in calls(tmp_path, "malloc")} == {1}


def test_large_arrays_travel_through_a_few_pinned_buffers(cuda_scenario, tmp_path):
    assert cuda_scenario("sending") == [True] * 8
    pinned = {block["address"]: block["size"] for block in calls(tmp_path, "pin")}
    sent = [copy for copy in calls(tmp_path, "copy") if copy["kind"] == "in" and copy["size"] != 9]
    assert (len(sent), len(pinned) <= 4) == (10, True)
    assert all(copy["size"] <= pinned[copy["from"]] for copy in sent)


def test_a_large_weight_is_converted_where_its_kernel_reads_it(cuda_scenario, tmp_path):
    cuda_scenario("converting")
    conversion, _, matmul, *_ = calls(tmp_path, "launch")
    given, stored, *scalars = (value for _, value in conversion["arguments"])
    assert (conversion["name"], conversion["grid"], conversion["overlaps"]) == ("convert_f32_to_f16", 72, 0)
    assert scalars == [1, 1, 72, 512, 0, 0, 1, 72, 0, 0, 512, 1, 0, 0]
    assert [copy["size"] for copy in calls(tmp_path, "copy") if copy["to"] == given][-1] == 512 * 72 * 4
    assert [8, stored] in matmul["arguments"]
    assert sorted(x["address"] for x in calls(tmp_path, "free")) == sorted(
        x["address"] for x in calls(tmp_path, "malloc")
    )


def test_targets(cuda_scenario):
    requests = "80,90=cuda:sm_90", "80=cuda:sm_90", "121=auto", "0=auto", "75=auto", "0=cuda"
    second, absent, kin, none, old, asked = cuda_scenario("targets", *requests)
    assert (second, absent) == (["cuda:sm_90", True, None], ["cuda:sm_90", False, None])
    assert (kin, none) == (["cuda:sm_121", True, "sm_120"], ["cpu", False, None])
    assert (old[0], "The Stand-in is sm_75; Passlens needs sm_80 or later" in old[3]) == ("cpu", True)
    assert "No NVIDIA GPU was found" in asked


def test_a_gpu_outside_the_table_is_built_for_only_if_the_assembler_knows_it(cuda_scenario):
    assert cuda_scenario("inference", STAND_IN_GPUS="121")["target"] == "cuda:sm_121"
    message = cuda_scenario("inference", STAND_IN_GPUS="110")
    assert re.search("is sm_110, which the ptxas .* cannot build for. Set TRITON_PTXAS_BLACKWELL_PATH", message)


def test_every_failure_is_reported_by_name(cuda_scenario):
    functions = re.findall(r"^CUresult (cu\w+)\(", (STAND_INS / "cuda.c").read_text(), re.MULTILINE)
    # These cannot fail, or are called only in other scenarios or when a program is closed.
    elsewhere = "Version|MemHost|ErrorName|Pop|GetCurrent|ProcAddress|MemGetInfo|DtoD|TensorMap|Free|Unload|CtxSync"
    functions = [name for name in functions if not re.search(elsewhere, name)]
    # A device and its events are made once.
    functions.sort(key=lambda name: name not in ("cuDevicePrimaryCtxRetain", "cuStreamCreate", "cuEventCreate"))
    requests = [f"{name.replace('Instantiate', 'InstantiateWithFlags')}:700" for name in functions]
    *plain, memory, none = cuda_scenario("failures", "cuda", *requests, "cuMemAlloc:2", "nothing:1")
    for name, message in zip(functions, plain, strict=True):
        assert f"{name} failed with CUDA_ERROR_ILLEGAL_ADDRESS" in message
    assert ("3 of 1,024 MiB free" in memory, none) == (True, None)
