"""A null is refused in every container, and a predictor can fill it or set its row apart."""

from collections import deque

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfcy
from tests.support import invalid, placeholder, unary
from tests.tables.support import as_lists, echo, saved

ADVICE = "row 1 is null.*`fill`.*`on_error"
BIG = 2**62 + 1  # A float cannot hold it.


def objects(rows):
    return np.fromiter(rows, object, len(rows))


def masked(values):
    present = next((value for value in values if value is not None), 0)
    data = [present if value is None else value for value in values]
    return np.ma.masked_array(data, [value is None for value in values])


def marked(null):
    return lambda values: [null if value is None else value for value in values]


def run_ends(values):
    return pa.RunEndEncodedArray.from_arrays(list(range(1, len(values) + 1)), pa.array(values))


def sparse_union(values):
    """The nulls are in a member of their own, and the union is a slice."""
    values = [values[0], *values]
    codes = pa.array([5 if value is None else 2 for value in values], pa.int8())
    members = [pa.array(values), pa.nulls(len(values))]
    return pa.UnionArray.from_sparse(codes, members, type_codes=[2, 5])[1:]


def dense_union(values):
    rows = range(len(values))
    codes, offsets = pa.array([i % 2 for i in rows], "int8"), pa.array([i // 2 for i in rows], "i4")
    return pa.UnionArray.from_dense(codes, offsets, [pa.array(values[i::2]) for i in (0, 1)])


def extension(values):
    storage = pa.array(values)
    return pa.ExtensionArray.from_storage(pa.opaque(storage.type, "mine", "tests"), storage)


def scalars(hold):
    return lambda values: list(hold(values))


def categorical(values):
    return pd.Categorical(objects(values))


# Each turns a flat list with None into a container.
HOLDERS = {
    "None": list,
    "tuple": tuple,
    "pd.NA": marked(pd.NA),
    "pd.NaT": marked(pd.NaT),
    "NaT": marked(np.timedelta64("NaT", "s")),
    "np.ma.masked": marked(np.ma.masked),
    "masked array": masked,
    "masked objects": lambda values: masked(values).astype(object),
    "objects": lambda values: objects(marked(np.ma.masked)(values)),
    "pandas array": pd.array,
    "pandas series": lambda values: pd.Series(pd.array(values)),
    "pandas index": lambda values: pd.Index(pd.array(values)),
    "pandas objects": lambda values: pd.Series(marked(pd.NA)(values), dtype=object),
    "pandas on arrow": lambda values: pd.arrays.ArrowExtensionArray(pa.array(values)),
    "categorical": categorical,
    "sparse": lambda values: pd.arrays.SparseArray(objects(values)),
    "polars": pl.Series,
    "polars objects": lambda values: pl.Series(values, dtype=pl.Object),
    "arrow": pa.array,
    "chunks": lambda values: pa.chunked_array([(array := pa.array(values))[:1], array[1:]]),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "null in a dictionary": lambda values: pa.array(values).dictionary_encode("encode"),
    "run ends": run_ends,
    "sparse union": sparse_union,
    "dense union": dense_union,
    "extension": extension,
    "scalars": scalars(pa.array),
    "run-end scalars": scalars(run_ends),
    "union scalars": scalars(dense_union),
    "extension scalars": scalars(extension),
    "dictionary scalars": scalars(lambda values: pa.array(values).dictionary_encode("encode")),
}
# Each puts rows of some container into a column.
AROUND = {
    "list": list,
    "tuple": tuple,
    "objects": objects,
    "series": lambda rows: pd.Series(objects(rows)),
}
# Each turns a list of flat lists into a container.
MATRICES = {
    "list scalars": scalars(pa.array),
    "struct": lambda rows: pa.array([dict(zip("ab", row, strict=True)) for row in rows]),
    "struct scalars": lambda rows: list(MATRICES["struct"](rows)),
    "lists of run ends": lambda rows: pa.ListArray.from_arrays(
        [0, 2, 4, 6], run_ends([item for row in rows for item in row])
    ),
    "masked": lambda rows: np.ma.stack(list(map(masked, rows))),
    "objects": lambda rows: np.array(list(map(marked(pd.NA), rows)), object),
    "deques": lambda rows: [deque(marked(np.ma.masked)(row)) for row in rows],
    "pandas frame": lambda rows: pd.DataFrame(rows, dtype=object),
    "polars frame": lambda rows: pl.DataFrame(rows, orient="row"),
    "arrays, then others": lambda rows: [np.array(rows[0]), *map(pl.Series, rows[1:])],
}
each_holder = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)


class Case:
    """Three values of one dtype, and models that give them back, at each rank."""

    def __init__(self, dtype, values):
        self.dtype, self.values = dtype, values
        self._models = {}

    def model(self, rank):
        if rank not in self._models:
            path = echo([None] * rank, self.dtype)
            options = {}, {"fill": {"x": self.values[2]}}, {"on_error": "null"}
            predictors = [tfcy.Predictor(path, **chosen) for chosen in options]
            assert all(predictor.signature for predictor in predictors)
            self._models[rank] = tfcy.load(path), *predictors
        return self._models[rank]

    def check(self, build, rows):
        """Check the container that `build` makes of `rows`, whose row 1 has a null."""
        filled = _filled(rows, self.values[2])
        clean, column = build(filled), build(rows)
        expected = tfcy.Tensor(filled, self.dtype).numpy().tolist()
        model, plain, filling, going_on = self.model(np.ndim(expected))
        signature = model.default_signature
        x = placeholder(tfcy.Graph(), self.dtype)
        with tfcy.Session(x.graph) as session, tfcy.Batcher(signature) as batcher:
            for call in (
                lambda value: model(x=value)["y"],
                lambda value: signature.run_batch([{"x": value}] * 2, merge=True)[1]["y"],
                lambda value: batcher(x=value)["y"],
                lambda value: session.run(x, {x: value}),
                lambda value: tfcy.Tensor(value, self.dtype).numpy(),
                lambda value: plain({"x": value})["y"],
            ):
                assert call(clean).tolist() == expected
                with invalid(ADVICE):
                    call(column)
        with invalid(ADVICE):
            tfcy.Tensor(column)
        assert filling({"x": column})["y"].tolist() == expected
        assert going_on.call_arrow({"x": column}).to_pydict() == {
            "y": [expected[0], None, expected[2]],
            "error": [None, "column 'x' is null or holds a null", None],
        }


def _filled(rows, value):
    if isinstance(rows, list):
        return [_filled(row, value) for row in rows]
    return value if rows is None else rows


@pytest.fixture(
    scope="module",
    params=[("float32", [0.5, 1.5, 7.5]), ("int64", [BIG, 2, 7]), ("string", ["a", "b", "c"])],
    ids=lambda param: param[0],
)
def case(request, tmp_path_factory):
    made = Case(*request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("models"))
        for rank in (1, 2, 3):
            made.model(rank)
    return made


@each_holder
def test_in_a_column(case, hold):
    a, b, _ = case.values
    case.check(hold, [a, None, b])


@each_holder
def test_in_a_row(case, hold):
    a, b, _ = case.values
    for around in AROUND.values():
        case.check(lambda rows: around(list(map(hold, rows))), [[a, b], [a, None], [b, a]])  # noqa: B023


@each_holder
def test_deep_in_a_row(case, hold):
    a, b, _ = case.values
    case.check(lambda rows: [[hold(*row)] for row in rows], [[[a, b]], [[None, a]], [[b, a]]])


@pytest.mark.parametrize("hold", [pa.array, pl.Series, pd.array, masked])
def test_a_row_of_nulls_does_not_decide_the_dtype(case, hold):
    a, b, _ = case.values
    case.check(lambda rows: list(map(hold, rows)), [[a, b], [None, None], [b, a]])


@pytest.mark.parametrize("build", MATRICES.values(), ids=MATRICES)
def test_in_a_matrix(case, build):
    a, b, _ = case.values
    case.check(build, [[a, b], [a, None], [b, a]])


def test_a_field_of_nulls_does_not_decide_the_dtype(case):
    a, _, fill = case.values
    result = case.model(2)[2]({"x": pa.array([{"a": a, "b": None}])})["y"]
    assert result.tolist() == tfcy.Tensor([[a, fill]], case.dtype).numpy().tolist()


def test_a_null_list_in_a_matrix_of_columns():
    table = pa.table({"a": [[1], None, [5]], "b": [[2], [4], [6]]})
    predictor = tfcy.Predictor(echo([None, 2, 1], "int64"), on_error="null")
    assert predictor.score(table)["y"].to_pylist() == [[[1], [2]], None, [[5], [6]]]


def test_a_union_keeps_the_rules_for_casts():
    for other, words in (["a", "mixes strings"], [True, "mixes bools"]):
        members = [pa.array([1, 1]), pa.array([other] * 2)]
        with invalid(words):
            unary()(pa.UnionArray.from_sparse(pa.array([0, 1], "int8"), members))


def test_nan_is_a_null_among_strings_and_a_value_among_floats():
    for nan in (float("nan"), np.float64("nan")):
        for call in (tfcy.load(echo()), tfcy.Predictor(echo())):
            for hold in (list, objects):
                with invalid(ADVICE):
                    call({"x": hold(["a", nan])})
    filling = tfcy.Predictor(echo([None, 1], "float32"), fill={"x": 7})
    assert np.isnan(filling({"x": [pl.Series([np.nan]), pa.array([np.nan])]})["y"]).all()


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_fill_covers_the_nan_of_pandas_in_a_row_too(dtype):
    rows = [pd.Series([1, 2]), pd.Series([3, None])]
    filling = tfcy.Predictor(echo([None, 2], dtype), fill={"x": 7})
    for column in (rows, pd.Series(objects(rows)), pd.DataFrame(rows)):
        assert filling({"x": column})["y"].tolist() == [[1, 2], [3, 7]]


def test_a_single_null():
    for null in (np.ma.masked, pd.NA, pa.scalar(None, pa.float32()), np.array(None)):
        for dtype in ("float32", "string"):
            with invalid("the value is null.*`fill`"):
                unary(dtype=dtype)(null)
        with invalid("fill for 'x': it is null"):
            tfcy.Predictor(echo(), fill={"x": null})({"x": ["a"]})


def test_in_the_values_of_a_ragged_input():
    def total(values, splits):
        return {"y": tfcy.ops.reduce_sum(values), "rows": tfcy.ops.size(splits) - 1}

    model = tfcy.load(saved(total, basket=[None], basket_1=([None], "int64")))
    assert model(basket=tfcy.RaggedValue(pa.array([1, 2]), [0, 2]))["y"] == 3
    with invalid(ADVICE):
        model(basket=tfcy.RaggedValue(pa.array([1, None]), [0, 2]))


def test_a_list_that_holds_itself_is_refused():
    for rows in ([], [None]):
        rows += [rows, rows]
        with invalid("nested deeper"):
            unary()(rows)


def test_in_a_frame_and_in_a_file():
    model, rows = echo([None, 2], "int64"), [[BIG, 2], [3, None]]
    frame = pd.DataFrame({"x": objects(list(map(pd.array, rows)))})
    pl.DataFrame({"x": rows}).write_parquet("in.parquet")
    with invalid(f"column 'x': {ADVICE}"):
        tfcy.Predictor(model).score(frame)
    with invalid(f"in.parquet: column 'x': {ADVICE}.*--fill and --on-error"):
        tfcy.Predictor(model).score_files("in.parquet", "out.parquet")
    assert as_lists(tfcy.Predictor(model, fill={"x": 7}).score(frame)) == {"y": [[BIG, 2], [3, 7]]}
