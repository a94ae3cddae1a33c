"""nvdisasm's reading of a cubin, in the form that Passlens's own decoder gives."""

import re
import subprocess
import tempfile

from triton import knobs

from passlens.codegen.machine_code.loops import Instruction
from passlens.profile.record import InstructionKind as Kind

KINDS = {
    r"\w*MMA": Kind.MATRIX,
    r"LDG?|LDGSTS": Kind.GLOBAL_LOAD,
    r"STG?|REDG?|ATOMG": Kind.GLOBAL_STORE,
    r"UTMALDG|UTMASTG": Kind.TMA,
    r"LDSM?": Kind.SHARED_LOAD,
    r"STSM?|ATOMS": Kind.SHARED_STORE,
    r"LDL|STL": Kind.SPILL,
    r"DEPBAR|BAR|BSYNC|WARPSYNC|MEMBAR|LDGDEPBAR|SYNCS|WARPGROUP|FENCE|UTCBAR": Kind.WAIT,
    r"BRA|BRX|EXIT|RET|CALL|NOP|SHFL": Kind.OTHER,
    r"U(MOV|IADD3|LOP3|IMAD|LEA|SHF|SEL|ISETP|LDC)|R2UR|S2UR": Kind.SCALAR,
    r"MOV|IADD3|IMAD|LOP3|LEA|SHF|SEL|PRMT|MUFU|[FI]2[FI]P?|[DFHI](ADD|MUL|FMA|SETP|MNMX)2?": Kind.ARITHMETIC,
}
UNLISTED = {Kind.ARITHMETIC, Kind.SCALAR, Kind.OTHER}  # any other instruction may be of these kinds
LINE = re.compile(r"^(\.L_x_\d+):|^\s+/\*[0-9a-f]{4,}\*/\s+(@\S+ )?([\w.]+)([^;]*);", re.MULTILINE)


def disassembled(cubin):
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        return subprocess.run([knobs.nvidia.nvdisasm.path, "-c", file.name], capture_output=True, text=True).stdout


def assert_decoded_alike(decoded, text):
    labels, lines = {}, []
    for label, *line in LINE.findall(text):
        if label:
            labels[label] = len(lines)
        else:
            lines.append(line)
    assert lines
    for ours, (predicate, name, operands) in zip(decoded, lines, strict=True):
        opcode, *modifiers = name.split(".")
        kind = next((kind for pattern, kind in KINDS.items() if re.fullmatch(pattern, opcode)), None)
        assert kind or ours.kind in UNLISTED, name
        size = _bytes(opcode, modifiers) if kind in (Kind.GLOBAL_LOAD, Kind.SHARED_LOAD) else 0
        target = labels[re.search(r"\.L_x_\d+", operands)[0]] if opcode == "BRA" else None
        is_conditional = bool(predicate or (opcode == "BRA" and "," in operands) or re.match(r" !?P\d", operands))
        falls_through = is_conditional or opcode not in ("BRA", "BRX", "EXIT", "RET")
        assert ours == Instruction(kind or ours.kind, size, target, falls_through), f"{predicate}{name}{operands}"


def _bytes(opcode, modifiers):
    if opcode == "LDSM":
        return 4 * int(modifiers[-1] if modifiers[-1] in "24" else 1)
    return next((int(each.lstrip("US")) // 8 for each in modifiers if re.fullmatch(r"[US]?\d+", each)), 4)
