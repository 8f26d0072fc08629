"""Sparse and ragged values, `select`, and outputs that have no kernel."""

import numpy as np
import pytest

import tfcy
from tests.support import assert_same, const, invalid, op, placeholder, run_python, write_graph
from tfcy import RaggedValue, SparseValue, errors

INPUTS = {
    "sparse": SparseValue([[0, 2], [1, 0]], [5, 6], [2, 3]),
    "ragged": RaggedValue(RaggedValue([1, 2, 3], [0, 1, 1, 3]), [0, 2, 3]),
    "text": ["a b", ""],
}


@pytest.mark.parametrize("freeze", [False, True])
def test_sparse_and_ragged_values(oracle, freeze):
    model = tfcy.load(oracle / "composites", freeze=freeze)
    assert model.default_signature.inputs["ragged"].ragged_rank == 2
    expected = {
        "dense": np.float32([[0, 0, 5], [6, 0, 0]]),
        "doubled": ((np.int32([2, 4, 6]), np.int64([0, 1, 1, 3])), np.int64([0, 2, 3])),
        "transposed": (np.int64([[0, 1], [2, 0]]), np.float32([6, 5]), np.int64([3, 2])),
        "words": (np.array([b"a", b"b"], object), np.int64([0, 2, 2])),
    }
    for result in (model(**INPUTS), *model.default_signature.run_batch([INPUTS])):
        assert_same(result, expected)
        assert list(map(type, result.values()))[1:] == [RaggedValue, SparseValue, RaggedValue]
    empty = model.default_signature.select("dense")(sparse=SparseValue([], [], [1, 3]))
    assert_same(empty, {"dense": np.zeros((1, 3), np.float32)})


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("sparse", np.ones((2, 3)), "expected a tfcy.SparseValue"),
        ("sparse", SparseValue([[0, 3]], [1], [2, 3]), r"\[0, 3\] is outside"),
        ("sparse", SparseValue([[0, -1]], [1], [2, 3]), "is outside"),
        ("sparse", SparseValue([[0, 0]], [1, 2], [2, 3]), "a row for each value"),
        ("sparse", SparseValue([[0, 0, 0]], [1], [2, 3, 1]), "expected dense shape"),
        ("sparse", SparseValue([[0, 0]], ["a"], [2, 3]), "values.*expected dtype float32"),
        ("ragged", RaggedValue([1], [0, 1]), "expected a tfcy.RaggedValue"),
        ("ragged", RaggedValue(RaggedValue([1], [0, 2]), [0, 1]), "row_splits must rise"),
        ("ragged", RaggedValue(RaggedValue([1], [0, 2, 1]), [0, 2]), "row_splits must rise"),
    ],
)
def test_parts_that_disagree_are_refused(oracle, key, value, words):
    with invalid(f"input '{key}'.*{words}"):
        tfcy.load(oracle / "composites")({**INPUTS, key: value})


@pytest.mark.parametrize("freeze", [False, True])
def test_whole_values_for_inputs_that_tensorflow_2_lists_in_parts(oracle, freeze):
    model = tfcy.load(oracle / "parts", freeze=freeze)
    assert list(model.default_signature.inputs) == ["r", "r_1", "s", "s_1", "s_2"]
    expected = {"r": np.int32([30, 0]), "s": np.float32([0, 5, 0])}
    assert_same(model(r=RaggedValue([1, 2], [0, 2, 2]), s=SparseValue([[1]], [5], [3])), expected)
    assert_same(model(r=[1, 2], r_1=[0, 2, 2], s=[[1]], s_1=[5], s_2=[3]), expected)


def test_select_keeps_its_order_and_needs_only_its_inputs(oracle):
    signature = tfcy.load(oracle / "composites").default_signature
    chosen = signature.select("words", "dense")
    assert (list(chosen.inputs), list(chosen(INPUTS))) == (["sparse", "text"], ["words", "dense"])
    assert list(chosen.select("words")(["a"])) == ["words"]
    with invalid("no output 'typo'; its outputs are 'dense'"):
        signature.select("typo")


def test_a_signature_without_inputs(oracle):
    read = tfcy.load(oracle / "stateful").signatures["read"]
    assert_same([read(), read({}), *read.run_batch([{}])], [{"value": np.zeros(16, "f4")}] * 3)


def test_an_output_without_a_kernel_blocks_no_other(tmp_path):
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    op("BoostedTreesBucketize", [x], [const(graph, [0])], name="buckets")
    with pytest.raises(
        errors.NotFoundError, match="'buckets' needs the op 'BoostedTreesBucketize'"
    ):
        tfcy.load(write_graph(graph, tmp_path))
    op("Neg", x, name="negated")
    signature = tfcy.load(write_graph(graph, tmp_path)).default_signature
    assert signature.select("negated")([1]) == {"negated": -1}
    with pytest.raises(errors.NotFoundError, match=r"use select\('negated'\)"):
        signature([1])


@pytest.mark.watches_memory
def test_a_list_of_strings_takes_memory_for_its_bytes():
    code = """
        lengths = unary("StringLength", "string")
        texts = ["x" * 10**6, *["y"] * 5000]
        lengths(["a"])
        cap_memory(1000)
        for value in (texts, [texts], tuple(text.encode() for text in texts)):
            assert lengths(value).sum() == 1_005_000
            assert tfcy.ops.strings.length(value).numpy().sum() == 1_005_000
            assert tfcy.Tensor(value).shape[-1] == 5001
        with invalid("dtype"):
            unary()(texts)
    """
    run_python(code)


def test_a_patched_call_is_used(oracle, monkeypatch):
    model = tfcy.load(oracle / "dense")
    for item in (model.default_signature, model):
        monkeypatch.setattr(type(item), "__call__", lambda self, x: self, raising=False)
        assert item(1) is item
