"""Rules for lookup tables.

Limits: A signature that writes a table stays with TensorFlow, and so do keys that are vectors. In a
model that has a session, so do mutable tables and very large ones. An export lists a table's
entries in another order than TensorFlow's, which promises none.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tfcy import specs
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.lookup_table import LookupTable
from tfcy._compiler.primitives.routine import Found
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.decomposer import Decomposer, control_rule
from tfcy._compiler.rules.table import dtype_attr, expect, verify
from tfcy._compiler.values import BOOL, FLOAT, INT32, INT64, STRING
from tfcy._cpu.tables import BLOCK_DTYPE, BLOCK_SHAPE, DENSE, IMMUTABLE, MUTABLE, TableType
from tfcy._ir.node import Node, Value
from tfcy._ir.passes.scoping import ANONYMOUS
from tfcy._ir.resources import identity

_TABLE_OPS = (
    "HashTable HashTableV2 MutableHashTable MutableHashTableV2 MutableHashTableOfTensors "
    "MutableHashTableOfTensorsV2 MutableDenseHashTableV2"
)
KEPT_MARK = "_why_kept"
"""An attribute of a table whose contents programs cannot have. It holds the reason."""
_KEY_DTYPES = (INT32, INT64, STRING)
_VALUE_DTYPES = (*_KEY_DTYPES, BOOL, FLOAT, np.dtype(np.float64))


class TableHandle(NamedTuple):
    """The handle of a table, which no covered op can change."""

    name: str
    identity: Hashable
    type: TableType

    def block(self, b: Builder) -> Value:
        return b.add(LookupTable(self.name, self.identity), (), BLOCK_DTYPE, BLOCK_SHAPE)


def table_type(node: Node) -> TableType:
    """Return the type of the table that an op opens, or raise `Unsupported`."""
    expect(node.op in _TABLE_OPS.split(), "it is not covered")
    kind = DENSE if "Dense" in node.op else MUTABLE if "Mutable" in node.op else IMMUTABLE
    shape: Any = ()
    if kind == DENSE or "OfTensors" in node.op:
        shape = specs.shape_from_proto(node.attr("value_shape").shape)
        ranks = (0, 1) if kind == DENSE else (1,)
        expect(
            shape is not None and len(shape) in ranks and all(shape), "its values are no vectors"
        )
    found = TableType(kind, node.attr("key_dtype").type, node.attr("value_dtype").type, shape)
    is_covered = found.key_dtype in _KEY_DTYPES and found.value_dtype in _VALUE_DTYPES
    expect(is_covered, "its keys or values have another dtype than the usual ones")
    return found


def has_shared_name(node: Node) -> bool:
    return node.attr("shared_name").s not in (b"", ANONYMOUS)


def open_table(node: Node) -> TableHandle:
    expect(not node.has_attr(KEPT_MARK), node.attr(KEPT_MARK).s.decode())
    expect(isinstance(node.key, str) or has_shared_name(node), "a function makes the table")
    name = node.key if isinstance(node.key, str) else node.name
    return TableHandle(name, identity(node), table_type(node))


@control_rule(_TABLE_OPS)
def _table(decomposer: Decomposer, node: Node, *special_keys: Any) -> list[TableHandle]:
    return [open_table(node)]


def _checked(handle: Any) -> TableHandle:
    if not isinstance(handle, TableHandle):
        raise Unsupported("its table is not known")
    return handle


@control_rule("LookupTableFind LookupTableFindV2")
def _find(decomposer: Decomposer, node: Node, handle: Any, keys: Any, default: Any) -> list[Value]:
    b, table = decomposer.builder, _checked(handle).type
    expect(isinstance(keys, Value) and isinstance(default, Value), "it works on a handle or a list")
    _verify_dtypes(table, keys.dtype, default.dtype)
    shape = (*keys.shape, *table.value_shape)
    wanted = table.value_shape if len(default.shape) == len(table.value_shape) else shape
    reason = "Expected shape {} for default value, got {}"
    verify(len(default.shape) == len(wanted), reason, table.value_shape, default.shape)
    for dims in zip(wanted, default.shape, strict=True):
        b.unify(*dims)
    inputs = [handle.block(b), keys, default]
    return b.invoke("find_in_table", inputs, [(default.dtype, shape)], [table.width])


@control_rule("LookupTableSize LookupTableSizeV2")
def _size(decomposer: Decomposer, node: Node, handle: Any) -> list[Value]:
    b = decomposer.builder
    return b.invoke("table_size", [_checked(handle).block(b)], [(INT64, ())], can_fail=False)


@control_rule("LookupTableExport LookupTableExportV2")
def _export(decomposer: Decomposer, node: Node, handle: Any) -> list[Value]:
    b, table = decomposer.builder, _checked(handle).type
    dtypes = dtype_attr(node, "Tkeys"), dtype_attr(node, "Tvalues")
    _verify_dtypes(table, *dtypes)
    outputs = list(zip(dtypes, table.exported_shapes(Found()), strict=True))
    return b.invoke("export_table", [handle.block(b)], outputs, [table.width])


def _verify_dtypes(table: TableType, *given: Any) -> None:
    verify(given == (table.key_dtype, table.value_dtype), "its table has other dtypes")
