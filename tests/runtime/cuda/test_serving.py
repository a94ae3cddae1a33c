"""Saved programs and DLPack tensors on the CUDA stand-in."""

import re

from tests.support.stand_ins.harness import calls


def test_a_file_built_with_no_gpu_runs_on_its_architecture_alone(cuda_scenario, tmp_path):
    path = tmp_path / "m.plx"
    cuda_scenario("saved", path, STAND_IN_GPUS="0")
    assert "m.plx is built for cuda:sm_90, and this machine's Stand-in is sm_86" in cuda_scenario(
        "loaded", path, STAND_IN_GPUS="86"
    )
    assert "m.plx is built for cuda:sm_90. No NVIDIA GPU was found" in cuda_scenario("loaded", path, STAND_IN_GPUS="0")
    assert not (tmp_path / "log").exists(), "nothing was loaded"
    assert cuda_scenario("loaded", path, STAND_IN_GPUS="86,90") == []
    (weights,), (matmul, _) = calls(tmp_path, "map"), calls(tmp_path, "launch")
    assert [128, weights["address"]] in matmul["arguments"]
    assert {copy["to"]: copy["size"] for copy in calls(tmp_path, "copy")}[weights["address"]] == 72 * 512 * 2


def test_a_serving_loop_copies_nothing_and_records_twice(cuda_scenario, tmp_path):
    loop, launches = cuda_scenario("serving"), calls(tmp_path, "launch")
    assert (calls(tmp_path, "copy"), len(calls(tmp_path, "capture"))) == ([], 2)
    assert all([8, loop["input"]] in matmul["arguments"] for matmul in launches[::2])
    assert [softmax["arguments"][-3][1] for softmax in launches[1::2]] == loop["results"]
    assert loop["results"][0] != loop["results"][1], "a result that is still held is not written again"
    assert loop["last"] == [[2, 0], "float32", [40, 72], True]
    assert loop["loan"] == [1, True, True], "asked for on the default stream, held while it may be read, and returned"
    order = "".join(re.findall(r'"call": "(wait|start|free)', (tmp_path / "log").read_text()))
    assert order.startswith("waitstart" * 6 + "wait" * 2), "a consumer on another stream waits, and so does closing"


def test_a_dropped_result_is_neither_written_nor_freed_while_any_stream_may_read_it(cuda_scenario, tmp_path):
    results = cuda_scenario("serving")["results"]
    assert results[2:] == results[:2] * 2
    order = re.findall(r'"call": "(wait for all|wait|start)', (tmp_path / "log").read_text())
    assert order[:12] == ["wait", "start"] * 2 + ["wait for all", "start"] * 4
    for address in results[:2]:
        before, _ = (tmp_path / "log").read_text().split(f'{{"call": "free", "address": {address}}}')
        assert before.endswith('"wait for all streams"}\n')


def test_a_result_lasts_as_long_as_its_dlpack_consumer_needs_it(cuda_scenario):
    assert cuda_scenario("lifetimes") == [[40, 72], False, True]


def test_awkward_tensors_are_refused_or_copied_within_the_gpu(cuda_scenario, tmp_path):
    (device, dtype, order), start = cuda_scenario("awkward_tensors")
    assert "is on GPU 1, and the program on GPU 0" in device
    assert ("holds float16, not float32" in dtype, "is not C-contiguous" in order) == (True, True)
    copies = [copy for copy in calls(tmp_path, "copy") if copy["kind"] == "within"]
    unaligned, *late = (copy["from"] - start for copy in copies if copy["size"] == 40 * 512 * 4)
    assert (unaligned, late) == (4, list(range(16 * 63, 16 * 70, 16)))
    assert len(copies) == 1 + 2 * len(late), "past the last replay, results are copied too"
