"""Rows run apart only on proof, or on the caller's word."""

import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfcy
from tests.support import invalid
from tests.tables.support import as_lists, printed, run, saved, scored
from tfcy import ops, raw_ops
from tfcy._tables.formats.readers import BATCH_ROWS
from tfcy._tables.scoring.splitting import MAX_BYTES_AT_ONCE, MAX_ROWS_AT_ONCE

ROWS = BATCH_ROWS + 800  # This is more than a run takes, and more than a file's batch.
NAMES_THE_WAY_OUT = r"UniqueWithCounts \('.*'\).*`assume_independent` \(--assume-independent\)"


def frequency(x):
    found = raw_ops.UniqueWithCounts(x)
    return ops.cast(ops.gather(found.count, found.idx), "float32")


def unproven(shape=(None,)):
    """Give each row the number of rows in its run that start as it does."""
    return saved(lambda x: {"y": frequency(x[:, 0] if shape[1:] else x)}, x=list(shape))


def mixing(shape=(None,)):
    return saved(lambda x: {"y": ops.ones_like(x) * ops.reduce_sum(x)}, x=list(shape))


def seeded():
    return saved(lambda x: {"y": x + ops.random.uniform(ops.shape(x), seed=1)}, x=[None])


def in_memory(model, x, **options):
    return as_lists(tfcy.Predictor(model, **options).score(pa.table({"x": x})))["y"]


def in_files(model, x, **options):
    table = pa.table({"x": x})
    pq.write_table(table[:1], "1.parquet")
    pq.write_table(table[1:], "2.parquet")
    return scored(model, ["1.parquet", "2.parquet"], **options)["y"]


def in_a_call(model, x, **options):
    return tfcy.Predictor(model, **options).call_arrow({"x": x})["y"].to_pylist()


def flags(batch_size=None, assume_independent=False):
    size = [] if batch_size is None else ["-b", batch_size]
    return size + ["--assume-independent"] * assume_independent


def in_a_command(name, model, **options):
    try:
        return printed(model, name, *flags(**options))["y"]
    except AssertionError as failure:
        raise tfcy.errors.InvalidArgumentError(str(failure)) from None


def as_array(model, x, **options):
    np.save("x.npy", np.float32(x))
    return in_a_command("x.npy", model, **options)


def as_csv(model, x, **options):
    Path("x.csv").write_text("x\n" + "".join(f"{value}\n" for value in x))
    return in_a_command("x.csv", model, **options)


each_way = pytest.mark.parametrize("score", [in_memory, in_files, in_a_call, as_array, as_csv])
each_table = pytest.mark.parametrize("score", [in_memory, in_files, in_a_call])


@each_way
@pytest.mark.parametrize("model", [unproven, mixing])
def test_without_a_proof_a_table_is_one_run(score, model):
    assert set(score(model(), [1.0] * ROWS)) == {ROWS}
    assert max(score(model(), [1.0] * 6, batch_size=2, assume_independent=True)) == 2


@pytest.mark.parametrize("score", [in_memory, in_files, as_array, as_csv])
def test_the_callers_word_splits_the_rows(score):
    assert max(score(unproven(), [1.0] * ROWS, assume_independent=True)) <= 4096


@each_way
def test_a_batch_size_is_the_callers_word_only_where_the_graph_shows_nothing(score):
    assert max(score(unproven(), [1.0] * 6, batch_size=2)) == 2
    assert score(mixing(), [1.0] * 6, batch_size=6) == [6] * 6
    with invalid(r"batch size of 2.*Sum \('.*'\) combines rows.*assume_independent"):
        score(mixing(), [1.0] * 6, batch_size=2)
    with invalid("batch size of 2.*draws from a seed, in RandomUniform"):
        score(seeded(), [1.0] * 6, batch_size=2)


@pytest.mark.parametrize("score", [in_memory, in_files, as_array])
def test_too_many_rows_for_one_run_are_refused(score):
    x = np.ones(MAX_ROWS_AT_ONCE + 1, np.float32)
    with invalid(f"more than 1,000,000 rows.*{NAMES_THE_WAY_OUT}"):
        score(unproven(), x)
    if score is in_memory:
        assert score(unproven(), x, batch_size=0)[0] == len(x)


def test_too_many_bytes_for_one_run_are_refused():
    np.lib.format.open_memmap("x.npy", "w+", np.float32, (1024, MAX_BYTES_AT_ONCE // 4096 + 1))
    assert "more than 256 MiB" in run(unproven([None, None]), "x.npy", status=1).stderr


def test_a_large_table_is_refused_before_its_end_is_read():
    pq.write_table(pa.table({"x": np.ones(MAX_ROWS_AT_ONCE + 1, np.float32)}), "1.parquet")
    pq.write_table(pa.table({"x": pa.array([None], "float32")}), "2.parquet")
    with invalid(NAMES_THE_WAY_OUT):
        scored(unproven(), ["1.parquet", "2.parquet"])
    assert not Path("out.parquet").exists()


@each_table
def test_lengths_and_bad_rows_do_not_split_unproven_rows(score):
    lists = [[1.0], [1.0, 2.0], [1.0]]
    with invalid(f"differ in length.*{NAMES_THE_WAY_OUT}"):
        score(unproven([None, None]), lists)
    assert score(unproven([None, None]), lists, pad={"x": 0}) == [3, 3, 3]
    with invalid(f"row 1: .*is null.*{NAMES_THE_WAY_OUT}"):
        score(unproven(), [1.0, None, 1.0], on_error="null")
    assert score(unproven(), [1.0, None], on_error="null", assume_independent=True) == [1, None]


@each_table
def test_a_run_that_fails_is_not_tried_in_halves(score):
    model = saved(
        lambda x: {"y": ops.gather([0.0, 1.0], ops.cast(frequency(x), "int32"))}, x=[None]
    )
    with invalid(r"not in \[0, 2\)"):
        score(model, [1.0] * 4)
    with invalid(NAMES_THE_WAY_OUT):
        score(model, [1.0] * 4, on_error="null")


@each_way
@pytest.mark.parametrize("model", [unproven, mixing])
def test_a_fixed_batch_is_neither_filled_up_nor_repeated_without_proof(score, model):
    assert score(model([4]), [1.0] * 4) == [4] * 4
    with invalid("takes 4 rows.*cannot run apart"):
        score(model([4]), [1.0] * 8)
    with invalid("takes 4 rows and the batch has 3" if score is not as_array else "shape"):
        score(model([4]), [1.0] * 3)
    assert score(model([4]), [1.0] * 8, assume_independent=True) == [4] * 8
    assert score(model([1]), [1.0] * 3) == [1] * 3


@each_table
def test_lists_of_one_value_are_rows_and_no_signals(score):
    assert score(mixing(), [[1.0], [2.0], [3.0]]) == [6] * 3


def test_signals_stay_signals_in_a_batch_of_short_ones():
    pq.write_table(pa.table({"x": [[1.0, 2.0]]}), "1.parquet")
    pq.write_table(pa.table({"x": [[1.0], [2.0], [3.0, 4.0]]}), "2.parquet")
    assert scored(mixing(), ["1.parquet", "2.parquet"])["y"] == [[3, 3], [1], [2], [7, 7]]


def test_a_column_for_a_scalar_input_does_not_split_unproven_rows():
    model = saved(lambda x, scale: {"y": frequency(x) * scale}, x=[None], scale=[])
    with invalid(f"each row has its own 'scale'.*{NAMES_THE_WAY_OUT}"):
        tfcy.Predictor(model).score(pa.table({"x": [1, 1], "scale": [2, 2]}))


def squeezed(x, scale=1.0):
    """Alone, a row would lose its batch dimension, and the sum would go along another axis."""
    return {"y": ops.cumsum(ops.squeeze(x), 1) * scale}


@each_table
def test_a_squeeze_of_all_axes_never_gets_a_single_row(score):
    model = saved(squeezed, x=[None, 1, 2, 2])
    row, result = [[[1.0, 2.0], [3.0, 4.0]]], [[1, 2], [4, 6]]
    assert score(model, [row] * 3, batch_size=2) == [result] * 3
    assert score(model, [row, None], on_error="null") == [result, None]


def test_a_squeeze_of_all_axes_is_no_proof_where_a_row_may_run_alone():
    model = saved(lambda x, scale: squeezed(x, scale), x=[None, 2, 2], scale=[])
    assert "Requests are not merged" in tfcy.Predictor(model).signature.explain()
    with invalid("each row has its own 'scale'.*Squeeze.*from a single row"):
        tfcy.Predictor(model).score(pa.table({"x": np.ones((2, 2, 2)).tolist(), "scale": [2, 2]}))


def test_an_input_that_goes_whole_to_every_run_has_no_rows():
    model = saved(lambda x, table: {"y": ops.gather(table, x)}, x=([None], "int32"), table=None)
    result = tfcy.Predictor(model, batch_size=2)({"x": [0, 1, 1], "table": np.float32([5, 7])})
    assert result["y"].tolist() == [5, 7, 7]


def test_a_pickle_keeps_the_callers_word():
    predictor = tfcy.Predictor(mixing(), batch_size=1, assume_independent=True)
    assert pickle.loads(pickle.dumps(predictor))({"x": [1, 2]})["y"].tolist() == [1, 2]
