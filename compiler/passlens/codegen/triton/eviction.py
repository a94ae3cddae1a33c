"""Marks a kernel's loads of some of its arguments as the first to leave the L2 cache.

This is done in the PTX, since Triton takes no eviction policy for the copy engine. A pipeline of pointers is left as it
is: given a policy for `cp.async`, ptxas 12.8 can write an instruction with registers that it never set.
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
    """The names that the PTX has for those pointers, and for the maps of what they point to."""
    found = _PARAMETER.findall(head[head.index(".entry") :])
    maps = zip((name for name, is_map in found if is_map), source.maps.values(), strict=True)
    pointers = {found[number][0] for number in source.read_once}
    return pointers | {name for name, tensor_map in maps if tensor_map.pointer in source.read_once}


def _derived_from(parameters: set[str], body: str) -> set[str]:
    steps = [(register, set(_OPERAND.findall(operands))) for register, operands in _ADDRESS_STEP.findall(body)]
    derived = set(parameters)
    while more := {register for register, operands in steps if operands & derived} - derived:
        derived |= more
    return derived
