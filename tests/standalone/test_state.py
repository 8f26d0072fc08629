"""The state of a model without a session, under threads, signals, forks and the handover."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfcy
from tests.standalone.processes import run_without_tensorflow
from tests.standalone.saved import Stateful, is_alone
from tests.support import counting_copies, wait_for
from tfcy import errors
from tfcy._cpu import linking

MATRIX = np.random.default_rng(0).normal(size=(64, 48)).astype("f4")
ROWS = 300_000


def write_model(folder):
    """Write a model that counts its calls in three variables, after `x` steps of a slow loop."""
    saved = Stateful()
    count, matrix = saved.variable(np.int64(0)), saved.variable(MATRIX)
    table = saved.variable(np.zeros(ROWS, "i8"))
    x, one = saved.input("x", "f4", [None, 64]), np.int64(1)
    steps = saved.input("steps", "i8", [])

    def read_row():
        return saved.then("ResourceGather", table, np.int32(7), dtype="i8", Tindices="i4")

    def advance():
        saved.then("AssignAddVariableOp", count, one, dtype="i8")
        saved.then("ResourceScatterAdd", table, np.int32([7]), one, dtype="i8", Tindices="i4")
        return saved.read(count, "i8")

    saved.sign([], [advance()])
    frame = {"frame_name": {"s": b"loop"}, "T": "i8"}
    counted = advance()
    merge = saved.add("Merge", saved.then("Enter", steps, **frame), "next", T="i8", N={"i": 2})
    step = saved.add("Enter", one, is_constant={"b": True}, **frame)
    goes_on = saved.add("LoopCond", saved.add("NotEqual", merge, step, T="i8"))
    switch = saved.add("Switch", merge, goes_on, T="i8")
    saved.op("next", "NextIteration", saved.add("Sub", f"{switch}:1", step, T="i8"), T="i8")
    saved.sign([steps], [counted, saved.add("Exit", switch, T="i8")], "slow")
    saved.sign([], [saved.read(count, "i8"), read_row()], "get")
    saved.sign([x], [saved.add("MatMul", x, saved.read(matrix), T="f4")], "product")
    saved.then("AssignAddVariableOp", matrix, saved.read(matrix), dtype="f4")
    saved.sign([x], [saved.add("MatMul", x, saved.read(matrix), T="f4")], "double")
    return saved.save(folder)


@pytest.fixture
def path(tmp_path):
    return write_model(tmp_path / "model")


def load(path, **options):
    return tfcy.load(path, backend="compiled", **options)


def count_of(model):
    count, row = model.signatures["get"]().values()
    assert count == row
    return count.item()


def test_concurrent_calls_lose_no_update(path):
    model = load(path)
    slow = model.signatures["slow"]

    def call(i):
        count_of(model)
        return (slow(2000) if i % 2 else model())["y0"].item()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(call, range(400))) == list(range(1, 401))
    assert count_of(model) == 400


@pytest.mark.needs_tensorflow
@pytest.mark.parametrize("freeze", [False, True])
def test_the_handover_neither_loses_nor_repeats_a_call(path, freeze):
    model, seen, stop = load(path, freeze=freeze), [], threading.Event()

    def call(function):
        while not stop.is_set():
            seen.append(function()["y0"].item())

    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(call, x) for x in (model, lambda: model.signatures["slow"](3000))]
        try:
            wait_for(lambda: len(seen) > 20)
            model.session  # noqa: B018 (it hands the model over)
            before = len(seen)
            wait_for(lambda: len(seen) > before + 5)
        finally:
            stop.set()
    assert [future.result() for future in calls] == [None, None]
    # In a session, a call may read the count after another has added to it.
    assert len(seen) == max(seen) == model.signatures["get"]()["y0"]


def test_a_call_that_times_out_writes_nothing(path):
    model = load(path, timeout=0.2)
    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(model.signatures["slow"], 0) for _ in range(2)]:
            assert isinstance(future.exception(), errors.DeadlineExceededError)
    assert model()["y0"] == count_of(model) == 1


def test_signals_forks_and_closing(path):
    code = """
        import signal
        from concurrent.futures import ThreadPoolExecutor
        from tests.standalone.test_state import count_of, load
        model = load(sys.argv[1])
        slow = model.signatures["slow"]
        slow(1), model()

        def write_and_interrupt(*_):
            assert model()["y0"] == 3
            raise KeyboardInterrupt

        def alarm(handler):
            signal.signal(signal.SIGALRM, handler)
            signal.setitimer(signal.ITIMER_REAL, 0.05)

        alarm(write_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            slow(0)
        assert count_of(model) == 3

        def in_the_child():
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            assert model()["y0"] == count_of(model) == 4

        with ThreadPoolExecutor(1) as pool:
            endless = pool.submit(slow, 0)
            time.sleep(0.2)
            alarm(signal.default_int_handler)
            with pytest.raises(KeyboardInterrupt):
                slow(0)
            in_child(in_the_child)
            assert count_of(model) == 3
            model.close()
            assert isinstance(endless.exception(), tfcy.errors.OpError)
        with pytest.raises(tfcy.errors.UnusableSessionError):
            model()
        del endless
    """
    run_without_tensorflow(code, str(path))


@pytest.mark.needs_tensorflow
def test_results_and_copies_do_not_share_the_state(path, tmp_path):
    model = load(path)
    assert pickle.loads(pickle.dumps(model))()["y0"] == 1
    model()["y0"][...] = 50
    model.signatures["get"]()["y0"][...] = 60
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(model)
    model.write_frozen(tmp_path / "frozen.pb")
    assert model()["y0"] == 2
    copy = load(tmp_path / "frozen.pb")
    assert is_alone(copy)
    assert (count_of(copy), copy()["y0"], count_of(model)) == (1, 2, 2)
    model.session  # noqa: B018 (it hands the model over)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(model)


def test_a_call_whose_output_does_not_fit_writes_nothing(path):
    double, x = load(path).signatures["double"], np.eye(64, dtype="f4")
    with pytest.raises(errors.InvalidArgumentError, match="but the output has"):
        double.run(x, out={"y0": np.empty((3, 48), "f4")})
    double.run(x, out={"y0": (out := np.empty_like(MATRIX))})
    np.testing.assert_array_equal(out, MATRIX * 2)


@pytest.mark.needs_tensorflow
def test_a_profile_leaves_the_state_as_it_was(path):
    model = load(path)
    assert {op.backend for op in model.default_signature.profile()} == {"compiled"}
    model.signatures["double"].profile(np.zeros((0, 64), "f4"))
    assert not model._context.may_have_changed
    model()
    model.session  # noqa: B018 (it hands the model over)
    model.default_signature.profile()
    assert count_of(model) == 1


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("shares", [False, True])
def test_packed_weights_follow_a_write(path, monkeypatch, precision, shares):
    monkeypatch.setattr(linking, "_share", np.copy if shares else None)
    model, x = load(path, precision=precision), np.eye(64, dtype="f4")
    product, double = model.signatures["product"], model.signatures["double"]
    for factor in (1, 2, 4):
        np.testing.assert_allclose(product(x)["y0"] / factor, MATRIX, atol=0.05)
        np.testing.assert_array_equal(double(x)["y0"], MATRIX * factor * 2)
    assert (product.precision, double.precision) == (precision, "float32")
    assert is_alone(model)


def test_a_scatter_copies_its_variable_only_while_something_else_holds_it(path):
    model = tfcy.load(path)
    context = model._context
    [table] = (key for key, item in context.state.variables.items() if item.shape == (ROWS,))
    with counting_copies() as copied:
        for count in (1, 2, 3):
            assert model()["y0"] == count_of(model) == count
    assert copied.bytes < ROWS
    held = context.read_variable(table)
    model()
    assert (held[7], count_of(model), is_alone(model)) == (3, 4, True)


@pytest.mark.needs_tensorflow
def test_tensorflow_gets_a_small_write_that_would_copy_a_large_variable(tmp_path):
    saved = Stateful()
    table = saved.variable(np.zeros(ROWS, "f4"), is_reference=True)
    saved.then("ScatterAdd", table, np.int32([7]), np.float32([2]), T="f4", Tindices="i4")
    saved.sign([], [saved.then("Gather", table, np.int32(7), Tparams="f4", Tindices="i4")])
    for backend, is_compiled in (("auto", False), ("compiled", True)):
        model = tfcy.load(saved.save(tmp_path), backend=backend)
        assert (model()["y0"], model()["y0"], is_alone(model)) == (2, 4, is_compiled)
