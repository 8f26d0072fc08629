"""Lowers the precision of weights, where `precision` asks for that."""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.gather import Gather
from tfcy._compiler.primitives.products.pack import pack_narrow
from tfcy._compiler.primitives.products.product import ItemProduct, NarrowProduct, Product
from tfcy._compiler.primitives.products.words import WordFormat, narrow, widen
from tfcy._compiler.primitives.views import base_of
from tfcy._compiler.rewrites.convolving import patches_of, without_zeros
from tfcy._compiler.rewrites.draft import Draft, drop_unused
from tfcy._compiler.rewrites.weights import find_weights
from tfcy._compiler.values import FLOAT, INT32
from tfcy._cpu.program import LIMITS, Kernels
from tfcy._ir.node import Node, in_order
from tfcy._ir.symbols import is_at_least, product

# Below these sizes there is nothing to gain.
_MIN_TERMS, _MIN_CHANNELS, _MIN_MATRIX = 16, 8, 256
_MIN_TABLE_WIDTH, _MIN_TABLE = 32, 1 << 16


def lower_precision(draft: Draft) -> None:
    """Make products with a matrix of weights, and lookups in a table of them, read words.

    Needs products that are not yet packed. Ensures that those which it changes are packed.
    """
    if draft.kernels.precision == "float32":
        return
    drop_unused(draft)
    weights = find_weights(in_order(draft.roots), draft.builder.checks)
    for node in draft.builder.scope:
        if node in weights or not node.inputs or node.output().dtype != FLOAT:
            continue
        if isinstance(node.primitive, Gather):
            if base_of(node.inputs[0]).producer in weights:
                _narrow_table(draft.beside(node), draft.kernels, node)
        elif isinstance(node.primitive, Product | ItemProduct):
            matrix = node.inputs[1]
            if base_of(matrix).producer in weights and len(matrix.shape) == 2:
                _narrow_product(draft.beside(node), draft.kernels, node)


def _narrow_product(b: Builder, kernels: Kernels, node: Node) -> None:
    rows, matrix = node.inputs[:2]
    depth, columns = matrix.shape
    if not (isinstance(depth, int) and isinstance(columns, int)):
        return
    patches = patches_of(node) if isinstance(node.primitive, Product) else None
    length = (patches or rows).shape[-1]
    if not isinstance(length, int) or depth < _MIN_TERMS or depth * columns < _MIN_MATRIX:
        return
    taps, words = depth // length, WordFormat.of(kernels, length)
    if length < _MIN_CHANNELS or taps > LIMITS["runs"] or (length != depth and not patches):
        return
    if patches:
        images, widths = without_zeros(patches.producer.inputs[0])
        padded = b.pad(narrow(b, images, words), widths, b.scalar(0, INT32))
        shape = (*patches.shape[:-1], words.row_words)
        narrowed = b.add(patches.producer.primitive, [padded], INT32, shape)  # type: ignore[arg-type]
        narrowed = b.reshape(narrowed, (rows.shape[0], taps * words.row_words))
    else:
        narrowed = narrow(b, rows, words)
    node.set_input(0, narrowed)
    node.set_input(1, pack_narrow(b, matrix, kernels.lanes, words, taps))
    if isinstance(node.primitive, ItemProduct):
        node.primitive = ItemProduct(node.primitive.length, words.row_words, words)
    else:
        node.primitive = NarrowProduct(words)


def _narrow_table(b: Builder, kernels: Kernels, node: Node) -> None:
    table, found = node.inputs[0], node.output()
    width = table.shape[-1]
    if not isinstance(width, int) or width < _MIN_TABLE_WIDTH:
        return
    if is_at_least(product(base_of(table).shape), _MIN_TABLE):
        words = WordFormat.of(kernels, width)
        node.set_input(0, narrow(b, table, words))
        users = list(found.users)
        found.dtype, found.shape = INT32, (*found.shape[:-1], words.row_words)
        widened = widen(b, found, words)
        for user, position in users:
            user.set_input(position, widened)
