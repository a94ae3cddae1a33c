"""Logs and exports in TensorRT's formats, with made-up layers and figures."""

import json
import re

COMMAND = "trtexec --onnx=/models/net.onnx --fp16 --verbose --dumpProfile --separateProfileRun"
CONV, HEAD = "/stem/Conv + /stem/Relu", "{ForeignNode[/head/Gemm.../head/Softmax]}"
FLOAT, HALF = "Float(64,64,8,1) -> Float(256,64,8,1)", "Half(64,1:8,8,1) -> Half(64,1:8,8,1)"

_START = """\
I Model: /models/net.onnx
I Precision: FP32+FP16
I Selected Device: NVIDIA A10
I Compute Capability: 8.6
I SMs: 72
TV Registering layer: /stem/Conv for ONNX node: /stem/Conv
TV Registering layer: /stem/Relu for ONNX node: /stem/Relu
"""
_INFERENCE = """\
I Latency: min = 0.07 ms, max = 0.2 ms, mean = 0.081 ms, median = 0.08 ms, percentile(99%) = 0.1 ms
I GPU Compute Time: min = 0.04 ms, max = 0.1 ms, mean = 0.051 ms, median = 0.05 ms, percentile(99%) = 0.07 ms
I Total GPU Compute Time: 2.5 s
I === Profile (100 iterations ) ===
"""
_VERSION_10 = f"""\
I TensorRT version: 10.3.0
I BuilderOptimizationLevel: 5
I Finished parsing network model. Parse time: 0.25
TV Graph construction completed in 0.5 seconds.
TI Local timing cache in use. Profiling results in this builder pass will not be stored.
TV Graph optimization time: 0.25 seconds.
TV =============== Computing costs for {CONV}
TV *************** Autotuning format combination: {FLOAT} ***************
TV --------------- Timing Runner: {CONV} (CaskConvolution[0x80000009])
TV Tactic Name: conv_a Tactic: 0x00000000000000aa Time: 0.04
TV Tactic Name: conv_b Tactic: 0x00000000000000bb Time: 0.03
TV {CONV} (CaskConvolution[0x80000009]) profiling completed in 1 seconds. Fastest Tactic: 0x00000000000000bb Time: 0.03
TV Skipping CaskFlattenConvolution: No valid tactics for {CONV}
TV >>>>>>>>>>>>>>> Chose Runner Type: CaskConvolution Tactic: 0x00000000000000bb
TV *************** Autotuning format combination: {HALF} ***************
TV --------------- Timing Runner: {CONV} (CaskConvolution[0x80000009])
TV Tactic Name: conv_c Tactic: 0xffffffffffffffff Time: 0.01
TW Skipping tactic 1 due to insufficient memory on requested size of 4096 detected for tactic 0x00000000000000dd.
TE Error Code: 9: Skipping tactic 0x00000000000000ee due to exception no such kernel
TV {CONV} (CaskConvolution[0x80000009]) profiling completed in 2 seconds. Fastest Tactic: 0xffffffffffffffff Time: 0.01
TV >>>>>>>>>>>>>>> Chose Runner Type: CaskConvolution Tactic: 0xffffffffffffffff
TV =============== Computing costs for {HEAD}
TV ForeignNode {HEAD} metadata: [ONNX Layer: /head/Gemm]\x1f[ONNX Layer: /head/Softmax]
TV *************** Autotuning format combination: Half(64,1) -> Half(10,1) ***************
TV --------------- Timing Runner: {HEAD} (Myelin[0x80000023])
TV  (foreignNode) Autotuning op /head/Gemm: [ONNX Layer: /head/Gemm]
TV  (foreignNode)    7, 0.0200000, 1.00000, 0.9, gemm_a, 0x1,
TV  (foreignNode)    2, 0.0400000, 2.00000, 0.8, gemm_b, 0x2,
TV Subgraph compilation completed in 3.5 seconds.
TV {HEAD} (Myelin[0x80000023]) profiling completed in 4 seconds. Fastest Tactic: 0xd15ea5edd15ea5ed Time: inf
TV Formats and tactics selection completed in 7.5 seconds.
TI Engine generation completed in 8 seconds.
TI Local timing cache in use. Profiling results in this builder pass will not be stored.
TV Graph optimization time: 0.25 seconds.
TV {CONV} [{HALF}] got cached result: CaskConvolution, tactic 0xffffffffffffffff, 0.01 ms
TV Formats and tactics selection completed in 0.5 seconds.
TI Engine generation completed in 1 seconds.
TV Engine Layer Information:
- Layer(CaskConvolution): {CONV}, Tactic: 0xffffffffffffffff, x (Half[1,1:8,8,8]) -> y (Half[1,4:8,8,8])
- Layer(Myelin): {HEAD}, Tactic: 0x0000000000000000, y (Half[1,4:8,8,8]) -> z (Float[1,10])
I Engine built in 10 sec.
I Input binding for x with dimensions 1x1x8x8 and type fp32 is created.
{_INFERENCE}\
I    Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer
I        1.20       0.0120       0.0110      30.0   {CONV}
I        2.80       0.0280       0.0270      70.0   __myl_FcSoft_myl1_0
I        4.00       0.0400       0.0380     100.0   Total
"""
_VERSION_8 = f"""\
I TensorRT version: 8.2.1
TV Graph construction and optimization completed in 0.5 seconds.
TI Local timing cache in use. Profiling results in this builder pass will not be stored.
TV =============== Computing costs for
TV *************** Autotuning format combination: {FLOAT} ***************
TV --------------- Timing Runner: {CONV} (CaskConvolution)
TV {CONV} Set Tactic Name: conv_a Tactic: 170
TV Tactic: 170 Time: 0.04
TV {CONV} Set Tactic Name: conv_b Tactic: 187
TV Tactic: 187 Time: 0.03
TV Fastest Tactic: 187 Time: 0.03
TV --------------- Timing Runner: {CONV} (CaskFlattenConvolution)
TV CaskFlattenConvolution has no valid tactics for this config, skipping
TV >>>>>>>>>>>>>>> Chose Runner Type: CaskConvolution Tactic: 187
TV *************** Autotuning format combination: {HALF} ***************
TV --------------- Timing Runner: {CONV} (CaskConvolution)
TV {CONV} Set Tactic Name: conv_c Tactic: -1
TV Tactic: -1 Time: 0.01
TW Skipping tactic 1 due to insuficient memory on requested size of 4096 detected for tactic 221.
TW Skipping tactic 238 due to exception no such kernel
TV >>>>>>>>>>>>>>> Chose Runner Type: CaskConvolution Tactic: -1
TV Formats and tactics selection completed in 7.5 seconds.
TV Engine generation completed in 9 seconds.
TV Engine Layer Information:
- Layer(CaskConvolution): {CONV}, Tactic: -1, x[Half(1,1,8,8)] -> y[Half(1,4,8,8)]
I Engine built in 10 sec.
I Created input binding for x with dimensions 1x1x8x8
{_INFERENCE}\
I                    Layer   Time (ms)   Avg. Time (ms)   Time %
I  {CONV}        1.20           0.0120     30.0
I               head 2.5 x        2.80           0.0280     70.0
I                    Total        4.00           0.0400    100.0
"""


def trtexec(version=10):
    """Returns the log of a build of 10 s, whose engine takes 50 µs."""
    body = _START + {8: _VERSION_8, 10: _VERSION_10}[version]
    body = re.sub(r"(?m)^T([VIWE]) ", r"[03/04/2026-10:00:00] [\1] [TRT] ", body)
    body = re.sub(r"(?m)^- ", "", re.sub(r"(?m)^I ", "[03/04/2026-10:00:00] [I] ", body))
    frame = f"TensorRT.trtexec [TensorRT v{version}0300] # {COMMAND}\n"
    return f"&&&& RUNNING {frame}{body}&&&& PASSED {frame}"


def python_builder():
    """Returns the builder's own lines of that build, as Python's logger prints them."""
    lines = re.findall(r"(?m)^T([VIWE]) (.*)", _START + _VERSION_10)
    return "".join(f"[03/04/2026-10:00:00] [TRT] [{level}] {text}\n" for level, text in lines)


def exported_profile():
    rows = [(CONV, 0.0125), ("__myl_FcSoft_myl1_0", 0.0275)]
    return json.dumps([{"count": 100}, *({"name": name, "timeMs": ms * 100, "averageMs": ms} for name, ms in rows)])


def exported_layers():
    layers = [
        {"Name": CONV, "Inputs": [{"Name": "x"}], "Metadata": "[ONNX Layer: /stem/Conv]\x1e[ONNX Layer: /stem/Relu]"},
        {"Name": "__myl_FcSoft_myl1_0", "Metadata": "[ONNX Layer: /head/Gemm]\x1f[ONNX Layer: /head/Softmax[0]]"},
    ]
    return json.dumps({"Layers": layers, "Bindings": ["x", "z"]}, indent=2)


def exported_times(milliseconds):
    return json.dumps([{"startEnqMs": at, "computeMs": ms, "latencyMs": ms + 1} for at, ms in enumerate(milliseconds)])


POLYGRAPHY = """\
[I] RUNNING | Command: polygraphy run net.onnx --trt --fp16 -v
[V] Loaded Module: tensorrt | Version: 10.3.0 | Path: ['/opt/tensorrt']
[V] Input filename:   /models/net.onnx
[I] Building engine with configuration:
    Flags                  | [FP16, TF32]
    Engine Capability      | EngineCapability.STANDARD
[V] Global timing cache in use. Profiling results in this builder pass will be stored.
[V] Engine generation completed in 6.5 seconds.
[V] [MemUsageStats] Peak memory usage of TRT CPU/GPU memory allocators: CPU 1 MiB, GPU 2 MiB
[I] Finished engine building in 7.250 seconds
[I] trt-runner-N0-03/04/26-10:00:00     | Completed 4 iteration(s) in 6 ms | Average inference time: 1.5 ms.
[I] PASSED | Runtime: 9.100s | Command: polygraphy run net.onnx --trt --fp16 -v
"""
