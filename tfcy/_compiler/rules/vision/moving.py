"""Rules for image patches, and the ops that move pixels between axes."""

from __future__ import annotations

import itertools

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.window import patches
from tfcy._compiler.rules.arrays import pairs_in
from tfcy._compiler.rules.table import expect, rule, sizes, static_int, verify
from tfcy._compiler.rules.vision.geometry import (
    check_rank,
    images_in,
    images_out,
    place_windows,
    spatial,
    zero_padded,
)
from tfcy._compiler.values import inverse_permutation
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, floordiv, maximum, product


@rule("ExtractImagePatches ExtractVolumePatches")
def _patches(b: Builder, node: Node, x: Value) -> Value:
    rank = 4 if node.op == "ExtractImagePatches" else 5
    x = images_in(b, node, x, rank)
    taps = spatial(node, node.attr("ksizes").list.i, rank)
    axes, widths, counts = place_windows(b, node, x.shape[1:-1], taps)
    if rank == 5 and node.attr("padding").s == b"SAME":
        # Where its windows leave pixels out, this op leaves out as many at each end.
        for i, (axis, count) in enumerate(zip(axes, counts, strict=True), 1):
            unread = x.shape[i] - (count - 1) * axis.stride - axis.taps
            skipped = floordiv(maximum(unread, 0), 2) if axis.stride > axis.taps + 1 else 0
            x = b.slice_axis(x, i, skipped, x.shape[i] - skipped)
    covered = patches(b, zero_padded(b, x, widths), taps, axes, counts)
    return b.reshape(covered, (x.shape[0], *counts, product(taps) * x.shape[-1]))


def _part(b: Builder, size: Dim, parts: Dim) -> Dim:
    """Return `size / parts`, and make it a condition that the division is exact."""
    if isinstance(size, int) and isinstance(parts, int):
        verify(size % parts == 0, "the size {} is not divisible by {}", size, parts)
    b.unify(floordiv(size, parts) * parts, size)
    return floordiv(size, parts)


@rule("DepthToSpace SpaceToDepth")
def _depth_and_space(b: Builder, node: Node, x: Value) -> Value:
    x = images_in(b, node, x)
    images, height, width, depth = x.shape
    side = node.attr("block_size").i
    if node.op == "DepthToSpace":
        split = (images, height, width, side, side, _part(b, depth, side * side))
        shape = (images, height * side, width * side, split[5])
    else:
        split = (images, _part(b, height, side), side, _part(b, width, side), side, depth)
        shape = (images, split[1], split[3], depth * side * side)
    moved = b.transpose(b.reshape(x, split), (0, 1, 3, 2, 4, 5))
    return images_out(b, node, b.reshape(moved, shape))


@rule("SpaceToBatch BatchToSpace")
def _square_blocks(b: Builder, node: Node, x: Value, edges: Value) -> Value:
    check_rank(b, x, 4)
    return _space_and_batch(b, node, x, [node.attr("block_size").i] * 2, edges)


@rule("SpaceToBatchND BatchToSpaceND")
def _any_blocks(b: Builder, node: Node, x: Value, block: Value, edges: Value) -> Value:
    return _space_and_batch(b, node, x, list(map(static_int, sizes(block))), edges)


def _space_and_batch(b: Builder, node: Node, x: Value, sides: list[int], edges: Value) -> Value:
    """Move blocks of pixels into the batch axis or back, as around a dilated convolution."""
    count, places = len(sides), product(sides)
    expect(count and not (b.for_kernels and 0 in x.shape), "its block or its input is empty")
    verify(count < len(x.shape) and min(sides) > 0, "its block {} does not fit", sides)
    widths = pairs_in(b, edges, count)
    rest = x.shape[count + 1 :]
    # From [images, size, side, size, side..., rest] to [sides..., images, sizes..., rest].
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1]
    if node.op.startswith("SpaceToBatch"):
        x = zero_padded(b, x, widths)
        lengths = [_part(b, size, side) for size, side in zip(x.shape[1:], sides, strict=False)]
        split = itertools.chain(*zip(lengths, sides, strict=True))
        blocks = b.transpose(b.reshape(x, (x.shape[0], *split, product(rest))), order)
        return b.reshape(blocks, (places * x.shape[0], *lengths, *rest))
    images = _part(b, x.shape[0], places)
    lengths = list(x.shape[1 : count + 1])
    blocks = b.reshape(x, (*sides, images, *lengths, product(rest)))
    x = b.transpose(blocks, inverse_permutation(order))
    x = b.reshape(x, (images, *(a * side for a, side in zip(lengths, sides, strict=True)), *rest))
    for axis, (before, after) in enumerate(widths, 1):
        b.require(x.shape[axis], before + after, "it crops {1} of {0}")
        x = b.slice_axis(x, axis, before, x.shape[axis] - before - after)
    return x
