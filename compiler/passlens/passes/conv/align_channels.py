"""Pads odd numbers of channels, such as 26 to 32, so that kernels can load whole vectors and TMA can copy tiles.

The padding is laid down by the convolutions that compute an image, and passes through the ops that treat each channel
alone, up to the convolutions that read it. Each part that is sliced or concatenated is padded by itself.

A padded channel repeats a real one, and the two share the weights that read it. Zeros would not do: an op on the way
might turn them into NaNs, and a zero weight would turn an infinity into one.
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from passlens.ir import build, ops, views
from passlens.ir.graph import Graph, Node
from passlens.ir.ops import VECTOR_ELEMENTS
from passlens.ir.types import Array, Shape, compact
from passlens.passes.base import Context
from passlens.passes.rebuild import Rebuilder

_SECTOR = 16  # channels of a half type
_SECTOR_GROWTH = 1.25  # a part is padded to whole sectors, which lets it be concatenated in place, if that adds little
_MOST_GROWTH = 1.5
_LEAST_WORK = 1 << 24  # multiply-adds of a convolution that is worth it


class _Link(Struct, frozen=True):
    """The fact that the channels of `part` are those of `whole` from `start` on."""

    whole: Node
    part: Node
    start: int = 0


class _Layout(Struct, frozen=True):
    """The channels of a padded image. Each part between two of the `cuts` is padded by itself."""

    cuts: tuple[int, ...]

    @property
    def sources(self) -> Array:
        """The real channel that each channel holds."""
        parts = (np.arange(start, end) for start, end in itertools.pairwise(self.cuts))
        return np.concatenate([np.resize(part, _padded_size(len(part))) for part in parts])

    def position(self, cut: int) -> int:
        return int(np.count_nonzero(self.sources < cut))

    def shape(self, shape: Shape) -> Shape:
        return shape[0], len(self.sources), *shape[2:]

    def unpadded(self, image: Node) -> Node:
        parts = (build.slice_axis(image, 1, self.position(a), b - a) for a, b in itertools.pairwise(self.cuts))
        return build.concat(list(parts), 1)


def _padded_size(channels: int) -> int:
    if channels % VECTOR_ELEMENTS == 0:
        return channels
    sectors = channels + -channels % _SECTOR
    return sectors if sectors <= _SECTOR_GROWTH * channels else channels + -channels % VECTOR_ELEMENTS


def align_channels(graph: Graph, context: Context) -> Graph:
    layouts = _layouts(graph) if context.traits.has_tensor_cores else {}
    if not layouts:
        return graph
    new = Rebuilder(graph)
    padded: dict[Node, Node] = {}
    copies = ChainMap(padded, new.replaced)
    for node in new.walk():
        if node in layouts:
            padded[node] = new.adopt(_padded(node, layouts, copies), node.origin or ())
            new.replace(node, layouts[node].unpadded(padded[node]), node.origin or ())
        elif _is_dense_conv(node) and node.inputs[0] in layouts:
            new.replace(node, _dense_conv(node, layouts, padded[node.inputs[0]]), node.origin or ())
    context.rewrites["pad_channels"] = sum(map(_is_dense_conv, layouts))
    return new.graph().without_dead_nodes()


def _layouts(graph: Graph) -> dict[Node, _Layout]:
    """Returns the layout of each image that is to be padded."""
    readers = [node for node in graph.nodes if _is_dense_conv(node)]
    images = [x.inputs[0] for x in readers if x.type.size * x.inputs[1].type.size >= _LEAST_WORK * x.shape[1]]
    layouts: dict[Node, _Layout] = {}
    seen: set[Node] = set()
    for image in images:
        if image.shape[1] % VECTOR_ELEMENTS and image not in seen:
            cuts = _linked_images(graph, image)
            seen.update(cuts)
            found = {node: _Layout(tuple(sorted(each))) for node, each in cuts.items()}
            if all(_may_be_padded(node, layout) for node, layout in found.items()):
                layouts |= found
    return layouts


def _may_be_padded(node: Node, layout: _Layout) -> bool:
    """Returns whether the padding comes for free, and no channel is repeated more than once."""
    repeats = np.bincount(layout.sources)
    return (_is_dense_conv(node) or any(_links(node))) and repeats.max() <= 2 and repeats.mean() <= _MOST_GROWTH


def _linked_images(graph: Graph, image: Node) -> dict[Node, set[int]]:
    """Returns all images that share channels with this one, each with the channels at which its parts start or end."""
    cuts, waiting = {image: {0, image.shape[1]}}, [image]

    def add(node: Node, more: set[int]) -> None:
        more = {0, node.shape[1], *(cut for cut in more if 0 < cut < node.shape[1])}
        if not more <= cuts.setdefault(node, set()):
            cuts[node] |= more
            waiting.append(node)

    while waiting:
        node = waiting.pop()
        for link in itertools.chain.from_iterable(map(_links, (node, *graph.users[node]))):
            if link.part is node:
                add(link.whole, {cut + link.start for cut in cuts[node]})
            if link.whole is node:
                add(link.part, {cut - link.start for cut in cuts[node]})
    return cuts


def _links(node: Node) -> Iterator[_Link]:
    """Yields how a node's channels are those of its operands, if it treats each channel alone."""
    if node.rank < 3 or _is_refitted(node):
        return
    match node.op:
        case views.Slice(axis=1, start=start, step=1):
            yield _Link(node.inputs[0], node, start)
        case views.Concat(axis=1):
            starts = itertools.accumulate((part.shape[1] for part in node.inputs), initial=0)
            yield from (_Link(node, part, start) for part, start in zip(node.inputs, starts, strict=False))
        case ops.Conv(groups=groups) if _is_plain_conv(node) and groups == node.shape[1] == node.inputs[0].shape[1] > 1:
            yield _Link(node, node.inputs[0])
        case _ if _keeps_channels(node):
            yield from (_Link(node, operand) for operand in node.inputs if not _is_refitted(operand))


def _keeps_channels(node: Node) -> bool:
    match node.op:
        case views.Slice(axis=axis) | views.Concat(axis=axis) | views.Take(axis=axis):
            return axis > 1
        case views.Pad(before=before, after=after):
            return before[1] == after[1] == 0
        case ops.Reduce(axes=axes):
            return 1 not in axes
        case views.Reshape() | views.Broadcast():
            return node.inputs[0].shape[:2] == node.shape[:2]
    return isinstance(node.op, ops.Pointwise | ops.Cast | views.Window)


def _is_refitted(node: Node) -> bool:
    """Returns whether the node can take any layout: it is a constant, or has the same value in all channels."""
    return ops.value_of(node) is not None or (isinstance(node.op, views.Broadcast) and node.inputs[0].shape[1] == 1)


def _is_plain_conv(node: Node) -> bool:
    return type(node.op) is ops.Conv and node.op.operands.dtype.is_half and ops.value_of(node.inputs[1]) is not None


def _is_dense_conv(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.groups == 1 and _is_plain_conv(node)


def _padded(node: Node, layouts: Mapping[Node, _Layout], copies: Mapping[Node, Node]) -> Node:
    """Builds a node in its layout. `copies` has the new node for each earlier one, padded if it has a layout."""
    layout, x = layouts[node], copies[node.inputs[0]]
    shape = layout.shape(node.shape)
    match node.op:
        case ops.Conv(groups=1):
            return _dense_conv(node, layouts, x)
        case ops.Conv() as depthwise:
            return Node(replace(depthwise, groups=shape[1]), [x, build.constant(_filters(node)[layout.sources])])
        case views.Slice(axis=1, start=start):
            return build.slice_axis(x, 1, layouts[node.inputs[0]].position(start), shape[1])
        case views.Reshape():
            return build.reshape(x, shape)
        case views.Broadcast():
            return build.broadcast(x, shape)
    return Node(node.op, [copies[each] if each in layouts else _refitted(each, layout, copies) for each in node.inputs])


def _refitted(node: Node, layout: _Layout, copies: Mapping[Node, Node]) -> Node:
    shape = layout.shape(node.shape)
    if (value := ops.value_of(node)) is None:
        return build.broadcast(copies[node].inputs[0], shape)
    value = compact(value)
    return build.constant(np.broadcast_to(value[:, layout.sources] if value.shape[1] > 1 else value, shape))


def _dense_conv(conv: Node, layouts: Mapping[Node, _Layout], x: Node) -> Node:
    """Builds a convolution that reads `x` in its input's layout, and gives its result in its own."""
    filters = _filters(conv)
    if conv in layouts:
        filters = filters[layouts[conv].sources]
    if layout := layouts.get(conv.inputs[0]):
        shares = (1 / np.bincount(layout.sources)).astype(filters.dtype)
        filters = (filters * shares.reshape(-1, *[1] * (conv.rank - 2)))[:, layout.sources]
    return Node(conv.op, [x, build.constant(filters)])


def _filters(conv: Node) -> Array:
    return np.asarray(ops.value_of(conv.inputs[1]))
