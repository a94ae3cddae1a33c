"""The types and functions that generated C may use. A kernel gets only those that it names."""

from __future__ import annotations

import re

_TYPES = {
    "i8": "signed char",
    "i16": "short",
    "i32": "int",
    "i64": "long long",
    "u8": "unsigned char",
    "u16": "unsigned short",
    "u32": "unsigned",
    "u64": "unsigned long long",
    "f16": "_Float16",
    "bf16": "unsigned short",
    "f32": "float",
    "f64": "double",
}

# The float32 functions are free of branches and calls, so that the loops around them are vectorised.
# Each may use those above it.
_DEFINITIONS = {name: f"typedef {spelling} {name};" for name, spelling in _TYPES.items()} | {
    "lesser": "INLINE i64 lesser(i64 a, i64 b) { return a < b ? a : b; }",
    "greater": "INLINE i64 greater(i64 a, i64 b) { return a > b ? a : b; }",
    "from_bits": "INLINE f32 from_bits(u32 bits) { return (union { u32 bits; f32 value; }){bits}.value; }",
    "to_bits": "INLINE u32 to_bits(f32 value) { return (union { f32 value; u32 bits; }){value}.bits; }",
    "from_bf16": "INLINE f32 from_bf16(bf16 x) { return from_bits((u32)x << 16); }",
    "to_bf16": """
INLINE bf16 to_bf16(f32 x) {
    u32 bits = to_bits(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}""",
    "exp_f32": """
INLINE f32 exp_f32(f32 x) {
    // exp(x) = 2^n exp(r), with a Taylor series for the small r. Two factors reach 2^n at both ends of the range.
    f32 limited = x > -104.0f ? (x < 89.0f ? x : 89.0f) : 0.0f;
    f32 n = __builtin_rintf(limited * 1.44269504f);
    f32 r = limited - n * 0.693145751953125f - n * 1.42860682e-6f;
    f32 tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
    f32 series = 1.0f + r * (1.0f + r * (0.5f + r * (1.0f / 6 + r * tail)));
    i32 half = (i32)n >> 1;
    f32 result = series * from_bits((half + 127) << 23) * from_bits(((i32)n - half + 127) << 23);
    return x > -104.0f ? result : x != x ? x : 0.0f;
}""",
    "tanh_f32": """
INLINE f32 tanh_f32(f32 x) {
    f32 square = x * x;
    f32 series = x + x * square * (-1.0f / 3 + square * (2.0f / 15 - square * (17.0f / 315)));
    f32 ratio = 1.0f - 2.0f / (exp_f32(2.0f * __builtin_fabsf(x)) + 1.0f);
    return square < 0.04f ? series : __builtin_copysignf(ratio, x);
}""",
    "erf_f32": """
INLINE f32 erf_f32(f32 x) {
    // A Taylor series near zero; elsewhere Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7.
    f32 square = x * x, t = 1.0f / (1.0f + 0.3275911f * __builtin_fabsf(x));
    f32 series = 1.12837917f * x * (1.0f + square * (-1.0f / 3 + square * (0.1f - square * (1.0f / 42))));
    f32 fit = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    f32 far = 1.0f - fit * exp_f32(square > 20.0f ? -20.0f : -square);
    return square < 0.0625f ? series : __builtin_copysignf(far, x);
}""",
}

# Clang converts between float16 and float64 by calling these, which no library here has.
_HALF_AND_DOUBLE = """
__attribute__((visibility("hidden"))) f64 __extendhfdf2(f16 x) { volatile float single = x; return single; }
__attribute__((visibility("hidden"))) f16 __truncdfhf2(f64 x) { volatile float single = x; return single; }"""


def prelude_for(code: str) -> str:
    """Returns the definitions that this code uses, directly or through other definitions."""
    needed: list[str] = []
    for name, definition in reversed(_DEFINITIONS.items()):
        if re.search(rf"\b{name}\b", code):
            needed.append(definition)
            code += definition
    if _DEFINITIONS["f16"] in needed and _DEFINITIONS["f64"] in needed:
        needed = [_HALF_AND_DOUBLE, *needed]
    return "\n".join(["#define INLINE static inline __attribute__((always_inline))", *reversed(needed)])
