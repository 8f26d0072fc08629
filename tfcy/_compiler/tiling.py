"""The steps that work in tiles, products and sliding windows, and how their work is divided."""

from __future__ import annotations

from typing import NamedTuple

from tfcy._compiler.builder import Unsupported, WindowAxis
from tfcy._compiler.layouts import Layout, merge_loops
from tfcy._compiler.steps import BYTES_PER_CYCLE, TiledStep, ceil_div, round_up
from tfcy._cpu.program import LIMITS, SLIDING_KINDS, Kernels
from tfcy._ir.symbols import Dim, Shape, floordiv, is_at_least, maximum, minimum, product

_SMALL_MATRIX = 1 << 15  # the elements of a matrix that always stays in the cache
_LARGE_MATRIX = 1 << 18
_BLOCK_WORK = 1 << 18  # multiplications that make the cost of starting a block small
_SHORT_RUN = 24
_MAX_TERMS = 256  # that a tile sums from zero
_GROUP_COLUMNS = 64
_BLOCK_PIXELS = 120
_CACHED_RESULT = 1 << 17  # elements

_Loops = list[tuple[Dim, Dim]]  # the length and the stride of each


class Matrices(NamedTuple):
    """Matrices whose rows and columns each take up to three loops, as patches of images do."""

    layout: Layout  # which has only the batch's strides
    rows: _Loops
    columns: _Loops


def as_matrices(layout: Layout, shape: Shape) -> Matrices | None:
    """View `layout` as matrices of this shape, or return None if its elements must move."""
    groups: list[_Loops] = []
    start = 0
    for dim in shape:
        stop = start
        while product(layout.shape[start:stop]) != dim:
            stop += 1
            if stop > len(layout.shape):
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
    """Return 1 if the result does not fit the cache and else 0, as a formula of its sizes."""
    return minimum(floordiv(product(result.shape), _CACHED_RESULT), 1)


def product_step(
    kernels: Kernels, threads: int, result: Layout, a: Matrices, packed: Layout
) -> TiledStep:
    """Return a step of the `product` kernel, with the `ProductParameters` of `product.h`."""
    *batch, m, n = result.shape
    k = a.layout.shape[-1]
    lanes = kernels.lanes
    tile_rows = LIMITS["tile_rows"]
    (images, image_stride), *rows = a.rows
    *runs, (run, term_stride) = a.columns
    if len(runs) == 1 and is_at_least(_SHORT_RUN, run):  # each term then has its own offset
        runs, run = a.columns, 1
    # Threads that share a product by rows keep their own part of the activations from step to
    # step. Only a large matrix is better read just once, and shared by columns.
    max_rows: Dim = LIMITS["block_rows"]
    if is_at_least(_SMALL_MATRIX, k * n):
        max_rows = minimum(round_up(maximum(floordiv(_BLOCK_WORK, k * n), 24), tile_rows), max_rows)
    blocks = ceil_div(m, max_rows)
    if not batch and is_at_least(_LARGE_MATRIX, k * n):
        blocks = minimum(round_up(blocks, threads), ceil_div(m, tile_rows * 2))
    block_rows = round_up(ceil_div(m, blocks), tile_rows)
    widest = LIMITS["group_vectors"] * lanes
    has_few_rows = minimum(floordiv(2, m), 1)  # 1 for one or two rows, and else 0
    group = maximum(has_few_rows * widest, min(widest, _GROUP_COLUMNS))
    blocks, groups = ceil_div(m, block_rows), ceil_div(n, group)
    fetch_step = minimum(ceil_div(kernels.panel_columns * 4 * tile_rows, block_rows), 64)
    parameters = [block_rows, blocks, group, groups, fetch_step, _is_large(result)]
    max_runs = maximum(minimum(floordiv(_MAX_TERMS, run), LIMITS["runs"]), 1)
    max_depth = ceil_div(run, ceil_div(run, _MAX_TERMS))
    parameters += max_runs, max_depth
    for loops in (rows, runs):
        for length, stride in [(1, 0)] * (2 - len(loops)) + loops:
            parameters += length, stride * result.buffer.dtype.itemsize
    vectors = product(batch) * k * ceil_div(n, lanes)
    arithmetic_cycles = floordiv((vectors + product(batch) * ceil_div(n, lanes) * 16) * m, 2)
    cycles = arithmetic_cycles + floordiv(vectors * lanes * 4, BYTES_PER_CYCLE)
    step = TiledStep("product", [], len(batch), cycles, parameters, 0)
    step.inner = images, product(length for length, _ in rows), n, run
    step.units_per_iteration = blocks * groups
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
    """Return a step of the `slide` kernel, with the `SlidingParameters` of `sliding.h`."""
    images, fillers, *weights = inputs
    count, height, width, channels = result.shape
    if (taps := axes[0].taps * axes[1].taps) > LIMITS["taps"]:
        raise Unsupported(f"its window has more than {LIMITS['taps']} elements")
    blocks = ceil_div(width, _BLOCK_PIXELS)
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
    cycles = count * height * width * ceil_div(channels, kernels.lanes) * (taps + 4)
    inner = height, width, channels
    return TiledStep("slide", operands, 1, cycles, parameters, 1, inner, height * blocks)
