"""Each op that writes a variable gives TensorFlow's results and errors, without a session."""

import itertools
import pickle

import numpy as np
import pytest

import tfcy
from tests.standalone.processes import run_without_tensorflow
from tests.standalone.saved import Stateful, Twins, is_alone
from tests.support import assert_same, run_script, shared_model
from tfcy import errors

SHAPES = [(5, 3), (90_000, 3)]


def numbers(random, shape, dtype="f4"):
    return random.integers(1, 9, shape).astype(dtype)


def twins_that_write(folder, op_type, first, specs, **attrs):
    """Return a model whose default signature applies one op. 'get' reads the variable."""
    saved, is_reference = (
        Stateful(),
        not op_type.startswith("Resource") and "Variable" not in op_type,
    )
    variable = saved.variable(first, attrs.pop("shape", ...), is_reference)
    inputs = [saved.input(name, *spec) for name, spec in specs.items()]
    is_named_t = is_reference or "Nd" in op_type or "Slice" in op_type
    saved.then(op_type, variable, *inputs, **attrs, **{"T" if is_named_t else "dtype": first.dtype})
    if "Scatter" in op_type or "Slice" in op_type:
        types = {"Tindices": "i4", "Tparams" if is_reference else "dtype": first.dtype}
        after = saved.then(
            "Gather" if is_reference else "ResourceGather", variable, np.int32([4, 0, 1]), **types
        )
    else:
        after = saved.last[0][1:] if is_reference else saved.read(variable, first.dtype)
    saved.sign(inputs, [after])
    saved.sign([], [variable if is_reference else saved.read(variable, first.dtype)], "get")
    return Twins(saved.save(folder))


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize("dtype", ["f4", "i8", "f2"])
@pytest.mark.parametrize("op_type", ["Assign", "AssignAdd", "AssignSub"])
@pytest.mark.parametrize("suffix", ["", "VariableOp"])
def test_assignments(tmp_path, op_type, suffix, dtype):
    random = np.random.default_rng(0)
    attrs = {"validate_shape": {"b": True}} if op_type == "Assign" else {}
    first = numbers(random, (2, 3), dtype)
    twins = twins_that_write(tmp_path, op_type + suffix, first, {"x": (dtype, None)}, **attrs)
    for shape in [(2, 3), (1, 3), (2, 3), (), (0, 3), (2, 3)]:
        twins(x=(numbers(random, shape, "f4") * 101.1).astype(dtype))
        twins("get")


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize("shape", [(2,), (None,), None])
@pytest.mark.parametrize("dtype", ["f4", "O"])
def test_an_assignment_may_change_the_shape(tmp_path, any_way, shape, dtype):
    def filled(shape):
        return np.full(shape, b"x" * 30 * len(shape) if dtype == "O" else len(shape), dtype)

    specs = {"x": (dtype, None)}
    twins = twins_that_write(tmp_path, "AssignVariableOp", filled((2,)), specs, shape=shape)
    for new in [(5,), (0,), (2, 2), (), (2,)]:
        twins(x=filled(new))
        twins("get")


@pytest.mark.needs_tensorflow
def test_a_large_variable_that_changes_its_shape_goes_to_the_session(tmp_path):
    first = np.ones(2000, "f4")
    twins = twins_that_write(tmp_path, "AssignVariableOp", first, {"x": ("f4", [None])})
    twins(x=first * 2)
    twins(x=first[:5], stays_alone=False)


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("how", ["Update", "Add", "Sub", "Min", "Max", "Mul", "Div"])
@pytest.mark.parametrize("kind", ["Resource", ""])
def test_scatters_of_rows(tmp_path, kind, how, shape):
    random = np.random.default_rng(1)
    specs = {"i": ("i8", [None, None]), "x": ("f4", [None, None, 3])}
    op_type = f"{kind}Scatter{how}"
    twins = twins_that_write(tmp_path, op_type, numbers(random, shape), specs, Tindices="i8")
    for i in ([[4, 0], [4, 2]], [[1]], np.empty((0, 2)), [[shape[0]]], [[-1, 0]], [[3, 4, 3]]):
        twins(i=np.int64(i), x=numbers(random, (*np.shape(i), 3)))
        twins("get")


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize("shape", SHAPES)
def test_a_scatter_of_one_number(tmp_path, any_way, shape):
    specs = {"i": ("i4", [None]), "x": ("i4", [])}
    first = np.ones(shape, "i4")
    twins = twins_that_write(tmp_path, "ResourceScatterAdd", first, specs, Tindices="i4")
    for i in ([1, 1, 4], [], [-7]):
        twins(i=np.int32(i), x=np.int32(5))
        twins("get")


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("how", ["Update", "Add", "Sub", "Min", "Max"])
@pytest.mark.parametrize(("kind", "depth"), [("Resource", 1), ("Resource", 2), ("", 2)])
def test_scatters_by_coordinates(tmp_path, kind, depth, how, shape):
    random, inner = np.random.default_rng(2), shape[depth:]
    specs = {"i": ("i4", [None, depth]), "x": ("f4", [None, *inner])}
    op_type = f"{kind}ScatterNd{how}"
    twins = twins_that_write(tmp_path, op_type, numbers(random, shape), specs, Tindices="i4")
    for i in ([[4, 0], [1, 2], [4, 0]], [[shape[0], 0]], [[0, 1]]):
        coordinates = np.int32(i)[:, :depth]
        twins(i=coordinates, x=numbers(random, (len(i), *inner)))
        twins("get")


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize("kind", ["Resource", ""])
@pytest.mark.parametrize("rows", [5, 60_000])
def test_an_assignment_to_a_slice(tmp_path, any_way, kind, rows):
    random = np.random.default_rng(3)
    specs = dict.fromkeys("abc", ("i4", [2])) | {"x": ("f4", [None])}
    attrs = {"Index": "i4", "shrink_axis_mask": {"i": 1}}
    first = numbers(random, (rows, 6))
    twins = twins_that_write(tmp_path, f"{kind}StridedSliceAssign", first, specs, **attrs)
    for row, start, stop, step in [
        (1, 0, 6, 2),
        (-1, 5, 2, -1),
        (rows, 0, 3, 1),
        (-rows - 1, 0, 3, 1),
    ]:
        bounds = np.int32([[row, start], [row + 1, stop], [1, step]])
        twins(**dict(zip("abc", bounds, strict=True)), x=numbers(random, 3))
        twins("get")


def test_a_failed_call_writes_nothing(tmp_path, any_way):
    saved = Stateful()
    count, table = saved.variable(np.float32(0)), saved.variable(np.zeros(400_000, "f4"))
    i = saved.input("i", "i4", [None])
    saved.then("AssignAddVariableOp", count, np.float32(1), dtype="f4")
    saved.then("ResourceScatterAdd", table, i, np.float32(1), dtype="f4", Tindices="i4")
    saved.then("Gather", np.float32([1, 2]), i, Tparams="f4", Tindices="i4")
    saved.sign([i], [saved.read(count)])
    saved.sign([], [saved.read(count), saved.read(table)], "get")
    model = tfcy.load(saved.save(tmp_path), backend="compiled")
    for bad in ([0, 2], [0, -1]):
        with pytest.raises(errors.InvalidArgumentError):
            model(np.int32(bad))
    assert model(np.int32([1, 1]))["y0"] == 1
    assert model(np.int32([]))["y0"] == 2
    counted, rows = model.signatures["get"]().values()
    assert (counted, rows[:3].tolist(), rows.sum()) == (2, [0, 2, 0], 2)


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize("seed", range(12))
def test_reads_see_writes_in_the_order_of_control_edges(tmp_path, seed):
    random, saved = np.random.default_rng(seed), Stateful()
    shape = [(4, 2), (600, 2), (140_000, 2)][seed % 3]
    variables = [saved.variable(numbers(random, shape)) for _ in range(3)]
    x, i = saved.input("x", "f4", [None, 2]), saved.input("i", "i4", [None])
    types = {"dtype": "f4", "Tindices": "i4"}
    for name in ("serving_default", "other", "reader"):
        values = [x]
        for _ in range(7):
            variable, other = map(str, random.choice(variables, 2))
            action = random.choice(
                5, p=[0.5, 0, 0.4, 0.05, 0.05] if name != "reader" else [1, 0, 0, 0, 0]
            )
            if action == 0:
                values.append(saved.then("ResourceGather", variable, i, **types))
            elif action == 2:
                op_type = f"ResourceScatter{random.choice(['Add', 'Max', 'Sub'])}"
                saved.then(op_type, variable, i, str(random.choice(values)), **types)
            else:
                op_type = "AssignVariableOp" if action == 3 else "AssignSubVariableOp"
                saved.then(op_type, variable, saved.read(other), dtype="f4")
        saved.sign([x, i], [*values[1:], saved.then("VarIsInitializedOp", variable)], name)
    twins = Twins(saved.save(tmp_path))
    for _ in range(12):
        rows = random.integers(4)
        inputs = {"x": numbers(random, (rows, 2)), "i": random.integers(0, 4, rows, np.int32)}
        twins(str(random.choice(list(saved.signatures))), **inputs)


@pytest.mark.needs_tensorflow
def test_a_reference_variable_is_read_when_its_value_is_used(tmp_path):
    saved = Stateful()
    variable = saved.variable(np.float32([1, 2]), is_reference=True)
    alias = saved.then("Identity", variable, T="f4")
    before = saved.then("Neg", alias, T="f4")
    saved.then("AssignAdd", variable, before_twice := saved.add("Square", before, T="f4"), T="f4")
    saved.sign([], [before, before_twice, saved.then("Neg", alias, T="f4"), alias])
    view = saved.then("Reshape", variable, np.int32([2, 1]), T="f4")
    saved.then("AssignAdd", variable, np.float32([1, 1]), T="f4")
    saved.sign([], [saved.then("Neg", view, T="f4")], "view")
    saved.sign([], [saved.add("IsVariableInitialized", variable, dtype="f4")], "ask")
    twins = Twins(saved.save(tmp_path))
    for name in ("serving_default", "ask", "serving_default"):
        twins(name)
    assert is_alone(twins.ours)
    with pytest.raises(errors.UnimplementedError, match="may see a later write"):
        twins.ours.signatures["view"]()


@pytest.mark.needs_tensorflow
def test_variables_that_are_no_plain_arrays_can_be_read(tmp_path):
    saved = Stateful()
    words = saved.variable(np.array([b"a", b"b" * 40], object))
    others = saved.variable(np.float32([1, 2]), [None]), saved.variable(np.zeros((0, 2), "f4"))
    saved.sign([], [saved.read(words, "O"), *map(saved.read, others)])
    twins = Twins(saved.save(tmp_path))
    twins()
    twins.ours.session  # noqa: B018 (it hands the model over)
    twins(stays_alone=False)


def check_recorded_calls(path):
    model = tfcy.load(path)
    for name, inputs, expected in pickle.loads(path.with_suffix(".pickle").read_bytes()):
        assert model.signatures[name].backend == "compiled"
        expected = {
            key: np.asarray(x, object if isinstance(x, bytes) else None)
            for key, x in expected.items()
        }
        assert_same(model.signatures[name](inputs), expected, rtol=1e-4, atol=1e-5)
    return model


@pytest.fixture(scope="module")
def exported(made_once):
    return made_once("resources", lambda folder: run_script("tests/oracle/resources.py", folder))


@pytest.mark.slow
def test_exported_models_need_no_tensorflow(exported, tmp_path):
    code = """
        from pathlib import Path
        from tests.standalone.test_writes import check_recorded_calls
        os.environ["TFCY_CACHE_DIR"] = sys.argv[2]
        for path in [*Path(sys.argv[1]).glob("*.pickle")] * 2:
            check_recorded_calls(path.with_suffix(""))
    """
    run_without_tensorflow(code, str(exported), str(tmp_path))


@pytest.mark.needs_tensorflow
@pytest.mark.slow
def test_exported_models_go_on_in_a_copy_and_in_a_session(exported, tmp_path):
    for path, freeze in zip(sorted(exported.glob("*.pickle")), itertools.cycle([False, True])):
        model = tfcy.load(path.with_suffix(""), freeze=freeze)
        calls = pickle.loads(path.read_bytes())
        for number, (name, inputs, expected) in enumerate(calls):
            if number == len(calls) // 3:
                model.write_frozen(tmp_path / "frozen.pb")
                model = tfcy.load(tmp_path / "frozen.pb", freeze=freeze, backend="compiled")
                assert is_alone(model), path.name
            if number == len(calls) // 2:
                model.session  # noqa: B018 (it hands the model over)
            assert_same(model.signatures[name](inputs), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["counter", "dtln"])
def test_other_peoples_stateful_models_need_no_tensorflow(name):
    shared_model(name)
    code = """
        from tests.models.test_reference_models import check_calls
        assert check_calls(sys.argv[1]) == {"compiled"}
    """
    run_without_tensorflow(code, name)
