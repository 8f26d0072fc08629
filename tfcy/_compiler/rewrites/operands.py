"""Puts matrices and tables into the order that their kernels read, once if they are weights."""

from __future__ import annotations

from collections.abc import Iterator

from tfcy._compiler.builder import base_of
from tfcy._compiler.recipes import views_behind
from tfcy._compiler.rewrites.draft import Draft
from tfcy._compiler.steps import round_up
from tfcy._ir.node import Node


def pack_matrices(draft: Draft) -> None:
    """Put a `Pack` in front of the second operand of each product.

    Needs products of plain matrices. Ensures that each reads the panels that its kernel takes.
    """
    for node in _visit(draft, "Product", "ItemProduct"):
        matrices = node.inputs[1]
        *batch, depth, columns = matrices.shape
        shape = (*batch, depth * round_up(columns, draft.kernels.lanes))
        node.set_input(1, draft.builder.add("Pack", [matrices], matrices.dtype, shape))


def copy_strided_tables(draft: Draft) -> None:
    """Put a `Copy` between a `Gather` and a transposed or sliced constant or variable.

    Needs the weights not to have been chosen yet. Ensures that no call copies such a table.
    """
    for node in _visit(draft, "Gather"):
        table = node.inputs[0]
        is_strided = any(view.op in ("Transpose", "Slice") for view in views_behind(table))
        if is_strided and base_of(table).producer.op in ("Constant", "Variable"):
            node.set_input(0, draft.builder.add("Copy", [table], table.dtype, table.shape))


def _visit(draft: Draft, *ops: str) -> Iterator[Node]:
    """Yield the primitives of these kinds. What is added meanwhile gets their name and loop."""
    builder = draft.builder
    for node in builder.scope:
        if node.op in ops:
            builder.source, builder.iteration = str(node.key), node.written_in
            yield node
