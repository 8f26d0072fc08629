"""The steps that work in tiles, products and sliding windows, and how their work is divided."""

from __future__ import annotations

from typing import NamedTuple

from tfcy._backends.compiled.layouts import Layout, merge_loops
from tfcy._backends.compiled.program import LIMITS, SLIDING_KINDS, Kernels
from tfcy._backends.compiled.steps import BYTES_PER_CYCLE, TiledStep, parts, round_up
from tfcy._ir.primitives import Unsupported, WindowAxis
from tfcy._ir.symbols import Dim, Shape, floordiv, is_at_least, maximum, minimum, product

_SMALL_MATRIX = 1 << 15  # elements. One stays in the cache however few rows use it at a time.
_LARGE_MATRIX = 1 << 18
_BLOCK_WORK = 1 << 18  # multiplications that make the cost of starting a block small
_SHORT_RUN = 24
_MOST_TERMS = 256  # that a tile sums from zero
_GROUP_COLUMNS = 64
_BLOCK_PIXELS = 120
_CACHED_RESULT = 1 << 17  # elements
TILING_PARAMETERS = {"product": 6, "slide": 2}
"""So many of the first parameters do not depend on the batch in a way that affects the result."""

_Loops = list[tuple[Dim, Dim]]  # the length and the stride of each


class Matrices(NamedTuple):
    """Matrices whose rows and columns each take up to three loops, as patches of images do."""

    layout: Layout  # which has only the batch's strides
    rows: _Loops
    columns: _Loops


def as_matrices(layout: Layout, shape: Shape) -> Matrices | None:
    """See `layout` as matrices of this shape, unless its elements would have to move."""
    groups: list[_Loops] = []
    start = 0
    for dim in shape:
        stop = start
        while product(layout.shape[start:stop]) != dim:
            if (stop := stop + 1) > len(layout.shape):
                return None
        loops = merge_loops(layout.shape[start:stop], [layout.strides[start:stop]])
        groups.append([(length, stride) for length, [stride] in loops] or [(1, 0)])
        start = stop
    *batch, rows, columns = groups
    if any(len(loops) > 1 for loops in batch) or max(len(rows), len(columns)) > 3:
        return None
    strides = tuple(stride for [(_, stride)] in batch)
    return Matrices(Layout(layout.buffer, layout.offset, shape, strides), rows, columns)


def _is_large(result: Layout) -> Dim:
    return minimum(floordiv(product(result.shape), _CACHED_RESULT), 1)


def product_step(
    kernels: Kernels, threads: int, result: Layout, a: Matrices, packed: Layout
) -> TiledStep:
    *batch, m, n = result.shape
    k, lanes, tile_rows = a.layout.shape[-1], kernels.lanes, LIMITS["tile_rows"]
    (images, image_stride), *rows = a.rows
    *runs, (run, term_stride) = a.columns
    if len(runs) == 1 and is_at_least(_SHORT_RUN, run):  # each term then has its own offset
        runs, run = a.columns, 1
    # Threads that share a product by rows keep their own part of the activations from step to
    # step. Only a large matrix is better read just once, and shared by columns.
    most_rows: Dim = LIMITS["block_rows"]
    if is_at_least(_SMALL_MATRIX, k * n):
        most_rows = minimum(
            round_up(maximum(floordiv(_BLOCK_WORK, k * n), 24), tile_rows), most_rows
        )
    blocks = parts(m, most_rows)
    if not batch and is_at_least(_LARGE_MATRIX, k * n):
        blocks = minimum(round_up(blocks, threads), parts(m, tile_rows * 2))
    block_rows = round_up(parts(m, blocks), tile_rows)
    widest = LIMITS["group_vectors"] * lanes  # for one or two rows
    group = maximum(minimum(floordiv(2, m), 1) * widest, min(widest, _GROUP_COLUMNS))
    blocks, groups = parts(m, block_rows), parts(n, group)
    fetch_step = minimum(parts(kernels.panel_columns * 4 * tile_rows, block_rows), 64)
    parameters = [block_rows, blocks, group, groups, fetch_step, _is_large(result)]
    parameters.append(maximum(minimum(floordiv(_MOST_TERMS, run), LIMITS["runs"]), 1))
    parameters.append(parts(run, parts(run, _MOST_TERMS)))
    for loops in (rows, runs):
        for length, stride in [(1, 0)] * (2 - len(loops)) + loops:
            parameters += length, stride * result.buffer.dtype.itemsize
    vectors = product(batch) * k * parts(n, lanes)
    cycles = floordiv((vectors + product(batch) * parts(n, lanes) * 16) * m, 2) + floordiv(
        vectors * lanes * 4, BYTES_PER_CYCLE
    )
    step = TiledStep("product", [], len(batch), cycles, parameters, 0)
    step.inner = images, product(length for length, _ in rows), n, run
    step.units_per_turn = blocks * groups
    strides = (*a.layout.strides, image_stride, 0, 0, term_stride)
    packed = packed.broadcast((*batch, packed.shape[-1]))
    step.operands = [
        step.fit(result),
        Layout(a.layout.buffer, a.layout.offset, a.layout.shape, strides),
        Layout(packed.buffer, packed.offset, packed.shape, packed.strides[:-1]),
    ]
    return step


def sliding_step(
    kernels: Kernels, kind: str, axes: list[WindowAxis], result: Layout, *inputs: Layout
) -> TiledStep:
    images, fillers, *weights = inputs
    count, height, width, channels = result.shape
    if (taps := axes[0].taps * axes[1].taps) > LIMITS["taps"]:
        raise Unsupported(f"its window has more than {LIMITS['taps']} elements")
    blocks = parts(width, _BLOCK_PIXELS)
    parameters = [SLIDING_KINDS[kind], _is_large(result), _BLOCK_PIXELS, blocks]
    for size, stride, axis in zip(images.shape[1:], images.strides[1:], axes, strict=False):
        parameters += (
            size,
            stride * images.buffer.dtype.itemsize,
            axis.taps,
            axis.stride,
            axis.padding,
        )
    tap_stride = weights[0].strides[0] if weights else 0
    operands = [result] + [
        Layout(layout.buffer, layout.offset, result.shape, strides)
        for layout, strides in (
            (images, images.strides[:1]),
            (fillers, (0,)),
            (weights[0] if weights else fillers, (0, 0, tap_stride)),
        )
    ]
    cycles = count * height * width * parts(channels, kernels.lanes) * (taps + 4)
    inner = height, width, channels
    return TiledStep("slide", operands, 1, cycles, parameters, 1, inner, height * blocks)
