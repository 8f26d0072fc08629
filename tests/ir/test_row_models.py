"""The proof on ordinary models from TensorFlow and Keras, and on twins of them that mix rows."""

import numpy as np
import pyarrow as pa
import pytest

import tfcy
from tests.support import run_script, shared_model
from tfcy import protos, raw_ops
from tfcy._ir.verdict import RowStatus
from tfcy._tables.columns.containers import Table
from tfcy._tables.scoring import frames, in_memory
from tfcy._tables.scoring.scorer import Scorer

pytestmark = pytest.mark.slow
LISTS = [[1], [2, 2, 3, 1, 5], [], [4, 1], [8], [3, 7, 1], [], [2, 6]]
TEXTS = [" ".join(["a", "b", "c", "dd", "e", "f", "g", "h", "i"][i] for i in row) for row in LISTS]
X = np.random.default_rng(0).normal(size=(8, 4)).tolist()


@pytest.fixture(scope="session")
def zoo(made_once):
    return made_once("rows", lambda folder: run_script("tests/oracle/rows.py", folder))


def pictures():
    with tfcy.Graph().as_default() as graph:
        files = [raw_ops.EncodePng(np.full((1 + i, 2, 3), i, np.uint8)) for i in range(8)]
    return [file.item() for file in tfcy.Session(graph).run(files)]


def examples():
    for i, (ids, text) in enumerate(zip(LISTS, TEXTS, strict=True)):
        feature = (example := protos.Example()).features.feature
        feature["word"].bytes_list.value.extend(text.encode().split())
        feature["id"].int64_list.value.extend(ids)
        feature["weight"].float_list.value.extend(ids)
        feature["number"].float_list.value.append(i)
        yield example.SerializeToString()


TABLES = {
    # A recurrent layer of Keras fails on a batch of only empty texts.
    "keras_text": lambda: {"text": [text or "e" for text in TEXTS], "number": [*range(8)]},
    "texts": lambda: {"text": TEXTS},
    "composites": lambda: {"ragged": LISTS, "sparse": LISTS[::-1]},
    "examples": lambda: {"example": list(examples())},
    "loops": lambda: {"x": X, "png": pictures()},
    "frames": lambda: {"x": X, "png": pictures()},
    "sequences": lambda: {"x": X, "length": [1, 2, 0, 4, 3, 1, 1, 2]},
    "algebra": lambda: {"x": X, "group": [0, 0, 1, 1, 2, 3, 3, 4]},
    "fixed": lambda: {"x": X[:4]},
}


def each_output(model):
    return {key: each.select(key) for each in model.signatures.values() for key in each.outputs}


def scored(signature, columns, **options):
    """Return the rows of all the output's columns."""
    scorer, table = Scorer(signature, keep=[], **options), Table(pa.table(columns))
    scores = in_memory.score(scorer, table, scorer.rule.match_table(table), splits=True)
    outputs = frames.arrow_outputs(scorer, scores, [])
    return [row for column in outputs.values() for row in column.to_pylist()]


def are_close(a, b):
    if isinstance(a, list):
        return len(a) == len(b) and all(map(are_close, a, b))
    return a == pytest.approx(b, abs=1e-5, nan_ok=True) if isinstance(a, float) else a == b


def status_of(signature, columns):
    scorer, table = Scorer(signature), Table(pa.table(columns))
    inputs = scorer.read(table, scorer.rule.match_table(table).sources, len(table.source))
    return scorer._splitter.verdict(inputs.layout())


@pytest.mark.parametrize("name", TABLES)
def test_just_the_outputs_whose_rows_are_their_own_are_proven(zoo, name):
    model, columns, wrong = tfcy.load(zoo / name, backend="tensorflow"), TABLES[name](), {}
    for output, signature in each_output(model).items():
        whole = scored(signature, columns, batch_size=0)
        if name == "fixed":  # Each row runs in a batch of copies of itself.
            alone = [{"x": [row]} for row in columns["x"]]
            splits = [[scored(signature, row, assume_independent=True)[0] for row in alone]]
        else:
            splits = [
                scored(signature, columns, batch_size=size, assume_independent=True)
                for size in (1, 3)
            ]
        is_own = output.startswith("own")
        assert all(are_close(whole, rows) for rows in splits) == is_own, output
        verdict = status_of(signature, columns)
        if (verdict.status is RowStatus.INDEPENDENT) != is_own:
            wrong[output] = verdict
        if not is_own and not signature._plan.merge_check.cannot_merge_reason():
            assert not signature._plan.merge_check.allows((), False), output
    assert not wrong


@pytest.mark.parametrize(
    ("name", "output"),
    [("keras_text", "own_counts"), ("texts", "own_embedded"), ("frames", "own_images")],
)
def test_requests_of_text_and_of_images_share_a_run(zoo, name, output):
    signature = each_output(tfcy.load(zoo / name))[output]
    columns = TABLES[name]()
    rows = [
        {
            key: np.array(columns[key][i], spec.dtype).reshape(1, *spec.shape[1:])
            for key, spec in signature.inputs.items()
        }
        for i in range(8)
    ]
    with tfcy.Batcher(signature, max_batch_size=len(rows), max_wait=60) as batcher:
        futures = [batcher.submit(row) for row in rows]
    assert batcher.stats().batch_sizes == {len(rows): 1}, signature.explain()
    for row, future in zip(rows, futures, strict=True):
        np.testing.assert_allclose(future.result()[output], signature(row)[output], atol=1e-6)


def test_a_request_that_fails_alone_is_not_helped_by_a_neighbour(zoo):
    signature = tfcy.load(zoo / "keras_text").signatures["own_masked_lstm"]
    with pytest.raises(tfcy.errors.InvalidArgumentError):
        signature.run_batch([{"text": [[x]], "number": [[0]]} for x in ("a b", "")], merge=True)


def test_a_graph_from_tensorflow_transform():
    signature = tfcy.load(shared_model("taxi_tft_sparse") / "model").default_signature
    signature = signature.select("company_xf", "tips_xf")
    columns = {"company": [["a"], []], "tips": [[1.0], []], "fare": [[2.0], [3.0]]}
    assert status_of(signature, columns).status is RowStatus.INDEPENDENT
