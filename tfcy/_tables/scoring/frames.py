"""Turns `Scores` into the columns of Arrow, pandas and Polars."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from tfcy import _tables
from tfcy._tables.columns import nested, object_columns
from tfcy._tables.columns.containers import Table
from tfcy._tables.columns.nested import Column, Dense
from tfcy._tables.scoring import to_arrow
from tfcy._tables.scoring.scorer import Scorer
from tfcy._tables.scoring.scores import Scores, as_columns, reason_name, row_count
from tfcy._tables.scoring.to_arrow import MAX_SMALL_OFFSET
from tfcy._values.convert import plain_numbers
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.specs import TensorSpec


def result_table(table: Table, kept: list[int], scorer: Scorer, scores: Scores) -> Any:
    """Return the kept columns of a table and the outputs, as a table of the same kind."""
    names = [table.names[position] for position in kept]
    if table.kind == "pandas table":
        return _pandas_frame(table.source, kept, names, scorer, scores)
    _tables.require("pyarrow")
    import pyarrow as pa

    outputs = arrow_outputs(scorer, scores, names)
    if table.kind == "polars table":
        scored = sys.modules["polars"].from_arrow(pa.table(outputs))
        # From a list of columns, Polars would give a name to one that has none.
        given = {table.names[position]: table[position] for position in kept}
        return type(table.source)({**given, **scored.to_dict()})
    fields = [table.source.schema.field(position) for position in kept]
    fields += [pa.field(name, column.type) for name, column in outputs.items()]
    columns = [*(table[position] for position in kept), *outputs.values()]
    # pandas keeps its dtypes and its index there by name, which would not fit an output.
    metadata = table.source.schema.metadata if outputs.keys().isdisjoint(table.names) else None
    return type(table.source).from_arrays(columns, schema=pa.schema(fields, metadata))


def arrow_outputs(scorer: Scorer, scores: Scores, kept: Collection[Any]) -> dict[str, Any]:
    """Return the outputs, and the reasons if bad rows are allowed."""
    import pyarrow as pa

    columns, places = scores.columns(scorer.outputs)
    arrays = {}
    for key, column in columns.items():
        try:
            array = arrow_array(_as_scalars(column, key, scorer), not key.endswith("_bytes"))
        except InvalidArgumentError as error:
            raise _in_context(error, f"output {key!r}") from None
        if places is not None:
            array = array.take(pa.array(places, mask=places < 0))
        arrays[scorer.column_name(key)] = array
    if not scorer.raises:
        arrays[reason_name([*kept, *arrays])] = pa.array(scores.reason_column(), pa.string())
    return arrays


def record_batch(result: Mapping[str, Any], outputs: Mapping[str, TensorSpec]) -> Any:
    """Convert the result of a call. The outputs' shapes stay as they are, and their strings binary.

    A kept value without rows is repeated for each row.
    """
    _tables.require("pyarrow")
    import pyarrow as pa

    arrays, single = {}, []
    for name, column in result.items():
        try:
            if name in outputs:
                for key, part in _output_columns(name, column, outputs[name]).items():
                    arrays[key] = arrow_array(part, may_be_text=False)
                continue
            arrays[name] = to_arrow.convert(column)
        except InvalidArgumentError as error:
            what = "output" if name in outputs else "kept column"
            raise _in_context(error, f"{what} {name!r}") from None
        if to_arrow.is_single_value(column):
            single.append(name)
    rows = next((len(array) for name, array in arrays.items() if name not in single), 1)
    for name in single:
        arrays[name] = arrays[name].take(np.zeros(rows, np.int64))
    return pa.RecordBatch.from_arrays(list(arrays.values()), list(map(str, arrays)))


def _output_columns(key: str, value: Any, spec: TensorSpec) -> dict[str, Column]:
    """Read an output of a call, whose bad rows are masked or None."""
    if not isinstance(value, np.ndarray):  # a sparse or a ragged value
        return as_columns({key: value}, row_count(value) or 0)
    values = np.asarray(value)
    if values.dtype != object or not values.size or type(values.flat[0]) is bytes:
        return {key: Dense(values, object_columns.nulls_of(value))}
    if any(row is not None for row in values.flat):
        return {key: object_columns.read_array(value)}
    shape = len(values), *(0 for _ in (spec.shape or (None, None))[1:])
    return {key: nested.with_nulls(Dense(np.empty(shape, spec.dtype)), np.ones(len(values), bool))}


def arrow_array(column: Column, may_be_text: bool) -> Any:
    """Convert a column to Arrow, with a level of lists for each dimension.

    With `may_be_text`, strings become text if all of them are UTF-8.
    """
    import pyarrow as pa

    if column.row_shape:
        lists = nested.as_lists(column)
        nulls = column.null_rows()
        kind = pa.LargeListArray if lists.splits[-1] > MAX_SMALL_OFFSET else pa.ListArray
        items = arrow_array(lists.items, may_be_text)
        return kind.from_arrays(
            lists.splits, items, mask=None if nulls is None else pa.array(nulls)
        )
    values, nulls = column.leaves.values, column.nulls
    if values.dtype.kind == "c":
        raise InvalidArgumentError("a table has no complex numbers")
    if values.dtype != object or (len(values) and type(values[0]) is not bytes):
        return pa.array(plain_numbers(values), mask=nulls)
    is_large = nested.size_in_bytes(column) > MAX_SMALL_OFFSET
    strings = pa.array(values, pa.large_binary() if is_large else pa.binary(), mask=nulls)
    if not may_be_text:
        return strings
    try:
        return strings.cast(pa.large_string() if is_large else pa.string())
    except pa.ArrowInvalid:
        return strings


def _as_scalars(column: Column, key: str, scorer: Scorer) -> Column:
    """Make scalars of an output of shape (N, 1), unless another batch could be wider."""
    if not isinstance(column, Dense) or column.row_shape != (1,) or key not in scorer.outputs:
        return column
    declared = scorer.outputs[key].shape
    if declared is None or declared[-1:] != (1,):
        shapes = [spec.shape for spec in scorer.signature.inputs.values()]
        if any(not shape or None in shape[1:] for shape in shapes):
            return column
    return Dense(column.values[:, 0])


def _pandas_frame(
    frame: Any, kept: list[int], names: list[Any], scorer: Scorer, scores: Scores
) -> Any:
    pandas = sys.modules["pandas"]
    outputs = _plain_outputs(scorer, scores)
    if outputs is None:
        _tables.require("pyarrow")
        arrays = arrow_outputs(scorer, scores, names)
        outputs = {key: _pandas_array(array, not scorer.raises) for key, array in arrays.items()}
    if len(outputs) == 1 and type(only := next(iter(outputs.values()))) is np.ndarray:
        scored = pandas.DataFrame(
            only[:, None], frame.index, _column_index(*outputs).copy(), copy=False
        )
    else:
        scored = pandas.DataFrame(outputs, index=frame.index, copy=False)
    return pandas.concat([frame.take(kept, axis=1), scored], axis=1) if kept else scored


@lru_cache(maxsize=64)
def _column_index(name: str) -> Any:
    """Return a cached index of one name. Making it takes most of the time for a small frame."""
    return sys.modules["pandas"].Index([name])


def _plain_outputs(scorer: Scorer, scores: Scores) -> dict[str, Any] | None:
    """Return the outputs if each is one number for each row."""
    if not scorer.raises or scores.whole is None:
        return None
    columns, _ = scores.columns(scorer.outputs)
    columns = {key: _as_scalars(column, key, scorer) for key, column in columns.items()}
    if any(c.row_shape or c.leaves.values.dtype.kind not in "biuf" for c in columns.values()):
        return None
    return {key: column.leaves.values for key, column in columns.items()}


def _pandas_array(array: Any, is_nullable: bool) -> Any:
    """Convert an Arrow array for pandas. With `is_nullable`, numbers get a nullable dtype."""
    import pyarrow as pa

    pandas = sys.modules["pandas"]
    kind = array.type
    if not is_nullable or not pa.types.is_primitive(kind):
        return array.to_pandas().array
    nulls = array.is_null().to_numpy(zero_copy_only=False)
    values = np.zeros(len(array), np.float32 if kind == pa.float16() else kind.to_pandas_dtype())
    values[~nulls] = array.drop_null().to_numpy(zero_copy_only=False)
    masked = {"b": "BooleanArray", "f": "FloatingArray"}.get(values.dtype.kind, "IntegerArray")
    return getattr(pandas.arrays, masked)(values, nulls)
