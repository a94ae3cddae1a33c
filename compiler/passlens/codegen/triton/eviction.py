"""Adds an evict-first L2 policy to a kernel's loads of the arguments that it reads only once.

This is done in the PTX, since Triton takes no eviction policy for TMA. Pipelined pointer loads are left as they are:
given a policy for `cp.async`, ptxas 12.8 can write an instruction with registers that it never set.
"""

from __future__ import annotations

import re

from passlens.codegen.artifacts import Source

_POLICY = "first_to_leave"
_PARAMETER = re.compile(r"\.param .*?(\w+_param_\d+)(\[128\])?")  # a tensor map is 128 bytes
_ADDRESS_STEP = re.compile(r"^\s*(?:ld\.param|add|sub|mad|mov|cvta|selp|or)\S*\s+(%rd\d+),(.*);", re.MULTILINE)
_OPERAND = re.compile(r"%rd\d+|\w+_param_\d+")
_LOAD = re.compile(r"\b(ld\.global|cp\.async\.bulk\.tensor\.\dd\.shared\S*)(\S*)\s+([^;]*);")


def with_eviction_hints(ptx: str, source: Source) -> str:
    """Returns the PTX with the policy on each load whose address comes from one of `source.read_once`."""
    if not source.read_once:
        return ptx
    start = ptx.index("{", ptx.index(".entry")) + 1
    head, body = ptx[:start], ptx[start:]
    addresses = _derived_from(_parameters(head, source), body)

    def hinted(load: re.Match[str]) -> str:
        name, suffixes, operands = load.groups()
        if addresses.isdisjoint(re.findall(r"\[\s*(%rd\d+)", operands)):
            return load[0]
        whole_lines = ".L2::128B" if source.loads_half_lines else ""
        return f"{name}.L2::cache_hint{whole_lines}{suffixes} {operands}, {_POLICY};"

    policy = f"\n\t.reg .b64 {_POLICY};\n\tcreatepolicy.fractional.L2::evict_first.b64 {_POLICY}, 1.0;"
    return head + policy + _LOAD.sub(hinted, body)


def _parameters(head: str, source: Source) -> set[str]:
    """Returns the PTX names of the read-once pointers, and of the tensor maps of the same buffers."""
    found = _PARAMETER.findall(head[head.index(".entry") :])
    maps = zip((name for name, is_map in found if is_map), source.maps.values(), strict=True)
    pointers = {found[number][0] for number in source.read_once}
    return pointers | {name for name, tensor_map in maps if tensor_map.pointer in source.read_once}


def _derived_from(parameters: set[str], body: str) -> set[str]:
    """Returns the parameters, and all registers whose value is computed from them."""
    steps = [(register, set(_OPERAND.findall(operands))) for register, operands in _ADDRESS_STEP.findall(body)]
    derived = set(parameters)
    while more := {register for register, operands in steps if operands & derived} - derived:
        derived |= more
    return derived
