"""Puts matrices and tables into the order that their kernels read, once if they are weights."""

from __future__ import annotations

from tfcy._compiler.primitives.base import primitive_of
from tfcy._compiler.primitives.ends import Stored
from tfcy._compiler.primitives.gather import Gather
from tfcy._compiler.primitives.products.pack import NarrowPack, pack
from tfcy._compiler.primitives.views import Slice, Transpose, base_of, copy, views_behind
from tfcy._compiler.rewrites.draft import Draft


def pack_matrices(draft: Draft) -> None:
    """Put a `Pack` in front of each primitive's `packed_inputs`.

    Needs those to be plain matrices, or packed in lower precision. Ensures that each reads the
    panels that its kernel takes.
    """
    for node in draft.builder.scope:
        for at in primitive_of(node).packed_inputs:
            if not isinstance(node.inputs[at].producer.primitive, NarrowPack):
                node.set_input(at, pack(draft.beside(node), node.inputs[at], draft.kernels.lanes))


def copy_strided_tables(draft: Draft) -> None:
    """Put a `Copy` between a `Gather` and a transposed or sliced constant or variable.

    Needs the weights not to have been chosen yet. Ensures that no call copies such a table.
    """
    for node in draft.builder.scope:
        if not isinstance(node.primitive, Gather):
            continue
        table = node.inputs[0]
        is_strided = any(isinstance(x.primitive, Transpose | Slice) for x in views_behind(table))
        if is_strided and isinstance(base_of(table).producer.primitive, Stored):
            node.set_input(0, copy(draft.beside(node), table))
