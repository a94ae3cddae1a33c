"""The C schedules for sort, top-k and scatter. Each makes one pass over its operand, in order."""

from __future__ import annotations

from contextlib import AbstractContextManager

from passlens.codegen.artifacts import Source
from passlens.codegen.c.language import CEmitter, type_name
from passlens.codegen.emitter import Code
from passlens.ir.index import Var
from passlens.ir.types import DType
from passlens.kernels.config import ceil_div
from passlens.kernels.dataflow import indices_under
from passlens.kernels.description import Kernel, Scattering, Sorting
from passlens.kernels.spaces.cpu_sort_scatter import TasksConfig, scatter_shares

_CHUNK = 64  # elements that one vector loop can rule out together
_INSERTED_PER_KEY_BYTE = 8  # a top-k up to this many per key byte uses insertion; a larger one a radix sort

_FLOAT_KEY = """\
// An integer that is smaller for a number that comes earlier. NaN is the largest number, and -0 is 0.
INLINE Key key_of({type} x) {{
    const Key bits = (union {{ {type} value; Key bits; }}){{x + 0}}.bits;
    return {flip}(x != x ? ~(Key)0 : bits & TOP_BIT ? ~bits : bits | TOP_BIT);
}}"""
_INTEGER_KEY = """\
// An unsigned integer that is smaller for a number that comes earlier.
INLINE Key key_of({type} x) {{ return {flip}((Key)x ^ TOP_BIT); }}"""
_TYPES = """\
typedef u{bits} Key;
#define TOP_BIT ((Key)1 << {top})
#define WANTED {wanted}ll
#define ROOM {room}ll
typedef struct {{ Key key; {position} position; }} Entry;
// The best so far. Once there is a bound, only a key below it can join them.
typedef struct {{ Entry *entries; i64 count; int has_bound; Key bound; }} Best;"""
_BY_INSERTION = """\
INLINE void offer(Best *best, Entry entry) {
    i64 at = best->count < WANTED ? best->count++ : WANTED - 1;
    for (; at > 0 && best->entries[at - 1].key > entry.key; at--) best->entries[at] = best->entries[at - 1];
    best->entries[at] = entry;
    if (best->count == WANTED) best->has_bound = 1, best->bound = best->entries[WANTED - 1].key;
}"""
_BY_RADIX = """\
// A stable sort, a byte at a time, to and from the room behind the entries. Keys have an even number of bytes.
static void sort_entries(Entry *from, i64 count) {
    Entry *to = from + ROOM, *other;
    for (int shift = 0; shift < 8 * sizeof(Key); shift += 8, other = from, from = to, to = other) {
        i64 starts[257];
        for (int byte = 0; byte <= 256; byte++) starts[byte] = 0;
        for (i64 at = 0; at < count; at++) starts[(from[at].key >> shift & 255) + 1]++;
        for (int byte = 0; byte < 256; byte++) starts[byte + 1] += starts[byte];
        for (i64 at = 0; at < count; at++) to[starts[from[at].key >> shift & 255]++] = from[at];
    }
}

INLINE void offer(Best *best, Entry entry) {
    if (best->count == ROOM) {
        sort_entries(best->entries, ROOM);
        *best = (Best){best->entries, WANTED, 1, best->entries[WANTED - 1].key};
    }
    best->entries[best->count++] = entry;
}"""


def sort(kernel: Kernel, core: Sorting, config: TasksConfig) -> Source:
    """Generates a sort or top-k. Each row keeps its best entries so far, and skips chunks that cannot improve them."""
    out, dtype, length, wanted = CEmitter(kernel), kernel.values[core.key].dtype, core.column.extent, core.rank.extent
    by_radix = wanted > _INSERTED_PER_KEY_BYTE * dtype.size
    room, position = min(4 * wanted, length) if by_radix else wanted, DType.I32 if length < 2**31 else DType.I64
    bits, flip = 8 * dtype.size, "~" if core.descending else ""
    out.definitions += [
        _TYPES.format(bits=bits, top=bits - 1, wanted=wanted, room=room, position=position),
        (_FLOAT_KEY if dtype.is_float else _INTEGER_KEY).format(type=type_name(dtype), flip=flip),
        _BY_RADIX if by_radix else _BY_INSERTION,
    ]
    entry_floats = max(dtype.size, position.size) // 2
    out.scratch("memory", 2 * room * entry_floats)
    rows = ceil_div(core.row.extent, config.tasks)
    with out.loop("row", f"task * {rows}", f"lesser(task * {rows} + {rows}, {core.row.extent})"):
        out.line("Best best = {(Entry *)memory, 0, 0, 0};")
        with out.loop("start", 0, length, _CHUNK):
            out.line(f"const i64 end = lesser(start + {_CHUNK}, {length});", f"Key keys[{_CHUNK}], least = ~(Key)0;")
            with out.each(core.column, indices_under(kernel, [core.key]), ("start", "end")) as column:
                out.line(f"const Key key = keys[{column} - start] = key_of({out.value(core.key)});")
                out.line("least = key < least ? key : least;")
            out.line("if (best.has_bound && least >= best.bound) continue;")
            with out.loop("at", "start", "end"):
                out.line("const Entry entry = {keys[at - start], at};")
                out.line("if (!best.has_bound || entry.key < best.bound) offer(&best, entry);")
        if by_radix:
            out.line("sort_entries(best.entries, best.count);")
        with out.loop("rank", 0, wanted):
            out.give(kernel.stores[0].value, "best.entries[rank].position", "rank")
            out.store_all(kernel.stores)
    return out.source(ceil_div(core.row.extent, rows))


def scatter(kernel: Kernel, core: Scattering, config: TasksConfig) -> Source:
    """Generates a scatter. A task copies its own rows, and then scans all updates for those that land in them."""
    out = CEmitter(kernel)
    outers, rows = scatter_shares(core, config)
    parts = ceil_div(core.row.extent, rows)
    out.line(f"const i64 first = task % {parts} * {rows}, end = lesser(first + {rows}, {core.row.extent});")
    start = f"task / {parts} * {outers}"
    with out.loop("outer", start, f"lesser({start} + {outers}, {core.outer.extent})"):
        with out.loop("row", "first", "end"), out.loop("inner", 0, core.inner.extent):
            out.store_all(kernel.stores)
        with out.loop("number", 0, core.number.extent):
            if core.place_varies:
                with out.loop("inner", 0, core.inner.extent), _if_in_task_rows(out, core):
                    _update(out, core)
            else:
                with _if_in_task_rows(out, core), out.loop("inner", 0, core.inner.extent):
                    _update(out, core)
    return out.source(ceil_div(core.outer.extent, outers) * parts)


def _if_in_task_rows(out: CEmitter, core: Scattering) -> AbstractContextManager[None]:
    out.line(f"const i64 place = {out.value(core.place)};")
    return out.braces("if (place >= first && place < end)", "place")


def _update(out: CEmitter, core: Scattering) -> None:
    (store,) = out.kernel.stores
    buffer = out.kernel.buffers[store.buffer]
    out.bind(core.row, Var("place", core.row.extent))
    index, update = out.index(out.bound(store.index)), out.value(core.update)
    if core.reduce_op:
        update = Code(out.apply(core.reduce_op.fn, buffer.dtype, [Code(f"{buffer.name}[{index}]"), update]))
    out.store(store, index, update)
