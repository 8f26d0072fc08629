"""Rules for hashes and feature crosses.

Limits: `SparseCrossHashed` does not take dense integers with `strong_hash`.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.routine import Found, Output
from tfcy._compiler.rules.sparse.operands import vector_of
from tfcy._compiler.rules.table import (
    constant_number,
    dtype_attr,
    expect,
    measured_size,
    rule,
    verify,
)
from tfcy._compiler.rules.text.operands import constant_text, for_each
from tfcy._compiler.values import INT64, STRING, DType
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, product

# These are numbered as in routines/text/hashing.c and crossing.c.
_HASHES = ("StringToHashBucketFast", "StringToHashBucketStrong", "StringToHashBucket")
_DENSE, _SPARSE, _LENIENT_SPARSE, _RAGGED = range(4)
_SEPARATOR = b"_X_"


@rule(" ".join(_HASHES))
def _hash(b: Builder, node: Node, x: Value) -> Value:
    buckets = node.attr("num_buckets").i
    key = list(node.attr("key").list.i) if node.op.endswith("Strong") else [0, 0]
    expect(buckets > 0 and len(key) == 2, "it has no buckets, or no key of two numbers")
    return for_each(b, "hash_to_buckets", [x], INT64, [_HASHES.index(node.op), buckets, *key])


@rule("Fingerprint")
def _fingerprint(b: Builder, node: Node, x: Value, method: Value) -> Value:
    verify(constant_text(method, "method") == b"farmhash64", "Unsupported method")
    verify(x.shape, "`data` should have at least one dimension")
    expect(x.dtype == dtype_attr(node, "T"), "its input is held in another dtype")
    rows, width = x.shape[0], product(x.shape[1:])
    if x.dtype == STRING:
        b.assume(width, 1, "its rows have no strings")
    inputs, outputs = [b.reshape(x, (rows, width))], [(np.dtype(np.uint8), (rows, 8))]
    return b.invoke("fingerprint_rows", inputs, outputs, can_fail=False)[0]


class _Column(NamedTuple):
    kind: int
    values: Value
    layout: Value
    rows: Dim


def _dense(x: Value) -> _Column:
    verify(len(x.shape) == 2, "Dense inputs should be a matrix but received shape {}", x.shape)
    return _Column(_DENSE, x, x, x.shape[0])


def _sparse(b: Builder, kind: int, indices: Value, values: Value, shape: Value) -> _Column:
    ranks = [len(x.shape) for x in (indices, values, shape)]
    verify(ranks == [2, 1, 1], "a sparse input needs a matrix of indices, and two vectors")
    b.unify(indices.shape[0], values.shape[0])
    b.unify(indices.shape[1], 2)
    shape = b.reshape(shape, (b.unify(shape.shape[0], 2),))
    rows = measured_size(b, b.reshape(b.slice_axis(shape, 0, 0, 1), ()))
    return _Column(kind, values, indices, rows)


def _ragged(b: Builder, values: Value, splits: Value) -> _Column:
    verify(len(values.shape) == len(splits.shape) == 1, "it only supports inputs with rank=2")
    return _Column(_RAGGED, values, splits, splits.shape[0] - 1)


def _sparse_and_dense(b: Builder, inputs: Sequence[Value], count: int, kind: int) -> list[_Column]:
    """Take the indices, the values and the shapes of `count` sparse columns, then dense ones."""
    sparse = [_sparse(b, kind, *inputs[i : 3 * count : count]) for i in range(count)]
    return [*sparse, *map(_dense, inputs[3 * count :])]


def _cross(
    b: Builder,
    columns: Sequence[_Column],
    dtype: DType,
    settings: Value,
    *,
    separator: Value | None = None,
    is_salted: bool = False,
    splits: DType | None = None,
) -> list[Value]:
    """Return a sparse value, or a ragged one if there is a dtype for its `splits`."""
    expect(columns, "it has no columns")
    expect({dtype, *(c.values.dtype for c in columns)} <= {INT64, STRING}, "a dtype is not covered")
    rows = columns[0].rows
    for column in columns:
        rows = b.unify(rows, column.rows)
    b.require(rows, 0, "the batch size {} is negative")
    is_dense = all(column.kind == _DENSE for column in columns)
    width = product(column.values.shape[-1] for column in columns) if is_dense else 0
    count: Dim | Found = rows * width if is_dense else Found()
    outputs: list[Output] = [(dtype, (count,))]
    outputs += [(INT64, (count, 2)), (INT64, ())] if splits is None else [(splits, (rows + 1,))]
    inputs = [settings, b.strings(_SEPARATOR) if separator is None else separator]
    inputs += [x for column in columns for x in (column.values, column.layout)]
    parameters = [rows, is_salted, *(column.kind for column in columns)]
    values, layout, *longest = b.invoke("cross_columns", inputs, outputs, parameters)
    if splits is not None:
        return [values, layout]
    if is_dense and rows != 0:
        b.assume(rows, 1, "it has no rows")
        return [layout, values, vector_of(b, [rows, width])]
    return [layout, values, vector_of(b, [rows, b.measure(longest[0], 0)])]


def _settings(b: Builder, node: Node) -> Value:
    return b.constant(np.array([node.attr("num_buckets").i, 0, node.attr("hash_key").i, 0], INT64))


@rule("SparseCross")
def _sparse_cross(b: Builder, node: Node, *inputs: Value) -> list[Value]:
    columns = _sparse_and_dense(b, inputs, node.attr("N").i, _SPARSE)
    if dtype_attr(node, "internal_type") == STRING:
        verify(all(c.values.dtype == STRING for c in columns), "its inputs should be strings")
    return _cross(b, columns, dtype_attr(node, "out_type"), _settings(b, node))


@rule("SparseCrossV2")
def _joined_cross(b: Builder, node: Node, *inputs: Value) -> list[Value]:
    verify(not inputs[-1].shape, "Input separator should be a scalar")
    columns = _sparse_and_dense(b, inputs[:-1], node.attr("N").i, _SPARSE)
    return _cross(b, columns, STRING, _settings(b, node), separator=inputs[-1])


@rule("SparseCrossHashed")
def _salted_cross(b: Builder, node: Node, *inputs: Value) -> list[Value]:
    buckets, is_strong, salt = inputs[-3:]
    columns = _sparse_and_dense(b, inputs[:-3], node.attr("N").i, _SPARSE)
    expect(not buckets.shape and not is_strong.shape and salt.shape == (2,), "a setting is amiss")
    if any(column.kind == _DENSE and column.values.dtype == INT64 for column in columns):
        expect(constant_number(is_strong) is False, "it hashes dense integers with a key")
    firsts = [b.reshape(b.cast(x, INT64), (1,)) for x in (buckets, is_strong)]
    return _cross(b, columns, INT64, b.concat([*firsts, salt], 0), is_salted=True)


@rule("RaggedCross")
def _ragged_cross(b: Builder, node: Node, *inputs: Value) -> list[Value]:
    count, order = len(node.attr("ragged_values_types").list.type), node.attr("input_order").s
    sparse_count = node.attr("Nsparse").i
    ragged = [_ragged(b, *inputs[i : 2 * count : count]) for i in range(count)]
    others = iter(_sparse_and_dense(b, inputs[2 * count :], sparse_count, _LENIENT_SPARSE))
    kinds = dict(zip(b"RSD", (ragged, [*islice(others, sparse_count)], [*others]), strict=True))
    given = [letter for letter, columns in kinds.items() for _ in columns]
    expect(sorted(order) == sorted(given), "its input_order does not fit its inputs")
    columns = [kinds[letter].pop(0) for letter in order]
    dtype, splits = dtype_attr(node, "out_values_type"), dtype_attr(node, "out_row_splits_type")
    return _cross(b, columns, dtype, _settings(b, node), splits=splits)
