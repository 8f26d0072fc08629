"""Rules for parsing `tf.Example` and `tf.SequenceExample`.

Limits: The keys must be constants. An error gives an example's position, and not its name.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from tfcy import dtypes
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import ConstantValue
from tfcy._compiler.primitives.routine import Found, Output
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.sparse.operands import vector_of
from tfcy._compiler.rules.sparse.ragged import padded, to_sparse
from tfcy._compiler.rules.table import expect, rule, verify
from tfcy._compiler.values import INT32, INT64, DType, is_static
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, product


class _Form(IntEnum):
    """See routines/sparse/examples.c."""

    FIXED = 0
    LIST = 1
    ROWS = 2


class _Feature(NamedTuple):
    key: bytes
    dtype: DType
    form: _Form
    shape: tuple[int, ...] | None = None  # of an item, if the feature is dense
    default: Value | None = None  # or the element to pad with
    is_required: bool = False
    splits_dtype: DType = INT64


def _constant(x: Value) -> list[Any]:
    source = x.producer.primitive
    if not isinstance(source, ConstantValue):
        raise Unsupported("its keys are not constants")
    return list(source.constant.read().flat)


def _dtypes(node: Node, name: str) -> list[DType]:
    return list(map(dtypes._from_code, node.attr(name).list.type))


def _shapes(node: Node, name: str) -> list[tuple[int, ...]]:
    shapes = node.attr(name).list.shape
    expect(not any(shape.unknown_rank for shape in shapes), "a feature has an unknown rank")
    return [tuple(dim.size for dim in shape.dim) for shape in shapes]


def _zipped(*lists: Sequence[Any]) -> list[tuple[Any, ...]]:
    verify(len(set(map(len, lists))) == 1, "its keys, types and shapes differ in number")
    return list(zip(*lists, strict=True))


def _dense(
    keys: Sequence[bytes], shapes: Sequence[tuple[int, ...]], defaults: Sequence[Value]
) -> list[_Feature]:
    features = []
    for key, shape, default in _zipped(keys, shapes, defaults):
        expect(is_static(default.shape), "the shape of a default is not fixed")
        count = product(default.shape)
        if shape[:1] == (-1,):
            verify(count == 1, "the default of {} must be one element to pad with", key)
            features.append(_Feature(key, default.dtype, _Form.LIST, shape[1:], default))
        else:
            verify(not count or default.shape == shape, "the default of {} has another shape", key)
            features.append(_Feature(key, default.dtype, _Form.FIXED, shape, default, not count))
    return features


def _sparse(keys: Sequence[bytes], types: Sequence[DType], form: _Form) -> list[_Feature]:
    return [_Feature(key, dtype, form) for key, dtype in _zipped(keys, types)]


def _ragged(keys: Sequence[bytes], node: Node, prefix: str, form: _Form) -> list[_Feature]:
    types = (_dtypes(node, f"{prefix}ragged_{part}_types") for part in ("value", "split"))
    return [_Feature(key, a, form, splits_dtype=b) for key, a, b in _zipped(keys, *types)]


def _outputs(feature: _Feature, count: Dim, found: int) -> list[Output]:
    """Describe the results that the routine gives for a feature. Its sizes begin at `found`."""
    shape, splits = feature.shape or (), (feature.splits_dtype, (count + 1,))
    if feature.form == _Form.FIXED:
        return [(feature.dtype, (count, *shape))]
    if feature.form == _Form.LIST:
        return [(feature.dtype, (Found(found), *shape)), splits]
    return [(feature.dtype, (Found(found),)), splits, (feature.splits_dtype, (Found(found + 1),))]


def _parse(
    b: Builder, examples: Value, groups: Sequence[Sequence[_Feature]], is_sequence: bool = False
) -> list[list[list[Value]]]:
    """Return the routine's results for each feature in each group."""
    verify(len(examples.shape) <= 1, "Expected serialized to be a scalar or vector")
    features = [feature for group in groups for feature in group]
    distinct = {(feature.key, feature.form == _Form.ROWS) for feature in features}
    expect(features and len(distinct) == len(features), "it has no keys, or one key twice")
    keys, capacity = b.strings([x.key for x in features]), 4 << len(features).bit_length()
    [table] = b.invoke("index_features", [keys], [(INT32, (capacity,))], can_fail=False)
    inputs, parameters, found = [examples, keys, table], [int(is_sequence)], 0
    outputs: list[Output] = []
    spans = []
    for feature in features:
        form, shape = feature.form, feature.shape
        expect(min(shape or [1]) >= (form != _Form.FIXED), "a feature's size is unknown or 0")
        width = -1 if shape is None else math.prod(shape)
        expect(width < 2**31, "a feature is too large")
        takes_blank = is_sequence or (shape is None and bool(examples.shape))
        parameters += [form, width, feature.is_required, takes_blank]
        parameters += [len(inputs), len(outputs), found]
        if feature.default is not None and form == _Form.FIXED and not feature.is_required:
            inputs.append(feature.default)
        own = _outputs(feature, product(examples.shape), found)
        spans.append(slice(len(outputs), len(outputs) + len(own)))
        outputs += own
        found += len(own) - 1
    results = b.invoke("parse_examples", inputs, outputs, parameters)
    each = (results[span] for span in spans)
    return [[next(each) for _ in group] for group in groups]


def _check_names(b: Builder, names: Value, examples: Value) -> None:
    if 0 not in names.shape:
        verify(len(names.shape) == len(examples.shape), "names must have the shape of serialized")
        for dims in zip(names.shape, examples.shape, strict=True):
            b.unify(*dims)


def _columns(rows: Sequence[Sequence[Value]]) -> list[Value]:
    """Return the first part of each feature, then the second, and so on, as the ops give them."""
    return [part for column in zip(*rows, strict=True) for part in column]


def _as_dense(b: Builder, feature: _Feature, parts: Sequence[Value], is_batch: bool) -> Value:
    values = parts[0]
    if feature.form == _Form.FIXED:
        return values if is_batch else b.reshape(values, values.shape[1:])
    if not is_batch:
        return values
    pad = b.scalar(0, values.dtype) if feature.default is None else b.reshape(feature.default, ())
    count = parts[1].shape[0] - 1
    return padded(b, values, pad, count, [(parts[1], True)], [count, -1])


def _as_sparse(b: Builder, parts: Sequence[Value], is_batch: bool) -> list[Value]:
    values, *splits = parts
    if splits := splits[not is_batch :]:
        return to_sparse(b, splits, values)
    [count] = values.shape
    return [b.reshape(b.count_to(count), (count, 1)), values, vector_of(b, [count])]


def _examples(
    b: Builder,
    examples: Value,
    sparse: Sequence[_Feature],
    dense: Sequence[_Feature],
    ragged: Sequence[_Feature] = (),
) -> list[Value]:
    is_batch, parsed = bool(examples.shape), _parse(b, examples, [sparse, dense, ragged])
    return [
        *_columns([_as_sparse(b, parts, is_batch) for parts in parsed[0]]),
        *(_as_dense(b, *each, is_batch) for each in zip(dense, parsed[1], strict=True)),
        *_columns([(x, s if is_batch else b.fill(0, s.dtype, (0,))) for x, s in parsed[2]]),
    ]


@rule("ParseExample")
def _parse_v1(b: Builder, node: Node, examples: Value, names: Value, *others: Value) -> list[Value]:
    verify(len(examples.shape) == 1, "Expected serialized to be a vector")
    _check_names(b, names, examples)
    sparse, end = node.attr("Nsparse").i, node.attr("Nsparse").i + node.attr("Ndense").i
    verify(not any(x.shape for x in others[:end]), "each key must be a scalar")
    keys = [_constant(x)[0] for x in others[:end]]
    return _examples(
        b,
        examples,
        _sparse(keys[:sparse], _dtypes(node, "sparse_types"), _Form.LIST),
        _dense(keys[sparse:], _shapes(node, "dense_shapes"), others[end:]),
    )


@rule("ParseExampleV2")
def _parse_v2(b: Builder, node: Node, examples: Value, names: Value, *others: Value) -> list[Value]:
    _check_names(b, names, examples)
    sparse, dense, ragged = map(_constant, others[:3])
    return _examples(
        b,
        examples,
        _sparse(sparse, _dtypes(node, "sparse_types"), _Form.LIST),
        _dense(dense, _shapes(node, "dense_shapes"), others[3:]),
        _ragged(ragged, node, "", _Form.LIST),
    )


@rule("ParseSingleExample")
def _parse_single(b: Builder, node: Node, example: Value, *defaults: Value) -> list[Value]:
    verify(not example.shape, "Expected serialized to be a scalar")
    return _examples(
        b,
        example,
        _sparse(node.attr("sparse_keys").list.s, _dtypes(node, "sparse_types"), _Form.LIST),
        _dense(node.attr("dense_keys").list.s, _shapes(node, "dense_shapes"), defaults),
    )


def _sequence_settings(node: Node, others: Sequence[Value]) -> list[Sequence[Any]]:
    """Return the six lists of keys, whether each dense list may be missing, and the defaults."""
    if node.op.endswith("V2"):
        return [*map(_constant, others[:7]), others[7:]]
    keys = [
        node.attr(f"{part}_{kind}_keys").list.s
        for part in ("context", "feature_list")
        for kind in ("sparse", "dense", "ragged")
    ]
    optional = node.attr("feature_list_dense_missing_assumed_empty").list.s
    return [*keys, [key in optional for key in keys[4]], others]


@rule("ParseSequenceExample ParseSequenceExampleV2")
def _parse_sequences(
    b: Builder, node: Node, examples: Value, names: Value, *others: Value
) -> list[Value]:
    _check_names(b, names, examples)
    *keys, may_be_missing, defaults = _sequence_settings(node, others)
    types, shapes = (
        _dtypes(node, "feature_list_dense_types"),
        _shapes(node, "feature_list_dense_shapes"),
    )
    groups = [
        _sparse(keys[0], _dtypes(node, "context_sparse_types"), _Form.LIST),
        _dense(keys[1], _shapes(node, "context_dense_shapes"), defaults),
        _ragged(keys[2], node, "context_", _Form.LIST),
        _sparse(keys[3], _dtypes(node, "feature_list_sparse_types"), _Form.ROWS),
        [
            _Feature(key, dtype, _Form.ROWS, shape, is_required=not is_optional)
            for key, dtype, shape, is_optional in _zipped(keys[4], types, shapes, may_be_missing)
        ],
        _ragged(keys[5], node, "feature_list_", _Form.ROWS),
    ]
    expect(all(x.form == _Form.FIXED for x in groups[1]), "a context feature's shape is not fixed")
    if any(x.is_required and 0 not in (x.shape or ()) for x in groups[1]):
        b.require(
            product(examples.shape), 1, "a context feature is required, but no example has it"
        )
    is_batch, parsed = bool(examples.shape), _parse(b, examples, groups, is_sequence=True)

    def outer(splits: Value) -> Value:
        return splits if is_batch else b.scalar(0, splits.dtype)

    lists = [_dense_list(b, *each, examples) for each in zip(groups[4], parsed[4], strict=True)]
    return [
        *_columns([_as_sparse(b, parts, is_batch) for parts in parsed[0]]),
        *(_as_dense(b, *each, is_batch) for each in zip(groups[1], parsed[1], strict=True)),
        *_columns([(values, outer(splits)) for values, splits in parsed[2]]),
        *_columns([_as_sparse(b, parts, is_batch) for parts in parsed[3]]),
        *_columns(lists),
        *_columns([(values, outer(splits), inner) for values, splits, inner in parsed[5]]),
    ]


def _dense_list(
    b: Builder, feature: _Feature, parts: Sequence[Value], examples: Value
) -> list[Value]:
    """Return the padded rows of a dense feature list, and how many each example has."""
    values, splits, inner = parts
    rows = b.reshape(values, (inner.shape[0] - 1, *(feature.shape or ())))
    ends, starts = (b.slice_axis(splits, 0, i, product(examples.shape)) for i in (1, 0))
    lengths = b.reshape(b.map("subtract", ends, starts), examples.shape)
    return [_as_dense(b, feature, [rows, splits], bool(examples.shape)), lengths]
