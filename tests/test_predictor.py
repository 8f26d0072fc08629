"""`Predictor`, and pickling models."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tfcy
from tests.support import (
    DIGITS,
    assert_same,
    const,
    floats,
    invalid,
    op,
    oracle_cases,
    placeholder,
    run_python,
    write_graph,
)
from tfcy import predictor as predictor_module


def scaling(folder, shape, factor=2):
    x = placeholder(graph := tfcy.Graph(), shape=shape)
    op("Mul", x, const(graph, factor), name="y")
    folder.mkdir(exist_ok=True)
    return write_graph(graph, folder)


@pytest.fixture(autouse=True)
def _remember_no_copies(monkeypatch):
    """The models that outlive their copies would look like a leak."""
    monkeypatch.setattr(predictor_module, "_recently_unpickled", predictor_module.deque(maxlen=0))


def test_other_columns_pass_through_untouched():
    images, names = floats(3, 8, 8), ["a", "b", None]
    images.flags.writeable = False
    expected = tfcy.load(DIGITS)(images)
    result = tfcy.Predictor(DIGITS)({"name": names, "image": images})
    assert result.pop("name") is names
    assert_same(result, expected)
    result = tfcy.Predictor(DIGITS, "serving_default", outputs="digit", keep=["image"])(
        {"name": names, "image": images}
    )
    assert_same(result, {"image": images, "digit": expected["digit"]})


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pa.table])
def test_tables_and_a_column_of_scalars(tmp_path, table):
    result = tfcy.Predictor(scaling(tmp_path, [None, 1]))(table({"id": [7, 8], "x": [1.0, 2.0]}))
    assert (np.asarray(result["id"]).tolist(), result["y"].tolist()) == ([7, 8], [[2], [4]])


@pytest.mark.parametrize("size", [None, 1, 4])
@pytest.mark.parametrize("rows", [0, 1, 4, 9])
def test_any_number_of_rows_whatever_the_model_was_exported_for(tmp_path, size, rows):
    result = tfcy.Predictor(scaling(tmp_path, [size, 3]))({"x": floats(rows, 3)})
    assert_same(result, {"y": floats(rows, 3) * 2})


@pytest.mark.parametrize("batch", [{}, {"image": []}, {"image": np.empty(0, object)}])
def test_empty_batches_that_have_lost_their_shape(batch):
    assert_same(tfcy.Predictor(DIGITS)(batch), tfcy.load(DIGITS)(floats(0, 8, 8)))


def test_mistakes(tmp_path):
    predictor = tfcy.Predictor(DIGITS)
    with invalid("no column 'image'; it has 'picture'"):
        predictor({"picture": floats(1, 8, 8)})
    with invalid("'digit' has the name of an output"):
        predictor({"image": floats(1, 8, 8), "digit": [1]})
    with invalid("dict of columns"):
        predictor(floats(1, 8, 8))
    with invalid("column 'image'.*row 1 is null"):
        predictor(pa.table({"image": [floats(8, 8).tolist(), None]}))
    x = placeholder(graph := tfcy.Graph(), shape=[4])
    op("Sum", x, const(graph, 0, "i4"), name="total")
    with invalid("takes 4 rows and the batch has 3, .*output 'total' has no batch"):
        tfcy.Predictor(write_graph(graph, tmp_path))({"x": floats(3)})


def test_rows_that_do_not_match(tmp_path):
    a = placeholder(graph := tfcy.Graph(), shape=[None], name="a")
    op("Unique", op("AddV2", a, placeholder(graph, shape=[None], name="b")), name="y")
    predictor = tfcy.Predictor(write_graph(graph, tmp_path), outputs="y")
    with invalid("'b' has 1 row.*'a' has 2"):
        predictor({"a": [1, 2], "b": [1]})
    with invalid("'a' has 2 row.*'id' has 3"):
        predictor({"id": [1, 2, 3], "a": [1, 2], "b": [1, 2]})
    with invalid("'y' has 1 row.*'id' has 2"):
        predictor(pa.table({"id": [1, 2], "a": [1, 1], "b": [1, 1]}))
    with pytest.raises(TypeError, match="'output'"):
        tfcy.Predictor(DIGITS, output=["y"])


@pytest.mark.parametrize("rows", [0, 2])
def test_arrow_results(tmp_path, rows):
    predictor = tfcy.Predictor(scaling(tmp_path, [None, 2, 3]))
    result = predictor.call_arrow(
        {"x": floats(rows, 2, 3), "id": pa.chunked_array([[1] * rows], "int8")}
    )
    assert result.to_pydict() == {"id": [1] * rows, "y": (floats(rows, 2, 3) * 2).tolist()}
    assert result["y"].type == pa.list_(pa.list_(pa.float32()))


def test_it_loads_on_first_use_and_once_for_all_copies_and_threads(tmp_path):
    predictor = tfcy.Predictor(tmp_path / "later")
    data = pickle.dumps(predictor)
    with pytest.raises(tfcy.errors.NotFoundError):
        predictor({"x": [1]})
    scaling(tmp_path / "later", [None])

    def work(i):
        copy = pickle.loads(data)
        assert copy({"x": [i]})["y"] == 2 * i
        return copy.signature

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(64))) == {predictor.signature}
    scaling(tmp_path / "later", [None], 3)
    assert tfcy.Predictor(tmp_path / "later")({"x": [1]})["y"] == 3


def test_a_pickle_keeps_its_version_and_options_in_another_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scaling(tmp_path / "1", [None])
    config = tfcy.protos.ConfigProto(operation_timeout_in_ms=60_000)
    pickles = [tfcy.Predictor("."), tfcy.load(".", freeze=True, config=config)]
    (tmp_path / "pickles").write_bytes(pickle.dumps(pickles))
    scaling(tmp_path / "2", [None], 3)
    code = """
        import gc, sys, weakref
        data = Path(sys.argv[1]).read_bytes()
        predictor, model = pickle.loads(data)
        assert predictor({"x": [1]})["y"] == model([1])["y"] == 2
        assert model.default_signature.executor == "pool"
        first = id(predictor.signature), weakref.ref(predictor._shared)
        del predictor
        gc.collect()
        assert first[1]() and id(pickle.loads(data)[0].signature) == first[0]
    """
    run_python(code, tmp_path / "pickles", env={"OMP_NUM_THREADS": None})


def test_omp_num_threads_sets_the_thread_count():
    code = """
        if os.environ["OMP_NUM_THREADS"] == "1":
            assert "up to 1 thread" in tfcy.Predictor(DIGITS).signature.explain()
        tfcy.Predictor(DIGITS, backend="tensorflow")({"image": floats(1, 8, 8)})
        predictor = tfcy.Predictor(DIGITS, backend="tensorflow")
        before = len(os.listdir("/proc/self/task"))
        predictor({"image": floats(1, 8, 8)})
        print(len(os.listdir("/proc/self/task")) - before)
    """
    few, many = (int(run_python(code, env={"OMP_NUM_THREADS": n}).stdout) for n in ("1", "20,2"))
    assert few + 19 <= many


def test_a_model_says_why_it_cannot_be_pickled(oracle, tmp_path):
    model = tfcy.load(shutil.copytree(oracle / "stateful", tmp_path / "model"))
    copy = pickle.loads(pickle.dumps(model))
    for key, inputs, expected in oracle_cases(oracle, "stateful"):
        assert_same(copy.signatures[key](inputs), expected)
    with pytest.raises(TypeError, match="may have changed its state"):
        pickle.dumps(copy)
    doubling = tfcy.load(scaling(tmp_path, [None]))
    with pytest.raises(TypeError, match="not loaded from a path"):
        pickle.dumps(tfcy.compose(doubling, doubling, connect={"x": "y"}))
    for part in (doubling.session, doubling.default_signature):
        with pytest.raises(TypeError, match="Predictor"):
            pickle.dumps(part)
