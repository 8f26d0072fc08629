"""Models that were saved in less common ways load from their paths alone."""

import numpy as np
import pytest

import tfcy
from tests.support import assert_same, invalid, oracle_cases
from tfcy import errors


@pytest.fixture(params=[False, True], ids=["plain", "frozen"])
def load(request, unusual):
    return lambda name: tfcy.load(unusual / name, freeze=request.param)


def test_a_keras_model_from_tf_saved_model_save(load, unusual):
    x, expected = oracle_cases(unusual, "saved_by_tensorflow")
    assert_same(load("saved_by_tensorflow")(x)["output_0"], expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["iterator", "queue"])
def test_the_batches_of_a_pipeline_become_inputs(load, name):
    signature = load(name).default_signature
    rows, offsets = signature.inputs
    results = signature({rows: [[1, 2, 3]], offsets: [[10]]})
    assert_same(results, {"y": np.float32([[12, 14, 16]])})


@pytest.mark.parametrize(
    "path",
    [
        *("no_prefix", "no_prefix/.meta", "no_prefix/.index", "first_format", "first_format/model"),
        *("first_format_in_shards", "first_format_in_shards/model-00001-of-00002"),
        *("first_format_in_shards/model", "shards", "shards/model.data-00001-of-00002"),
    ],
)
def test_every_layout_of_a_checkpoint(load, unusual, path):
    assert load(path)(x=5)["y"] == 13
    stored = tfcy.load_checkpoint(unusual / path)
    assert {key: value.numpy() for key, value in stored.items()} == {"gain": 2, "bias": 3}


def test_inputs_with_defaults_may_be_left_out(load):
    signature = load("defaults").default_signature
    assert signature.defaults == {"gain": 2}
    assert signature(x=[3])["y"] == signature([3])["y"] == 3
    assert signature(x=[3], gain=10)["y"] == 27
    assert signature(x=[3], offset=[1])["y"] == 7
    assert signature.run_batch([{"x": [3], "offset": [1]}] * 2, merge=True) == [{"y": 7}] * 2


def test_two_keys_for_one_tensor(load):
    model = load("defaults")
    assert model(same=[3])["y"] == model(x=[3], same=np.float32([3]))["y"] == 3
    with invalid("different values for 'same' and 'x', which are one input"):
        model(x=[3], same=[4])


def test_stale_shapes_do_not_limit_the_batch(load):
    assert load("stale")([[1, 2], [3, 4]])["y"].tolist() == [[2, 3, 2, 3], [4, 5, 4, 5]]


def test_only_the_tables_that_are_needed_are_filled(load):
    assert load("tables_without_main_op")(["b", "c"])["ids"].tolist() == [2, -1]


def test_the_main_op_runs_once_and_restored_values_stay(load):
    assert load("local_variables")() == {"starts": 1, "saved": 7, "unsaved": 5}


def test_a_copy_goes_on_from_the_present_state(load, tmp_path):
    model = load("locked_sum")
    model(5)
    model.write_frozen(tmp_path / "copy.pb")
    joined = tfcy.compose(model, model)
    assert (tfcy.load(tmp_path / "copy.pb")(1), joined(1), model(1)) == (
        {"y": 6},
        {"y": 11},
        {"y": 6},
    )


def test_a_table_that_a_function_makes_is_copied_or_refused(unusual, tmp_path):
    plain, frozen = (tfcy.load(unusual / "table_in_function", freeze=f) for f in (False, True))
    for model in (plain, frozen):
        assert [model(x)["y"].tolist() for x in ([2, 3], [1])] == [[9, 0], [4]]
    frozen.write_frozen(tmp_path / "copy.pb")
    assert tfcy.load(tmp_path / "copy.pb")([0])["y"] == 1
    with pytest.raises(errors.UnimplementedError, match="made inside a function"):
        plain.write_frozen(tmp_path / "copy.pb")


def test_a_function_that_opens_a_variable_by_its_name(load):
    assert load("variable_by_name")(2) == {"y": 6}


def test_an_iterator_is_copied_only_at_its_start(load, tmp_path):
    model = load("counting_iterator")
    model.write_frozen(tmp_path / "copy.pb")
    assert [m(0)["y"] for m in (model, model, tfcy.load(tmp_path / "copy.pb"))] == [0, 1, 0]
    with pytest.raises(errors.UnimplementedError, match="iterator or queue cannot be copied"):
        model.write_frozen(tmp_path / "copy.pb")
