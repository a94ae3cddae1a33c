"""Multiplies float32 tiles as bf16 parts, on matrix cores that take no float32.

Triton can do that too, but RDNA has no instruction that rounds to bf16, so its loop is mostly rounding. Here a part is
simply the upper half of a float32's bits.
"""

from __future__ import annotations

from passlens.codegen.triton.language import TritonEmitter

_UPPER_HALF, _ROUNDING = -1 << 16, 1 << 15


def cut(out: TritonEmitter, tile: str, count: int) -> None:
    """Writes a tile's parts as `tile_part0`, `tile_part1` and so on. Three parts add up to it exactly.

    The first part is truncated, since rounding could overflow. The second is rounded, so that the products which are
    left out have no common sign.
    """
    for number in range(count):
        rest = f"{tile}_left" if number else tile
        bits = f"{rest}.to(tl.int32, bitcast=True)" + (f" + {_ROUNDING}" if number == 1 else "")
        out.line(
            f"{tile}_bits = {bits}",
            f"{tile}_part{number} = ({tile}_bits >> 16).to(tl.int16).to(tl.bfloat16, bitcast=True)",
        )
        if number < count - 1:
            out.line(f"{tile}_left = {rest} - ({tile}_bits & {_UPPER_HALF}).to(tl.float32, bitcast=True)")


def multiply(out: TritonEmitter, accumulator: str, a: str, b: str, count: int) -> None:
    """Adds the product of the first parts to `accumulator`, and the smaller products to `accumulator_rest`.

    Each part of `b` is finished with before the next is needed, which saves registers.
    """
    for of_b in range(count):
        for of_a in range(count - of_b):
            total = f"{accumulator}_rest" if of_a or of_b else accumulator
            out.line(f"{total} = tl.dot({a}_part{of_a}, {b}_part{of_b}, {total})")


def dot(out: TritonEmitter, name: str, a: str, b: str, start: str, count: int) -> None:
    """Writes `name = a @ b + start`, for tiles that have been cut."""
    out.line(f"{name} = {start}", f"{name}_rest = tl.zeros_like({name})")
    multiply(out, name, a, b, count)
    add_rest(out, name)


def add_rest(out: TritonEmitter, accumulator: str) -> None:
    """Adds the smaller products. An infinite operand spoils them, but the first parts' product is then the result."""
    rest = f"{accumulator}_rest"
    out.line(f'{accumulator} += tl.where(tl.abs({accumulator}) < float("inf"), {rest}, 0.0)')
