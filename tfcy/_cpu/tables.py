"""Lookup tables as programs read them: each is one block, which `routines/tables.c` lays out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfcy import dtypes
from tfcy._cpu.routine_calls import call_routine
from tfcy._ir.constant import Array
from tfcy.errors import UnimplementedError

IMMUTABLE, MUTABLE, DENSE = range(3)
BLOCK_DTYPE = np.dtype(np.int64)
BLOCK_SHAPE = (1,)
"""The shape that programs take a block to have, since they need only its address."""


class TableType(NamedTuple):
    """One of the kinds above, the codes of a table's dtypes, and the shape of each value."""

    kind: int
    key_code: int
    value_code: int
    value_shape: tuple[int, ...]

    @property
    def key_dtype(self) -> np.dtype[Any]:
        return dtypes._from_code(self.key_code)

    @property
    def value_dtype(self) -> np.dtype[Any]:
        return dtypes._from_code(self.value_code)

    @property
    def width(self) -> int:
        return math.prod(self.value_shape)

    def exported_shapes(self, rows: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Return the shapes in which TensorFlow exports so many keys, and their values."""
        if self.kind == DENSE:
            return (rows, 1), (rows, *(self.value_shape or (1,)))
        return (rows,), (rows, *self.value_shape)

    def build(self, keys: Array, values: Array, marks: Sequence[Any] = ()) -> Array:
        """Return a table's block. `marks` are the empty and the deleted key of a dense table."""
        inputs = [
            keys.reshape(-1),
            values.reshape(keys.size, self.width),
            np.array(marks, keys.dtype),
        ]
        try:
            [block], _ = call_routine(
                "build_table", inputs, [(BLOCK_DTYPE, [-1])], [self.kind], 1, lambda: None
            )
        except NotImplementedError as reason:
            raise UnimplementedError(f"{reason}; load it with backend='tensorflow'") from None
        return block

    def export(self, block: Array) -> list[Array]:
        """Return the keys and the values in a block, as TensorFlow imports them."""
        outputs = [(self.key_dtype, [-1]), (self.value_dtype, [-1])]
        arrays, [rows] = call_routine(
            "export_table", [block], outputs, [self.width], 1, lambda: None
        )
        return list(map(np.reshape, arrays, self.exported_shapes(rows)))
