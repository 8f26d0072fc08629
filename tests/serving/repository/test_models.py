"""Models that need more than dense tensors and the default way of loading."""

import numpy as np
import pytest

import tfcy
from tests.serving.support import PREDICT, predict_request, serving
from tests.support import assert_same, op, oracle_cases, placeholder, write_graph
from tfcy._values.composite import spread_parts
from tfcy.serving.protocols import tensors


@pytest.mark.parametrize("flags", [[], ["--enable_batching"]])
def test_sparse_and_ragged_values(oracle, flags):
    sparse = {"indices": [[0, 1], [1, 2]], "values": [5, 6], "dense_shape": [2, 3]}
    inner = {"values": [1, 2, 3], "row_splits": [0, 2, 3]}
    inputs = {"sparse": sparse, "ragged": {"values": inner, "row_splits": [0, 2]}, "text": ["a b"]}
    expected = {
        "dense": [[0, 5, 0], [0, 0, 6]],
        "transposed": {"indices": [[1, 0], [2, 1]], "values": [5, 6], "dense_shape": [3, 2]},
        "doubled": {"values": {**inner, "values": [2, 4, 6]}, "row_splits": [0, 2]},
        "words": {"values": ["a", "b"], "row_splits": [0, 2]},
    }
    values = {
        "sparse": tfcy.SparseValue(**sparse),
        "ragged": tfcy.RaggedValue(tfcy.RaggedValue(**inner), [0, 2]),
        "text": np.array([b"a b"], object),
    }
    direct = tfcy.load(oracle / "composites")(values)
    with serving(oracle / "composites", *flags) as client:
        assert client.ok(PREDICT, {"inputs": inputs})["outputs"] == expected
        answer = client.predict(predict_request(**spread_parts(values)))
        assert_same(tensors.decode_all(answer.outputs), spread_parts(direct))

        del sparse["dense_shape"]
        status, refusal = client.rest(PREDICT, {"inputs": inputs})
        assert (status, "dense_shape" in refusal["error"]) == (400, True)


@pytest.mark.parametrize("backend", ["auto", "tensorflow"])
def test_a_frozen_model_gives_tensorflows_answers(oracle, backend):
    name, inputs, expected = oracle_cases(oracle, "conv")[0]
    with serving(oracle / "conv", "--freeze", f"--backend={backend}") as client:
        answer = client.predict(predict_request(signature=name, **inputs))
        assert_same(tensors.decode_all(answer.outputs), expected, rtol=1e-4, atol=1e-5)
        listed = client.ok("/v1/models/default/metadata")["metadata"]["signature_def"]
    tensor = listed["signature_def"][name]["outputs"]["output_0"]["name"]
    # That name is from inside the call, which is inlined when a session gets the frozen model.
    assert tensor.endswith("/output_0:0") == (backend == "tensorflow")


@pytest.mark.slow
def test_a_model_with_an_op_library(libraries, tmp_path):
    library = libraries / "zero_out.so"
    y = tfcy.load_op_library(library).zero_out(placeholder(tfcy.Graph()), name="y")
    with serving(write_graph(y.graph, tmp_path), "--op-library", library) as client:
        assert client.ok(PREDICT, {"inputs": [5, 6]}) == {"outputs": [5, 0]}


@pytest.mark.parametrize("flags", [[], ["--enable_batching", "--assume_independent"]])
def test_warm_up_uses_no_seeded_draw(tmp_path, flags):
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    op("RandomUniform", op("Shape", x), dtype="f4", seed=3, name="y")
    model = tfcy.load(write_graph(graph, tmp_path))
    with serving(tmp_path / "graph.pb", *flags) as client:
        for _ in range(2):
            answer = client.ok(PREDICT, {"inputs": [0, 0]})["outputs"]
            assert_same(np.float32(answer), model([0, 0])["y"])
