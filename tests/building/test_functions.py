"""`function`, `Variable`, control flow with state, and the gradient registry."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tfcy
from tests.support import DIGITS, assert_same, counting_copies, floats, invalid, oracle_cases
from tfcy import TensorSpec, errors, ops, raw_ops
from tfcy._values import nest
from tfcy.building import function as function_module
from tfcy.building import gradient_rules


def values(nested):
    leaves, layout = nest.flatten(nested)
    return nest.pack(layout, [x if x is None else x.numpy().tolist() for x in leaves])


def test_it_traces_once_for_each_kind_of_arguments():
    traced = []

    @tfcy.function
    def scale(x, factor=2, *, offset=None):
        traced.append(1)
        return {"y": x * factor + (0 if offset is None else offset["by"]), "nothing": None}

    x = floats(2)
    for call, expected, traces in [
        (lambda: scale(x), [0, 2], 1),
        (lambda: scale(ops.constant(x) + 1), [2, 4], 1),
        (lambda: scale(factor=2, x=x[::-1]), [2, 0], 1),
        (lambda: scale(x, 3), [0, 3], 2),
        (lambda: scale(floats(1)), [0], 3),
        (lambda: scale(np.int32([1, 2])), [2, 4], 4),
        (lambda: scale(x, np.float32(4)), [0, 4], 5),
        (lambda: scale(x, np.float32(5)), [0, 5], 5),
        (lambda: scale(x, offset={"by": x}), [0, 3], 6),
    ]:
        assert (values(call()), len(traced)) == ({"y": expected, "nothing": None}, traces)
    inverse = tfcy.function(lambda zero: 1 / ops.constant(zero))
    assert values([inverse(0.0), inverse(-0.0)]) == [np.inf, -np.inf]


def test_an_input_signature_converts_and_checks():
    total = tfcy.function(lambda x, k=1: ops.reduce_sum(x) * k, [TensorSpec([None, 2])])
    assert values([total([[1, 2]]), total(floats(3, 2)), total(np.ones((2, 2)), 2)]) == [3, 15, 8]
    assert len(total._traces) == 2
    concrete = total.get_concrete_function()
    assert (concrete.inputs, concrete.structured_outputs) == (
        {"x": TensorSpec([None, 2])},
        TensorSpec([]),
    )
    assert values(concrete(x=[[1, 1]])) == 2
    for call in (total, concrete):
        with invalid(r"expected float32 of shape \(None, 2\), got float32 of shape \(2,\)"):
            call(floats(2))
    with invalid("not traced for the argument 2"):
        concrete([[1, 1]], 2)
    with invalid("missing a required argument"):
        total()


def test_the_number_of_traces_is_bounded(monkeypatch):
    monkeypatch.setattr(function_module, "MAX_TRACES", 3)
    same = tfcy.function(lambda n: n)
    with pytest.warns(RuntimeWarning, match="traced over 3 times"):
        assert [int(same(n)) for n in range(6)] == list(range(6))
    assert len(same._traces) == 3


def test_a_call_copies_nothing_and_a_constant_is_copied_once():
    weights = floats(1000)
    product = tfcy.function(lambda x: x * weights)
    product(x := floats(1000))
    weights[:] = 0
    with counting_copies() as copied:
        result = product(x)
    assert copied.bytes == 0
    assert_same(result.numpy(), x * x)


def test_variables_in_eager_mode():
    source = floats(2, 2)
    v = tfcy.Variable(source, name="v")
    source[:] = 9
    before = v.read_value()
    v.assign_add(ops.ones([2, 2])).assign_sub([[0, 0], [0, 4]])
    v.scatter_add([0, 0], [[1, 1], [1, 1]]).scatter_sub([1], [[1, 0]])
    v.numpy()[:] = 9
    assert values([before, v, v[1] * 2]) == [[[0, 1], [2, 3]], [[3, 4], [2, 0]], [4, 0]]
    v.assign(source).scatter_update([1], [[5, 6]])
    source[:] = 0
    assert values([v, pickle.loads(pickle.dumps(v))]) == [[[9, 9], [5, 6]]] * 2
    assert tfcy.Variable(lambda: ops.zeros([1], "int64")).dtype == np.int64
    for change in (v.assign, v.assign_add):
        with invalid(r"variable 'v'.*\(2, 2\).*\(2,\)"):
            change([1, 2])
    with invalid("use assign"):
        v += 1


def test_variables_in_a_graph():
    with tfcy.Graph().as_default() as graph:
        v, frozen = tfcy.Variable(ops.ones([2]), name="v"), tfcy.Variable(3.0, False)
        loss = ops.reduce_sum(v * v) * frozen
        step = v.assign_sub(tfcy.gradients(loss, v)[0] / 12)
        init = ops.global_variables_initializer()
    assert [x.name for x in graph.get_collection("trainable_variables")] == ["v"]
    first, second = tfcy.Session(graph), tfcy.Session(graph)
    with pytest.raises(errors.FailedPreconditionError):
        first.run(loss)
    first.run(init), second.run([v.initializer, frozen.initializer])
    assert [first.run(step).tolist() for _ in range(2)] == [[0.5, 0.5], [0.25, 0.25]]
    assert second.run(v).tolist() == [1, 1]
    with invalid("eager variable"):
        loss + tfcy.Variable(1.0)


def test_a_function_shares_variables_and_keeps_their_order():
    v = tfcy.Variable(floats(16))

    @tfcy.function
    def shuffle(x):
        old = v + 0
        v.assign(x)
        middle = v.read_value()
        v.assign_add(x)
        return old[1], middle[1], v[1]

    x = floats(16) + 1
    assert values(shuffle(x)) == (1, 2, 4)
    x[:] = 0
    assert v.numpy()[1] == 4
    v.assign(x)
    assert values(shuffle(x + 7)) == (0, 7, 14)
    bump = tfcy.function(lambda variable: ops.group(variable.assign_add(1)))
    counters = tfcy.Variable(0), tfcy.Variable(10)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(bump, counters * 200))
    assert values(counters) == (200, 210)


def test_branches_and_loops_with_state():
    hits, spins = tfcy.Variable(0), tfcy.Variable(0)

    @tfcy.function(input_signature=[TensorSpec([], "int32")])
    def collatz(n):
        def turn(k, seen):
            spins.assign_add(1)
            odd = lambda: (hits.assign_add(1), 3 * k + 1)[1]  # noqa: E731
            return ops.cond(k % 2 == 0, lambda: k // 2, odd), ops.concat([seen, [k]], 0)

        seen = ops.while_loop(lambda k, _: k != 1, turn, [n, ops.zeros([0], "int32")])[1]
        return seen, hits + 0

    assert values([collatz(6), spins]) == [([6, 3, 10, 5, 16, 8, 4, 2], 2), 8]
    assert values(collatz.python_function(ops.constant(5))) == ([5, 16, 8, 4, 2], 3)
    doubled = tfcy.function(lambda x: ops.map_fn(lambda r: r * 2, x), [TensorSpec([None, 3])])
    assert doubled(floats(0, 3)).shape == doubled.python_function(floats(0, 3)).shape == (0, 3)


def test_dicts_keep_their_order_and_map_fn_takes_several():
    stacked = tfcy.function(lambda columns: {"z": ops.stack([*columns.values()]), "a": 0})
    for columns in ({"w": np.int32(1), "a": np.int32(2)}, {"a": np.int32(1), "w": np.int32(2)}):
        assert list(values(stacked(columns)).items()) == [("z", [1, 2]), ("a", 0)]
    total = tfcy.function(lambda *both: ops.map_fn(lambda pair: pair[0] + pair[1], both))
    for call in (total, total.python_function):
        assert values(call(floats(3), floats(3) * 10)) == [0, 11, 22]
    assert f"{ops.constant(1.0):.2f} {tfcy.Variable(3):02d}" == "1.00 03"


def test_a_concrete_function_stays_as_it_was_traced():
    factors, v, spec = [2.0], tfcy.Variable(0.0), TensorSpec([])
    scale = tfcy.function(lambda x: x * factors[0]).get_concrete_function(spec)
    bump = tfcy.function(lambda x: v.assign_add(x * factors[0])).get_concrete_function(spec)
    factors[0] = 100.0
    outer = tfcy.function(lambda x: [bump(x), bump(x), v + 0, tfcy.gradients(scale(x), x)[0]])
    assert values(outer(np.float32(1))) == [2, 4, 4, 2]


def test_a_function_reads_a_file_in_each_call_and_in_order(tmp_path):
    (file := tmp_path / "file").write_text("old")

    @tfcy.function
    def swap(text):
        before = ops.io.read_file(file)
        ops.io.write_file(file, text)
        return before, ops.io.read_file(file)

    assert values([swap(np.array(text)) for text in "ab"]) == [(b"old", b"a"), (b"a", b"b")]


def test_gradients_inside_a_loop():
    def slopes(x, inside):
        y = x * x
        return ops.map_fn(lambda r: tfcy.gradients((x * x if inside else y) * r, x)[0], floats(2))

    assert values(tfcy.function(slopes)(np.float32(2), True)) == [0, 4]
    with pytest.raises(errors.UnimplementedError, match="leave its branch or loop"):
        tfcy.function(slopes)(np.float32(2), False)
    with pytest.raises(errors.NotFoundError, match="OneHot"):
        tfcy.function(lambda x: tfcy.gradients(ops.one_hot(0, 2, x), x))(np.float32(2))


def test_mistakes_in_a_trace():
    v, leaked = tfcy.Variable(1.0), []
    for body, words in [
        (lambda x: x if x > 0 else -x, "cannot branch"),
        (lambda x: tfcy.Variable(x), "make it outside"),
        (lambda x: x * float(v), "no value while a graph is built"),
        (lambda x: np.sin(x), "no value until it is run"),
        (lambda x: object(), "result 0"),
        (
            lambda x: ops.cond(x > 0, lambda: x, lambda: (x, x)),
            r"false_fn \('float32', 'float32'\)",
        ),
        (
            lambda x: ops.cond(x > 0, lambda: leaked.append(-x), lambda: None) or leaked[0],
            "another",
        ),
    ]:
        with invalid(words):
            tfcy.function(body)(np.float32(1))
    with pytest.raises(errors.FailedPreconditionError, match="trace has ended"):
        leaked.pop() + 1
    assert ops.executing_eagerly()


def test_methods_and_nested_functions():
    class Scaler:
        def __init__(self, factor):
            self.factor = tfcy.Variable(factor)

        @tfcy.function(input_signature=[TensorSpec([None])])
        def __call__(self, x):
            return x * self.factor

    two, three = Scaler(2.0), Scaler(3.0)
    slopes = tfcy.function(lambda x: tfcy.gradients(three(two(x)), [x, two.factor, three.factor]))
    assert values([two([1]), three([1]), slopes(floats(3))]) == [[2], [3], [[6, 6, 6], 9, 6]]
    other = copy.copy(two)
    other.factor = three.factor
    assert values([other([1]), two([1])]) == [[3], [2]]


def test_a_function_with_captures_as_an_attribute():
    v = tfcy.Variable(10)
    add = tfcy.function(lambda x: x + v).get_concrete_function(TensorSpec([], "int32"))

    def call(x):
        return raw_ops.StatefulPartitionedCall([x, *add.captured_inputs], add.output_dtypes, add)[0]

    assert values([call(1), tfcy.function(call)(np.int32(2))]) == [11, 12]


def test_a_function_calls_a_model():
    model, images = tfcy.load(DIGITS), floats(2, 8, 8) / 10

    @tfcy.function(input_signature=[TensorSpec([None, 64])])
    def wrapped(flat):
        chances = model(image=ops.reshape(flat, [-1, 8, 8]))["probabilities"]
        return chances, tfcy.gradients(chances[:, 0], flat)[0]

    chances, slope = wrapped(images.reshape(2, 64))
    assert_same(chances.numpy(), model(images)["probabilities"], atol=1e-5)
    assert slope.numpy().any()
    with invalid(r"input 'image'.*\(None, 8, 8\)"):
        tfcy.function(model)(floats(2, 64))
    with invalid("unknown input 'picture'"):
        tfcy.function(lambda x: model(picture=x))(images)


@pytest.mark.parametrize("name", ["tables", "lstm", "control_flow", "conv"])
def test_models_of_each_kind_inside_a_branch(oracle, name):
    model = tfcy.load(oracle / name)
    for key, inputs, expected in oracle_cases(oracle, name):

        def call(given, yes, key=key):
            return ops.cond(yes, *[lambda: model.signatures[key](given)] * 2)

        results = tfcy.function(call)({k: np.asarray(v) for k, v in inputs.items()}, np.True_)
        assert_same({k: v.numpy() for k, v in results.items()}, expected, rtol=1e-4, atol=1e-5)


def test_a_models_tables_in_a_plain_graph_and_a_model_that_writes(oracle):
    [(_, inputs, expected)] = oracle_cases(oracle, "tables")
    lookup = tfcy.function(tfcy.load(oracle / "tables"))
    with tfcy.Graph().as_default() as graph:
        outputs = lookup({key: ops.constant(value) for key, value in inputs.items()})
        session = tfcy.Session(graph)
        session.run(ops.tables_initializer())
    assert_same(session.run(outputs), expected)
    with pytest.raises(errors.UnimplementedError, match="changes its model"):
        tfcy.function(tfcy.load(oracle / "stateful").signatures["add"])(floats(16))


def test_gradients_stop_are_prevented_and_can_be_registered(monkeypatch):
    monkeypatch.setattr(gradient_rules, "BY_OP_TYPE", dict(gradient_rules.BY_OP_TYPE))

    def slope(body):
        return values(tfcy.function(lambda x: tfcy.gradients(body(x), x)[0])(np.float64(2)))

    assert slope(lambda x: x * ops.stop_gradient(x) + x * x + x) == 7
    assert slope(lambda x: ops.cast(ops.cast(x, "int32"), "float64")) is None
    with invalid("prevented: not this way"):
        slope(lambda x: ops.prevent_gradient(x, "not this way"))
    with pytest.raises(errors.NotFoundError, match="no gradient for 'StatelessIf'"):
        slope(lambda x: ops.cond(x > 0, lambda: x, lambda: -x))
    tfcy.RegisterGradient("Digamma")(lambda op, grad: grad * raw_ops.Polygamma(1, op.inputs[0]))
    assert slope(raw_ops.Digamma) == pytest.approx(np.pi**2 / 6 - 1)
    tfcy.RegisterGradient("Digamma")(lambda op, grad: [grad, grad])
    with invalid("'Digamma' gave 2 for 1 input"):
        slope(raw_ops.Digamma)
    with invalid("inside a tfcy.function"):
        tfcy.gradients(ops.constant(1.0), ops.constant(1.0))


def test_seeds_repeat_and_streams_differ():
    def draws():
        ops.random.set_seed(3)
        pair = tfcy.function(lambda: [ops.random.uniform([]), ops.random.uniform([])])
        return values([*pair(), *pair(), ops.random.uniform([]), ops.random.uniform([])])

    try:
        assert draws() == draws()
        assert len(set(draws())) == 6
    finally:
        ops.random.set_seed(None)


def test_a_null_is_refused():
    with invalid("row 1 is null"):
        tfcy.function(lambda x: x * 2)(pd.Series([1, None], dtype="Int64"))
