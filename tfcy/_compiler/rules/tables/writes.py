"""Rules for the ops that write variables.

Limits: These compile only in a model without a session, and not inside a TensorFlow 1 loop or
branch. Optimizers' ops stay with TensorFlow.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.casts import rounded
from tfcy._compiler.rules.decomposer import Decomposer, Handle, control_rule
from tfcy._compiler.rules.picking import ignores_bad_indices
from tfcy._compiler.rules.rearranging.scattering import assign_slice, scatter
from tfcy._compiler.rules.table import dtype_attr, expect, rule, verify
from tfcy._compiler.values import BOOL, DType
from tfcy._ir.node import Node, Value

WRITE_OPS: set[str] = set()
GIVES_VALUE = "_gives_value"
"""The attribute of a write that takes its variable's value, and returns the new one."""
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


def _apply(function: _Write, b: Builder, node: Node, old: Value, *inputs: Value) -> Value:
    expect(node.has_attr(GIVES_VALUE), "TensorFlow holds its variable")
    expect(old.dtype == inputs[-1].dtype, "it writes another dtype than its variable's")
    return rounded(b, function(b, node, old, *inputs), written_dtype(node))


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
    if len(indices.shape) == 1:
        indices = b.reshape(indices, (*indices.shape, 1))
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
