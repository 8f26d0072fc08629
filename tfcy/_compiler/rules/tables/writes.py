"""Rules for the ops that write variables.

Limits: These compile only in a model without a session, and not inside a TensorFlow 1 loop or
branch. Optimizers' ops stay with TensorFlow. If it is installed, so does a small write that would
have to copy a variable of over 1 MiB, as one in a loop does.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.casts import rounded
from tfcy._compiler.primitives.gather import bad_index
from tfcy._compiler.rules.decomposer import Decomposer, Handle, control_rule
from tfcy._compiler.rules.picking import ignores_bad_indices
from tfcy._compiler.rules.rearranging.scattering import assign_slice, scatter
from tfcy._compiler.rules.state import read_variable
from tfcy._compiler.rules.table import dtype_attr, expect, rule, special_rule, verify
from tfcy._compiler.values import BOOL, INT32, INT64, DType
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import product

WRITE_OPS: set[str] = set()
GIVES_VALUE = "_gives_value"
"""The attribute of a write that takes its variable's value, and returns the new one."""
WITH_PATCH = "_with_patch"
"""The attribute of an op that reads or writes rows of a large variable through a patch.

A patch is the values and the numbers of the rows that a run has written. If a number is repeated,
the first counts. These are the op's last two inputs, and a write returns them anew.
"""
_COMBINATIONS = ("Update", "Add", "Sub", "Min", "Max", "Mul", "Div")
_Write = Callable[..., Value]


def written_dtype(node: Node) -> DType:
    dtype: DType = dtype_attr(node, "dtype" if node.has_attr("dtype") else "T")
    return dtype


def _write_rule(*op_types: str) -> Callable[[_Write], _Write]:
    def register(function: _Write) -> _Write:
        WRITE_OPS.update(op_types)
        rule(" ".join(op_types))(partial(_apply, function))
        return function

    return register


def _apply(function: _Write, b: Builder, node: Node, old: Value, *inputs: Value) -> list[Value]:
    expect(node.has_attr(GIVES_VALUE), "TensorFlow holds its variable")
    rows: list[Value] = []
    if node.has_attr(WITH_PATCH):
        old, *rows, indices = _extend_patch(b, node, old, inputs[0], *inputs[-2:])
        inputs = indices, *inputs[1:-2]
    expect(old.dtype == inputs[-1].dtype, "it writes another dtype than its variable's")
    return [rounded(b, function(b, node, old, *inputs), written_dtype(node)), *rows]


def takes_patch(node: Node) -> bool:
    """Tell whether an op touches only those rows of a variable that its second input names."""
    if node.op == "ResourceStridedSliceAssign":
        masks = (
            node.attr(f"{name}_mask").i & 1 for name in ("shrink_axis", "ellipsis", "new_axis")
        )
        return list(masks) == [1, 0, 0]
    if node.op == "ResourceGather":
        return not node.attr("batch_dims").i
    is_scatter = node.op in WRITE_OPS and node.op.startswith("ResourceScatter")
    return is_scatter and node.attr("bad_indices_policy").s != b"IGNORE"


def _extend_patch(
    b: Builder, node: Node, table: Value, indices: Value, values: Value, rows: Value
) -> tuple[Value, Value, Value]:
    """Add the rows that an op names to a patch. Return that, and the op's indices into it."""
    expect(indices.dtype in (INT32, INT64), "its indices are neither int32 nor int64")
    chosen, others = b.cast(indices, INT64), []
    if "Nd" in node.op or "Slice" in node.op:  # The row is the first of several coordinates.
        expect(indices.shape, "its indices are a scalar")
        last, depth = len(indices.shape) - 1, indices.shape[-1]
        b.assume(depth, 1, "its indices have no coordinates")
        others = [b.slice_axis(chosen, last, 1, depth - 1)]
        chosen = b.slice_axis(chosen, last, 0, 1)
    if "Slice" in node.op:
        from_end = b.map("add", chosen, b.scalar(table.shape[0], INT64))
        chosen = b.map("select", b.map("less", chosen, 0), from_end, chosen)
    added = b.reshape(chosen, (product(chosen.shape),))
    with b.complaining(bad_index, added, table.shape[0]):
        values = b.concat([values, b.gather(table, added, 0)], 0)
    earlier, rows = rows.shape[0], b.concat([rows, added], 0)
    [firsts] = b.invoke("first_positions", [rows], [(INT64, rows.shape)], can_fail=False)
    places = b.reshape(b.slice_axis(firsts, 0, earlier, added.shape[0]), chosen.shape)
    if others:
        places = b.concat([places, *others], len(indices.shape) - 1)
    return values, rows, places


@special_rule("ResourceGather", when=lambda node, _: node.has_attr(WITH_PATCH))
def _gather_patched(b: Builder, node: Node, table: Value, *inputs: Value) -> Value:
    values, _, places = _extend_patch(b, node, read_variable(b, node, table), *inputs)
    return b.gather(values, places, 0)


def _require_shape(b: Builder, x: Value, shape: tuple[Any, ...], reason: str) -> Value:
    verify(len(x.shape) == len(shape), reason + ": {} and {}", shape, x.shape)
    return b.reshape(x, list(map(b.unify, shape, x.shape)))


@_write_rule("AssignVariableOp", "Assign")
def _assign(b: Builder, node: Node, old: Value, new: Value) -> Value:
    if node.attr("validate_shape").b:
        return _require_shape(b, new, old.shape, "Assign requires shapes of both tensors to match")
    return new


@_write_rule("AssignAddVariableOp", "AssignSubVariableOp", "AssignAdd", "AssignSub")
def _change(b: Builder, node: Node, old: Value, change: Value) -> Value:
    change = _require_shape(b, change, old.shape, "the variable and its update differ in shape")
    return b.map("add" if "Add" in node.op else "subtract", old, change)


@_write_rule(*(f"{kind}Scatter{how}" for kind in ("Resource", "") for how in _COMBINATIONS))
def _scatter_rows(b: Builder, node: Node, old: Value, indices: Value, updates: Value) -> Value:
    expect(old.shape, "its variable is a scalar")
    shape = (*indices.shape, *old.shape[1:])
    # TensorFlow takes some other shapes too, if they have as many elements.
    expect(len(updates.shape) in (0, len(shape)), "its updates have an unusual shape")
    if not updates.shape:
        updates = b.broadcast(updates, shape)
    coordinates = b.reshape(indices, (*indices.shape, 1))
    return scatter(b, node.op.partition("Scatter")[2], old, coordinates, updates)


@_write_rule(*(f"{kind}ScatterNd{how}" for kind in ("Resource", "") for how in _COMBINATIONS[:5]))
def _scatter_nd(b: Builder, node: Node, old: Value, indices: Value, updates: Value) -> Value:
    verify(old.shape and indices.shape and updates.shape, "its inputs must be at least vectors")
    expect(len(indices.shape) > 1, "its indices are a vector")
    how = node.op.partition("ScatterNd")[2]
    return scatter(b, how, old, indices, updates, ignores_bad_indices(node))


@_write_rule("ResourceStridedSliceAssign", "StridedSliceAssign")
def _assign_slice(b: Builder, node: Node, old: Value, *others: Value) -> Value:
    return assign_slice(b, node, old, others[:3], others[3])


@control_rule("VarIsInitializedOp IsVariableInitialized")
def _is_initialized(decomposer: Decomposer, node: Node, variable: Any) -> list[Value]:
    """A program runs only if each of its variables has a value."""
    expect(isinstance(variable, Handle | Value), "its variable is not known")
    return [decomposer.builder.scalar(True, BOOL)]
