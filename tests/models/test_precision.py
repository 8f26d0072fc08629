"""Every way to a model's signatures runs them in its precision, and nothing else is changed."""

import pickle
import pickletools

import numpy as np
import pytest

import tfcy
from tests.lowered import (
    LOWER,
    ROWS,
    WIDTH,
    assert_lowered,
    each_precision,
    normal,
    save_signatures,
    write_product,
)
from tests.support import assert_same, invalid, op, placeholder, write_graph
from tfcy import ops, raw_ops
from tfcy._tensorflow import locate

X, W = normal(9, WIDTH), normal(WIDTH, WIDTH)


@pytest.fixture
def product(tmp_path):
    return write_product(tmp_path / "product.pb")


@pytest.fixture
def saved(tmp_path):
    return lambda *names: save_signatures(tmp_path / "_".join(names), *names)


def test_float32_is_the_default(product):
    signature = tfcy.load(product).default_signature
    assert (signature.precision, "float32" in signature.explain()) == ("float32", False)
    assert_same(tfcy.load(product, precision="float32")(X), signature(X))
    with pytest.raises(AttributeError):
        signature.precision = "int8"


@each_precision
def test_load_and_explain(saved, precision):
    path = saved("gram")
    signature = tfcy.load(path, precision=precision).default_signature
    assert (signature.precision, signature.backend) == (precision, "compiled")
    assert_lowered(signature(X)["y"], X @ W @ X.T)
    lines = signature.explain().splitlines()
    assert lines[-3] == f"In {precision}: 1 MatMul."
    assert lines[-2].startswith("In float32: all other ops, among them 1 MatMul ('")
    assert sum(f" in {precision}: " in line for line in lines[1:-3]) == 1


def test_the_summary_counts_the_steps_that_are_not_listed(tmp_path):
    def deep(x):
        for seed in range(210):
            x = ops.tanh(x @ normal(16, 16, seed=seed))
        return x

    tfcy.save(tfcy.function(deep, [tfcy.TensorSpec([None, 16])]), tmp_path / "deep")
    lines = tfcy.load(tmp_path / "deep", precision="int8").default_signature.explain().splitlines()
    assert lines[-4].endswith(" more")
    assert lines[-3:-1] == ["In int8: 210 MatMul.", "In float32: all other ops."]


@each_precision
def test_a_mixed_graph(saved, precision):
    path = saved("mixed")
    signature = tfcy.load(path, precision=precision).default_signature
    assert (signature.precision, signature.backend) == (precision, "mixed")
    assert f"In {precision}: 2 MatMul." in signature.explain()
    assert_lowered(signature(X)["y"], tfcy.load(path)(X)["y"])
    assert "compiled" in {item.backend for item in signature.profile(X)}


@each_precision
@pytest.mark.parametrize("freeze", [False, True])
def test_a_handover_keeps_the_bits(tmp_path, precision, freeze):
    table, kernel = tfcy.Variable(normal(2000, 64)), tfcy.Variable(normal(3, 3, 16, 32))
    scale, matrix = tfcy.Variable(normal(32)), tfcy.Variable(normal(24, 128))

    def network(ids):
        rows = raw_ops.ResourceGather(table.handle, ids, np.float32)
        images = raw_ops.Conv2D(ops.reshape(rows, [-1, 2, 2, 16]), kernel, [1] * 4, "SAME") * scale
        return {"y": ops.matmul(ops.reshape(images, [-1, 128]), matrix, transpose_b=True)}

    tfcy.save(tfcy.function(network, [tfcy.TensorSpec([None], np.int32)]), tmp_path / "model")
    ids = np.int32([5, 1999, 0, 77])
    model = tfcy.load(tmp_path / "model", freeze=freeze, precision=precision)
    before = model(ids)
    assert_lowered(before["y"], tfcy.load(tmp_path / "model")(ids)["y"])
    assert not model._context.has_session
    assert not model.session.closed
    later = model.default_signature.select("y")
    for counted in ("1 GatherV2" if freeze else "1 ResourceGather", "1 Conv2D", "1 MatMul"):
        assert counted in later.explain().partition(f"In {precision}: ")[2].splitlines()[0]
    for signature in (model.default_signature, later):
        assert_same(signature(ids), before)
        assert_same(signature.run_batch([ids[:1], ids[1:]])[1], {"y": before["y"][1:]})


@pytest.mark.parametrize("freeze", [False, True])
def test_a_model_that_starts_in_a_session_has_the_same_bits(saved, monkeypatch, freeze):
    path = saved("product")
    expected = tfcy.load(path, precision="int8")(X)
    monkeypatch.setattr(locate, "may_have_accelerator", lambda: True)
    model = tfcy.load(path, freeze=freeze, precision="int8")
    assert model._context.has_session
    assert_same(model(X), expected)


@each_precision
def test_a_write_is_seen_and_the_session_stays_in_float32(saved, precision):
    model = tfcy.load(saved("product"), precision=precision)
    signature = model.default_signature
    x, y = signature.input_tensors["x"], signature.output_tensors["y"]
    assert_lowered(signature(X)["y"], X @ W)
    assert_same(model.session.run(y, {x: X}), X @ W, rtol=0, atol=2e-5)
    [handle] = [item for item in model.graph.get_operations() if item.type == "VarHandleOp"]
    assert_same(model.session.run(op("ReadVariableOp", handle.outputs[0], dtype="f4")), W)
    value, other = placeholder(model.graph, name="value"), normal(WIDTH, WIDTH, seed=7)
    model.session.run(op("AssignVariableOp", handle.outputs[0], value), {value: other})
    assert_lowered(signature(X)["y"], X @ other)


def test_gradients_traces_and_frozen_files_have_the_exact_weights(product, tmp_path):
    model = tfcy.load(product, precision="int8")
    model.write_frozen(tmp_path / "lowered.pb")
    assert_same(tfcy.load(tmp_path / "lowered.pb")(X), tfcy.load(product)(X))
    traced = tfcy.function(lambda x: model(x)["y"], [ROWS])
    assert_same(traced(X).numpy(), X @ W, rtol=0, atol=2e-5)
    x, y = model.default_signature.input_tensors["x"], model.default_signature.output_tensors["y"]
    with model.graph.as_default():
        [gradient] = tfcy.gradients([y * y], [x])
    assert_same(model.session.run(gradient, {x: X}), 2 * X @ W @ W.T, rtol=0, atol=1e-3)


def test_training_stays_in_float32_but_a_counter_does_not_matter(saved):
    path = saved("product", "train", "count")
    model, exact = tfcy.load(path, precision="int8"), tfcy.load(path)
    train = model.signatures["train"]
    assert (train.precision, model.signatures["count"].precision) == ("float32", "int8")
    assert "Nothing runs in int8: each run writes floats" in train.explain()
    for _ in range(2):
        assert_same(train(X), exact.signatures["train"](X))
    assert_lowered(model(X)["y"], exact(X)["y"])


@each_precision
@pytest.mark.parametrize("holder", ["alone", "handed over", "mixed"])
def test_a_request_that_falls_back_leaves_the_others_lowered(saved, precision, holder):
    path = saved("mixed_top" if holder == "mixed" else "top")
    model, exact = tfcy.load(path, precision=precision), tfcy.load(path)
    if holder == "handed over":
        assert (model.session.closed, exact.session.closed) == (False, False)
    assert model.default_signature.backend == ("mixed" if holder == "mixed" else "compiled")
    odd = np.concatenate([X[:1], np.full((1, WIDTH), np.nan, np.float32)])
    requests = [X[:2], X[2:3], odd, X[3:]]
    alone = list(map(model, requests))
    assert np.abs(alone[0]["y"] - exact(X[:2])["y"]).max() > 1e-3
    assert_same(alone[2], exact(odd))
    assert_same(model.default_signature.run_batch(requests), alone)
    with tfcy.Batcher(model, max_batch_size=11, max_wait=30) as batcher:
        assert_same([item.result() for item in list(map(batcher.submit, requests))], alone)


@each_precision
def test_merged_and_split_requests_have_the_bits_that_they_have_alone(product, precision):
    model = tfcy.load(product, precision=precision)
    requests = [normal(rows, WIDTH) * 10.0**rows for rows in (1, 2, 7, 3)]
    alone = list(map(model, requests))
    assert_same(model.default_signature.run_batch(requests), alone)
    with tfcy.Batcher(model, max_batch_size=4) as batcher:
        assert_same(list(map(batcher, requests)), alone)


@each_precision
def test_a_pickle_keeps_it(product, precision):
    model = tfcy.load(product, precision=precision)
    assert_same(pickle.loads(pickle.dumps(model))(X), model(X))
    predictor = pickle.loads(pickle.dumps(tfcy.Predictor(product, precision=precision)))
    assert predictor.signature.precision == precision
    assert_same(predictor({"x": X}), model(X))
    assert_same(tfcy.Predictor(product, precision=precision, batch_size=2)({"x": X}), model(X))


def test_a_pickle_in_float32_does_not_name_it(product):
    for make in (tfcy.load, tfcy.Predictor):
        pickled = pickle.dumps(make(product, precision="float32"))
        assert "precision" not in [argument for _, argument, _ in pickletools.genops(pickled)]


def test_compose(product, saved):
    exact, lowered = tfcy.load(product), tfcy.load(product, precision="int8")
    connect = {"x": "y"}
    expected = lowered(lowered(X)["y"])
    assert_lowered(expected["y"], X @ W @ W)
    assert_same(tfcy.compose(exact, exact, connect, precision="int8")(X), expected)
    assert_same(tfcy.compose(lowered, lowered, connect)(X), expected)
    assert_same(tfcy.compose(lowered, lowered, connect, intra_op_threads=1)(X), expected)
    joined = tfcy.compose(lowered, exact, connect, precision="float32")
    assert_same(joined(X), tfcy.compose(exact, exact, connect)(X))
    with invalid("first model is in int8 and the second in float32.*choose it with `precision`"):
        tfcy.compose(lowered, exact, connect)
    with invalid("would change nothing in this model"):
        tfcy.compose(*[tfcy.load(saved("negate"))] * 2, precision="int8")


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        ("bf16", "'bfloat16'"),
        ("INT8", "'int8'"),
        ("fp32", "'float32'"),
        (np.int8, "'int8'"),
        (np.dtype("int8"), "'int8'"),
        ("float16", ""),
        ("", ""),
        (None, ""),
        (8, ""),
        (["int8"], ""),
        (np.zeros(3), ""),
    ],
)
def test_an_unknown_value(product, value, hint):
    for make in (tfcy.load, tfcy.Predictor):
        with invalid(r"precision must be one of \('float32', 'int8', 'bfloat16'\), got") as caught:
            make(product, precision=value)
        assert str(caught.value).partition("Did you mean the string ")[2].rstrip("?") == hint


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"backend": "tensorflow"}, "backend='tensorflow' was asked for"),
        ({"executor": "pool"}, "executor='pool' was asked for"),
        ({"config": tfcy.protos.ConfigProto(device_count={"CPU": 2})}, ".*several devices"),
    ],
)
def test_options_that_rule_out_compiling(product, options, reason):
    for precision in ("int8", "bfloat16"):
        with invalid(f"'{precision}' applies only to compiled ops.* because {reason}"):
            tfcy.load(product, precision=precision, **options)


@each_precision
def test_a_model_that_it_would_not_change(saved, tmp_path, precision):
    with invalid(f"'{precision}' would change nothing.*'serving_default', no compiled op is a"):
        tfcy.load(write_product(tmp_path / "small.pb", width=8), precision=precision)
    with invalid("'serving_default', no compiled.*'train', each.*'reverse', nothing is compiled"):
        tfcy.load(saved("negate", "reverse", "train"), precision=precision)
    with invalid("'serving_default', no compiled.*'mixed', it cannot run .*cannot be compiled"):
        tfcy.load(saved("negate", "mixed"), precision=precision, backend="compiled")


def test_a_model_without_signatures(tmp_path):
    op("NoOp", graph=(graph := tfcy.Graph()))
    with invalid("would change nothing.*the model has none"):
        tfcy.load(write_graph(graph, tmp_path), precision="int8")


@pytest.mark.parametrize("other", ["product", "mixed", "count"])
def test_it_is_enough_that_another_signature_changes(saved, other):
    path = saved("negate", "reverse", other)
    model = tfcy.load(path, precision="int8")
    assert model._context.has_session == (other == "mixed")
    assert pickle.dumps(model)
    assert model.default_signature.precision == "float32"
    assert "Nothing runs in int8: no compiled op is" in model.default_signature.explain()
    assert model.signatures[other].precision == "int8"
    assert tfcy.Predictor(path, other, precision="int8").signature.precision == "int8"
    with invalid("would change nothing in signature 'serving_default'"):
        tfcy.Predictor(path, precision="int8")({"x": X})
    if other == "count":
        model.signatures[other](X)
        with pytest.raises(TypeError, match="may have changed its state"):
            pickle.dumps(model)


def test_a_predictor_whose_outputs_it_would_not_change(saved):
    with invalid("would change nothing in signature .* with the outputs 'negated'"):
        tfcy.Predictor(saved("product"), outputs=["negated"], precision="int8")({"x": X})


@pytest.mark.parametrize("name", ["product", "mixed"])
def test_bfloat16_without_the_instructions_warns_once(saved, monkeypatch, name):
    monkeypatch.setenv("TFCY_ISA", "baseline")
    path = saved(name)
    with pytest.warns(RuntimeWarning, match="AVX512-BF16.*so the model runs in float32") as caught:
        model = tfcy.load(path, precision="bfloat16")
    assert [warning.filename for warning in caught] == [__file__]
    expected = tfcy.load(path)(X)
    for _ in range(2):  # before and after a handover
        signature = model.default_signature.select(*expected)
        assert signature.precision == "float32"
        assert "Nothing runs in bfloat16: bfloat16 needs the AVX512-BF16" in signature.explain()
        assert_same(signature(X), expected)
        assert not model.session.closed


def test_each_precision_has_its_own_programs_in_the_cache(product, tmp_path, monkeypatch):
    precisions = "float32", *LOWER
    monkeypatch.setenv("TFCY_CACHE_DIR", "")
    expected = {name: tfcy.load(product, precision=name)(X) for name in precisions}
    monkeypatch.setenv("TFCY_CACHE_DIR", str(tmp_path / "cache"))
    for name in [*reversed(precisions), *precisions]:
        model = tfcy.load(product, precision=name)
        assert model.default_signature.precision == name
        assert_same(model(X), expected[name])
    assert len(list((tmp_path / "cache").iterdir())) == 1 + len(precisions)
