"""Columns of Arrow, pandas and Polars, torch tensors, and object arrays of rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfcy
from tests.support import (
    DIGITS,
    assert_same,
    counting_copies,
    floats,
    installed,
    invalid,
    run_python,
    unary,
)


def objects(rows):
    array = np.empty(len(rows), object)
    array[:] = [np.array(row) if isinstance(row, list) and None not in row else row for row in rows]
    return array


HOLDERS = {
    "arrow": pa.array,
    "arrow, sliced": lambda rows: pa.array(rows[-1:] + rows + rows)[1 : 1 + len(rows)],
    "arrow, in chunks": lambda rows: (lambda a: pa.chunked_array([a[:1], a[:0], a[1:]]))(
        pa.array(rows)
    ),
    "pandas": lambda rows: pd.Series(rows, index=range(5, 5 + len(rows))).convert_dtypes(),
    "pandas on arrow": lambda rows: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(rows))),
    "polars": pl.Series,
    "objects": objects,
}
each_holder = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)


@each_holder
@pytest.mark.parametrize(
    "expected",
    [
        floats(3) / 2,
        floats(3, 2),
        floats(3, 2, 4),
        np.int64([[2**62 + 1], [2], [3]]),
        np.array([True, False, True]),
        np.array([b"a", b"\xff\0b", b""], object),
        np.array([[b"a", b"b"]] * 3, object),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_values(hold, expected):
    assert_same(unary(dtype=expected.dtype)(hold(expected.tolist())), expected)


@each_holder
@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([1, 2, None], "row 2 is null"),
        (["a", "b", None], "row 2 is null"),
        ([[1, 2], [3, 4], None], "row 2 is null"),
        ([[1, 2], [3, 4], [5, None]], "row 2 is null or holds a null"),
        ([[1, 2], [3, 4], [5]], "ragged: row 2"),
        ([[1, 2], [], [3, 4]], "ragged: .*row 1 has"),
    ],
)
def test_a_null_or_a_ragged_row_is_named(hold, rows, words):
    with invalid(f"feed 'x:0': .*{words}"):
        unary(dtype="string" if rows[0] == "a" else np.float32)(hold(rows))


def test_special_types():
    value = floats(2, 2, 3)
    swapped = value.transpose(0, 2, 1)
    for column, expected in [
        (pa.FixedShapeTensorArray.from_numpy_ndarray(value), value),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(swapped), swapped),
        (pl.Series(value), value),
        (pa.array([1.0, 2.0, 1.0]).dictionary_encode(), np.float32([1, 2, 1])),
        (pd.Series([1, 2, 1], dtype="category"), np.float32([1, 2, 1])),
        (pd.Series([1, np.nan]), np.float32([1, np.nan])),
        (pa.array([], pa.list_(pa.float32(), 3)), floats(0, 3)),
        (pl.Series([[], []], dtype=pl.List(pl.Float32)), floats(2, 0)),
    ]:
        assert_same(unary()(column), np.ascontiguousarray(expected))


def test_no_copy_where_the_layout_allows():
    value, negate = floats(64, 16), unary("Neg")
    flat = pa.array(value.ravel())
    rows = pa.FixedSizeListArray.from_arrays(flat, 16)
    for column in (
        flat,
        pa.chunked_array([rows[1:]]),
        pa.ListArray.from_arrays(np.arange(0, 1025, 16, np.int32), flat),
        pd.Series(value.ravel(), copy=False),
        pl.from_arrow(flat),
        pl.from_arrow(rows),
    ):
        with counting_copies() as copied:
            negate(column)
        assert copied.bytes == 0
        assert np.shares_memory(tfcy.Tensor(column, copy=False).numpy(), value)
    for column in (pa.chunked_array([rows[:9], rows[9:]]), objects(list(value))):
        with counting_copies() as copied:
            assert_same(negate(column), -value)
        assert copied.bytes == value.nbytes
        with invalid("not in one piece"):
            tfcy.Tensor(column, copy=False)


@pytest.mark.parametrize("table", [pa.record_batch, pa.table, pd.DataFrame, pl.DataFrame])
def test_a_table_is_a_request_or_a_matrix(table):
    model, images = tfcy.load(DIGITS), floats(3, 8, 8) % 11
    request = table({"id": ["a", "b", "c"], "image": images.tolist()})
    assert_same(model(request), model(images))
    assert_same(
        model.default_signature.run_batch([request] * 2, merge=True)[1], model(images), atol=1e-6
    )
    assert_same(unary()(table({"a": [0, 2], "b": [1.0, 3.0]})), floats(2, 2))
    with invalid("column 'b': row 1 is null"):
        unary()(table({"a": [0, 2], "b": [[1.0], None]}))


def test_torch_tensors():
    installed("torch")
    code = """
        import ml_dtypes, torch
        negate, value = unary("Neg"), torch.arange(64.0).reshape(8, 8)
        with counting_copies() as copied:
            assert_same(negate(value), -floats(8, 8))
            assert_same(negate(value.clone().requires_grad_() * 1), -floats(8, 8))
        assert copied.bytes == 0
        assert_same(negate(value.T), -floats(8, 8).T)
        narrow = floats(8, 8).astype(ml_dtypes.bfloat16)
        assert_same(unary(dtype="bfloat16")(value.bfloat16()), narrow)
        assert unary(dtype="complex64")(torch.tensor(1j).conj()) == -1j
        assert torch.equal(torch.from_dlpack(tfcy.Tensor(value)), value)
        for unreadable in (value.to_sparse(), value.to("meta")):
            with invalid("feed 'x:0'"):
                negate(unreadable)
    """
    run_python(code)


def test_none_of_them_is_imported():
    code = """
        import sys
        unary()(np.array([[1], [2]], object))
        assert not {"pandas", "polars", "pyarrow", "torch"} & set(sys.modules)
    """
    run_python(code)
