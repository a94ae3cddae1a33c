"""The small models that the self-test runs, one for each kind of kernel. No size is a multiple of a tile."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
import onnx.parser


class _Kernel(NamedTuple):
    """A part of a graph, in ONNX's text form. `$` stands for the kernel's name, which is also its output's."""

    inputs: str
    nodes: str
    weights: str = ""  # declared like inputs, and given random values
    constants: str = ""


def _attention(queries: int | str, keys: int | str, is_causal: bool = False) -> _Kernel:
    softmax, constants = "$3 = Softmax($2)", "float $s = {0.125}"
    if is_causal:
        softmax = "$4 = Expand($m, $n)  $5 = Trilu($4, $d)  $6 = Add($2, $5)  $3 = Softmax($6)"
        constants += f", float $m = {{-1e30}}, int64[2] $n = {{{queries}, {keys}}}, int64 $d = {{1}}"
    inputs = f"float[3,{queries},32] $q, float[3,32,{keys}] $k, float[3,{keys},32] $v"
    return _Kernel(inputs, f"$1 = MatMul($q, $k)  $2 = Mul($1, $s)  {softmax}  $ = MatMul($3, $v)", "", constants)


def _quantised(kind: str, inputs: str, weights: str, operator: str) -> _Kernel:
    """Returns a matmul or a convolution in Q/DQ form."""
    return _Kernel(
        f"float[{inputs}] $x",
        "$1 = QuantizeLinear($x, $s, $z)  $2 = DequantizeLinear($1, $s, $z)  $3 = DequantizeLinear($w, $s)  "
        f"$ = {operator}($2, $3)",
        f"{kind}[{weights}] $w",
        f"float $s = {{0.03125}}, {kind} $z = {{0}}",
    )


def _four_bits(rows: int) -> _Kernel:
    nodes = "$1 = DequantizeLinear<axis=0, block_size=32>($w, $s)  $ = MatMul($x, $1)"
    return _Kernel(f"float[{rows},1056] $x", nodes, "int4[1056,136] $w, float[33,136] $s")


_IMAGE = "float[2,24,13,13] $x"
_KERNELS = {
    "pointwise": _Kernel("float[5,333] $x", "$1 = Tanh($x)  $ = Mul($x, $1)"),
    "transpose": _Kernel("float[3,70,150] $x", "$ = Transpose<perm=[0,2,1]>($x)"),
    "gather": _Kernel("float[50,70] $x", "$ = Gather($x, $i)", constants="int64[5] $i = {7, 49, 0, -3, 7}"),
    "softmax": _Kernel("float[37,300] $x", "$ = Softmax($x)"),
    "layer_norm": _Kernel("float[37,200] $x", "$ = LayerNormalization($x, $g, $b)", "float[200] $g, float[200] $b"),
    "long_sum": _Kernel("float[3,40000] $x", "$1 = Abs($x)  $ = ReduceMean($1, $a)", constants="int64[1] $a = {1}"),
    "pool": _Kernel(_IMAGE, "$ = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>($x)"),
    "depthwise_conv": _Kernel(_IMAGE, "$ = Conv<group=24, pads=[1,1,1,1]>($x, $w)", "float[24,1,3,3] $w"),
    "sort": _Kernel("float[3,5000] $x", "$, $i = TopK($x, $k)", constants="int64[1] $k = {3000}"),
    "scatter": _Kernel(
        "float[50,70] $x, float[4,70] $u",
        '$ = ScatterND<reduction="add">($x, $i, $u)',
        constants="int64[4,1] $i = {7, 49, 0, 7}",
    ),
    "scan": _Kernel(
        "float[9,12] $s, float[37,9,12] $x",
        "$l, $ = Scan<num_scan_inputs=1, body=step (float[9,12] $a, float[9,12] $b) => (float[9,12] $n, float[9] $y) "
        "{ $1 = Add($a, $b)  $n = Tanh($1)  $2 = Mul($n, $b)  $y = ReduceSum<keepdims=0>($2, $c) }>($s, $x)",
        constants="int64[1] $c = {1}",
    ),
    "gemm": _Kernel("float[150,1100] $x", "$1 = Gemm($x, $w, $b)  $ = Relu($1)", "float[1100,136] $w, float[136] $b"),
    "gemv": _Kernel("float[1,2200] $x", "$ = MatMul($x, $w)", "float[2200,136] $w"),
    "skinny_gemm": _Kernel("float[13,1096] $x", "$1 = Tanh($x)  $ = MatMul($1, $w)", "float[1096,136] $w"),
    "conv": _Kernel(_IMAGE, "$ = Conv<pads=[1,1,1,1]>($x, $w)", "float[40,24,3,3] $w"),
    "grouped_conv": _Kernel(_IMAGE, "$ = Conv<group=3, strides=[2,2]>($x, $w)", "float[24,8,3,3] $w"),
    "attention": _attention(70, 70),
    "causal_attention": _attention(600, 600, is_causal=True),
    "decode_attention": _attention(1, 1100),
    "int8_gemm": _quantised("int8", "150,272", "272,136", "MatMul"),
    "int8_conv": _quantised("int8", "2,32,13,13", "40,32,3,3", "Conv<pads=[1,1,1,1]>"),
    "fp8_gemm": _quantised("float8e4m3fn", "150,272", "272,136", "MatMul"),
    "int4_gemm": _four_bits(70),
    "int4_gemv": _four_bits(1),
    "ranged_gemm": _Kernel("float[n,200] $x", "$ = MatMul($x, $w)", "float[200,136] $w"),
    "ranged_softmax": _Kernel("float[5,n] $x", "$ = Softmax($x)"),
    "ranged_attention": _attention("n", "n"),
    # TMA loads only operands that are stored in low precision. Other kernels' results are; the inputs are not.
    "relu_gemm": _Kernel("float[150,200] $x", "$1 = Relu($x)  $ = MatMul($1, $w)", "float[200,136] $w"),
    "chained_gemm": _Kernel(
        "float[150,8] $a, float[8,72] $b, float[72,8] $c, float[8,136] $d",
        "$1 = MatMul($a, $b)  $2 = MatMul($c, $d)  $ = MatMul($1, $2)",
    ),
}
_WEIGHT_LIMITS = {np.dtype(np.int8): 127, np.dtype(ml_dtypes.int4): 7, np.dtype(ml_dtypes.float8_e4m3fn): 64}


def write_model(path: Path, names: Sequence[str]) -> None:
    """Writes one model that has each of these kernels, with an output of the kernel's name."""

    def joined(part: str, separator: str) -> str:
        texts = (getattr(_KERNELS[name], part).replace("$", name) for name in names)
        return separator.join(filter(None, texts))

    outputs = ", ".join(f"float[] {name}" for name in names)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> test ({joined("inputs", ", ")}) => ({outputs}) '
        f"<{joined('constants', ', ')}> {{ {joined('nodes', ' ')} }}"
    )
    random = np.random.default_rng(0)
    for weight in onnx.parser.parse_graph(f"weights ({joined('weights', ', ')}) => () {{}}").input:
        declared = weight.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        values = random.uniform(-1, 1, [dim.dim_value for dim in declared.shape.dim]) * _WEIGHT_LIMITS.get(dtype, 0.1)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(dtype), weight.name))
    onnx.save(model, path)
