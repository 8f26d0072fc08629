"""`Product`: a product of matrices, with broadcasting over the axes before them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from tfcy._compiler.layouts import Buffer, Layout, Matrices, as_matrices
from tfcy._compiler.primitives.base import AxisMap, Primitive, aligned_axes, flushed, inputs_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.primitives.loop import moving
from tfcy._compiler.primitives.map import before_widening
from tfcy._compiler.primitives.products.double_product import double_product
from tfcy._compiler.primitives.products.words import WordFormat
from tfcy._compiler.primitives.views import base_of, matrices_of
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.steps import BYTES_PER_CYCLE, TiledStep, ceil_div, exceeds_caches, round_up
from tfcy._compiler.values import DOUBLE, FLOAT, INT8, UINT8, computing_dtype, may_be_zero
from tfcy._cpu.program import LIMITS
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, floordiv, is_at_least, maximum, minimum, product

_TERMS_PER_BLOCK = 1 << 28  # the work between two looks at the deadline
_LEAST_ROWS = 64
_SMALL_MATRIX = 1 << 15  # the elements of a matrix that always stays in the cache
_LARGE_MATRIX = 1 << 18
_BLOCK_WORK = 1 << 18  # multiplications that make the cost of starting a block small
_MIN_BLOCK_ROWS = 54  # Fewer would wait for the matrix, which each block reads again.
_SHORT_RUN = 24
_GROUP_COLUMNS = 64


class Product(Primitive):
    """Its inputs are [..., M, K] and [..., K, N]."""

    has_epilogue = True
    patches_input = 0
    packed_inputs = (1,)
    takes_empty = True  # if only the rows are missing

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        summed = len(inputs[position].shape) - 1 - position
        return {a: to for a, to in aligned_axes(inputs[position], shape).items() if a != summed}

    def evaluate(self, call: Call, node: Node) -> Array:
        a, b = inputs_of(call, node)
        b = _for_blas(b)
        result = np.empty(call.shape(node), a.dtype)
        if a.ndim == result.ndim:
            _multiply(call, a, b, result)
        else:  # patches, of which `Reshape` has not made a matrix
            for patches, rows in zip(a, result.reshape(len(a), -1, b.shape[1]), strict=True):
                _multiply(call, patches.reshape(len(rows), -1), b, rows)
        return flushed(result)

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        (a, packed), result = node.inputs, emitter.new(node.output())
        step = product_step(emitter, result, matrices_of(emitter, a), emitter.layouts[packed])
        emitter.compute(step)
        return result


def matmul(b: Building, x: Value, y: Value) -> Value:
    """Multiply matrices, with broadcasting over the axes before them."""
    batch = b.broadcast_shape([x.shape[:-2], y.shape[:-2]])
    m, k, n = x.shape[-2], b.unify(x.shape[-1], y.shape[-2]), y.shape[-1]
    if k == 0:
        return b.fill(0, x.dtype, (*batch, m, n))
    for dim in filter(may_be_zero, (*y.shape[:-2], k, n)):
        b.assume(dim, 1, "a matrix is empty")
    if x.dtype != y.dtype:
        raise Unsupported("its inputs differ in dtype")
    if (wide := computing_dtype(x.dtype)) != x.dtype:
        return b.cast(matmul(b, b.cast(x, wide), b.cast(y, wide)), x.dtype)
    if x.dtype == DOUBLE and b.for_kernels:
        result = double_product(b, x, y, batch)
    elif x.dtype != FLOAT and b.for_kernels and (terms := _exact_terms(x, y)):
        result = _product_of_bytes(b, x, y, terms)
    elif x.dtype != FLOAT and b.for_kernels:  # no kernel: it takes memory for every term
        b.assume(1 << 24, product((*batch, m, k, n)), "it is a large product of integers")
        x, y = b.reshape(x, (*x.shape, 1)), b.reshape(y, (*y.shape[:-2], 1, k, n))
        result = b.reduce("add", b.map("multiply", x, y), [len(batch) + 1])
    elif product(y.shape[:-2]) == 1:
        rows = product(x.shape[:-1])
        x = b.reshape(x, (rows, k))
        result = b.add(Product(), [x, b.reshape(y, (k, n))], x.dtype, (rows, n))
    else:
        x = b.broadcast(x, (*batch, m, k))
        result = b.add(Product(), [x, y], x.dtype, (*batch, m, n))
    return b.reshape(result, (*batch, m, n))


def _exact_terms(x: Value, y: Value) -> int:
    """Return how many terms float32 sums exactly, if these are integers of 8 bits. Else 0."""
    narrow = [before_widening(base_of(each)).dtype for each in (x, y)]
    if not isinstance(x.shape[-1], int) or not all(dtype in (INT8, UINT8) for dtype in narrow):
        return 0
    return 2**24 // math.prod(128 if dtype == INT8 else 256 for dtype in narrow)


def _product_of_bytes(b: Building, x: Value, y: Value, terms: int) -> Value:
    """Multiply in float32, so many terms at a time."""
    depth: Any = x.shape[-1]
    parts = []
    for start in range(0, depth, terms):
        count = min(terms, depth - start)
        rows = b.slice_axis(b.cast(x, FLOAT), len(x.shape) - 1, start, count)
        matrix = b.slice_axis(b.cast(y, FLOAT), len(y.shape) - 2, start, count)
        parts.append(b.cast(matmul(b, rows, matrix), x.dtype))
    return reduce(partial(b.map, "add"), parts)


def _multiply(call: Call, a: Array, b: Array, result: Array) -> None:
    terms_per_row = result[..., 0, :].size * a.shape[-1]
    rows = max(_TERMS_PER_BLOCK // terms_per_row, _LEAST_ROWS)
    for start in range(0, a.shape[-2], rows):
        call.check_deadline()
        block = np.s_[..., start : start + rows, :]
        np.matmul(_for_blas(a[block]), b, out=result[block])


def _for_blas(x: Array) -> Array:
    """Return matrices without denormals, in a layout for which NumPy has a fast product."""
    x = flushed(x)
    first = x[(0,) * (x.ndim - 2)].flags
    return x if x.flags.aligned and (first.c_contiguous or first.f_contiguous) else x.copy()


class NarrowProduct(Primitive):
    """A product of rows of words and a `NarrowPack`. Only a rewrite adds it."""

    words: WordFormat

    has_epilogue = True
    patches_input = 0

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        (a, packed), result = node.inputs, emitter.new(node.output())
        rows, panels = matrices_of(emitter, a), emitter.layouts[packed]
        emitter.compute(product_step(emitter, result, rows, panels, self.words))
        return result


class ItemProduct(Primitive):
    """The product of a loop's item and a matrix, made for a block of iterations at once.

    Its inputs are all the items, the matrix and the iteration. Only a rewrite adds it.
    """

    length: Dim  # the iterations in a block
    depth: Dim  # the elements in a row of an item
    words: WordFormat | None  # as for a `NarrowProduct`

    packed_inputs = (1,)

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        """Multiply a block of items in the block's first iteration, and view this one's product."""
        items, packed, iteration = node.inputs
        length, whole, (rows, columns) = self.length, emitter.layouts[items], node.output().shape
        block = length, items.shape[0] - length
        shape = length * rows, self.depth
        products = Layout.of(Buffer("temporary", FLOAT, (length * rows, columns)))
        with emitter.only_every(length, iteration, ceil_div(items.shape[0], length)):
            first = whole.narrowed(0, 0, length)
            part = moving(emitter, iteration, first, 0, whole.strides[0], block)
            matrices = as_matrices(part, shape) or as_matrices(emitter.copied(part), shape)
            assert matrices is not None
            panels = emitter.layouts[packed]
            emitter.emit(product_step(emitter, products, matrices, panels, self.words))
        size = rows * columns
        return moving(emitter, iteration, products.narrowed(0, 0, rows), size, -size, block)


class ProductStep(TiledStep):
    """Its inner loops are the images, the rows of each, the columns, and a run of terms."""

    indirect_operand = 1

    def fit(self, layout: Layout) -> Layout:
        *batch, row, column = layout.strides
        return replace(layout, strides=(*batch, row * self.inner[1], row, column))

    def matrix_use(self) -> tuple[Buffer, Dim]:
        return self.operands[2].buffer, product(self.inner[:2])


def product_step(
    emitter: Emitter, result: Layout, a: Matrices, packed: Layout, words: WordFormat | None = None
) -> ProductStep:
    """Return a step of the `product` kernel, with the `ProductParameters` of `product.h`."""
    kernels, threads = emitter.kernels, emitter.threads
    *batch, m, n = result.shape
    k = a.layout.shape[-1]
    lanes = kernels.lanes
    tile_rows = LIMITS["tile_rows"]
    (images, image_stride), *rows = a.rows
    *runs, (run, term_stride) = a.columns
    if not words and len(runs) == 1 and is_at_least(_SHORT_RUN, run):
        runs, run = a.columns, 1  # each term then has its own offset
    # Threads that share a product by rows keep their own part of the activations from step to
    # step. Only a large matrix is better read just once, and shared by columns.
    # A block's rows are read again for each panel, so they should take half of the cache at most.
    fitting = floordiv(kernels.cache_bytes // 8 // tile_rows, k if run == 1 else run) * tile_rows
    max_rows = minimum(maximum(fitting, _MIN_BLOCK_ROWS), LIMITS["block_rows"])
    if is_at_least(_SMALL_MATRIX, k * n):
        max_rows = minimum(round_up(maximum(floordiv(_BLOCK_WORK, k * n), 24), tile_rows), max_rows)
    some = maximum(m, 1) if may_be_zero(m) else m  # rows, to divide by
    blocks = ceil_div(some, max_rows)
    if not batch and is_at_least(_LARGE_MATRIX, k * n):
        blocks = minimum(round_up(blocks, threads), ceil_div(some, tile_rows * 2))
    block_rows = round_up(ceil_div(some, blocks), tile_rows)
    widest = LIMITS["group_vectors"] * lanes
    has_few_rows = minimum(floordiv(2, some), 1)  # 1 for one or two rows, and else 0
    group = maximum(has_few_rows * widest, min(widest, _GROUP_COLUMNS))
    blocks, groups = ceil_div(m, block_rows), ceil_div(n, group)
    fetch_step = minimum(ceil_div(kernels.panel_columns * 4 * tile_rows, block_rows), 64)
    is_large = exceeds_caches(result, threads, kernels.cache_bytes)
    parameters = [block_rows, blocks, group, groups, fetch_step, is_large]
    if words:
        assert isinstance(k, int)
        panel_rows = words.panel_rows(k // words.row_words)
        parameters += LIMITS["runs"], run, panel_rows, words.group_words
    else:
        max_runs = maximum(minimum(floordiv(LIMITS["terms"], run), LIMITS["runs"]), 1)
        parameters += max_runs, ceil_div(run, ceil_div(run, LIMITS["terms"])), k, 0
    for loops in (rows, runs):
        for length, stride in [(1, 0)] * (2 - len(loops)) + loops:
            parameters += length, stride * result.buffer.dtype.itemsize
    vectors = product(batch) * k * ceil_div(n, lanes)
    arithmetic_cycles = floordiv((vectors + product(batch) * ceil_div(n, lanes) * 16) * m, 2)
    cycles = arithmetic_cycles + floordiv(vectors * lanes * 4, BYTES_PER_CYCLE)
    step = ProductStep("product", [], len(batch), cycles, parameters, 0)
    if words:
        step.kernel, step.precision = f"product_{words.kind}", words.precision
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
