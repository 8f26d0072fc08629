"""Leaves out the rows of a product that nothing reads, such as a decoder's earlier logits."""

from __future__ import annotations

from collections.abc import Container

from tfcy._compiler.primitives.map import Map
from tfcy._compiler.primitives.products.product import Product
from tfcy._compiler.primitives.views import Reshape, Slice
from tfcy._compiler.rewrites.draft import Draft, drop_unused
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Shape

_MAX_MAPS = 8  # between the product and the slice


def skip_unread_rows(draft: Draft) -> None:
    """Slice the rows before a product and the Maps after it, where only a slice of those is read.

    Needs products that are not yet packed. Ensures that all products are used.
    """
    if not any(map(_slices_rows, draft.builder.scope)):
        return
    drop_unused(draft)
    checks = set(draft.builder.checks)
    for node in list(filter(_slices_rows, draft.builder.scope)):
        assert isinstance(node.primitive, Slice)
        value = node.output()
        # A slice that moves with a loop would multiply again in each iteration.
        is_alongside = node.loop is node.inputs[0].producer.loop
        if is_alongside and _comes_from_product(node.inputs[0], checks, _MAX_MAPS):
            value.replace_with(_part_of(draft, node.inputs[0], node.primitive, value.shape, checks))
    drop_unused(draft)


def _slices_rows(node: Node) -> bool:
    if not isinstance(node.primitive, Slice) or len(node.output().shape) < 2:
        return False
    return node.primitive.steps[-1] == 1 and node.output().shape[-1] == node.inputs[0].shape[-1]


def _product_behind(x: Value) -> Node | None:
    """Return the product of two matrices whose rows are the last axis of `x`, and only of that."""
    matrix = x.producer.inputs[0] if isinstance(x.producer.primitive, Reshape) else x
    is_product = isinstance(matrix.producer.primitive, Product) and len(matrix.users) == 1
    if not is_product or matrix.shape[1:] != x.shape[-1:]:
        return None
    rows = matrix.producer.inputs[0].producer
    # Patches are a view only as a whole, and a slice of them would be a large copy.
    is_patches = isinstance(rows.primitive, Reshape) and len(rows.inputs[0].shape) > len(x.shape)
    return None if is_patches else matrix.producer


def _comes_from_product(x: Value, checks: Container[Node], most_maps: int) -> bool:
    node = x.producer
    if len(x.users) != 1 or node in checks:
        return False
    if isinstance(node.primitive, Map) and most_maps:
        return any(_comes_from_product(each, checks, most_maps - 1) for each in node.inputs)
    return _product_behind(x) is not None


def _part_of(draft: Draft, x: Value, view: Slice, shape: Shape, checks: Container[Node]) -> Value:
    """Return a slice of `x`, and compute as little else as possible."""
    node = x.producer
    if not _comes_from_product(x, checks, _MAX_MAPS):
        return draft.beside(node).slice(x, view.starts, view.steps, shape)
    if isinstance(node.primitive, Map):
        inputs = [_part_of(draft, each, view, shape, checks) for each in node.inputs]
        return draft.beside(node).add(node.primitive, inputs, x.dtype, shape)
    product = _product_behind(x)
    assert product is not None
    b, (rows, matrix) = draft.beside(product), product.inputs
    rows = b.reshape(rows, (*x.shape[:-1], rows.shape[1]))
    return b.matmul(b.slice(rows, view.starts, view.steps, (*shape[:-1], rows.shape[-1])), matrix)
