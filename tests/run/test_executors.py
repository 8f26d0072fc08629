"""`executor="auto"` is fast where that is safe, and never hangs or drops a timeout."""

import numpy as np
import pytest

import tfcy
from tests.support import (
    DIGITS,
    const,
    invalid,
    op,
    placeholder,
    queue,
    resource_variable,
    run_python,
    slow_product,
    unary,
)
from tfcy import errors, protos


def chain(graph, length):
    x = y = placeholder(graph)
    for _ in range(length):
        y = op("Tanh", y)
    return y, x


def test_what_auto_chooses(oracle):
    graph = tfcy.Graph.load(oracle / "switches.pb")
    session = tfcy.Session(graph)

    def choice(fetches, *feeds, **options):
        return session.make_callable(fetches, feeds, **options).executor

    assert session.executor == "auto"
    assert choice(*chain(graph, 3)) == "single"
    assert choice(*chain(graph, 3), timeout=5) == "pool"
    assert choice(*chain(graph, 300)) == "single"
    y = x = placeholder(graph, shape=[2, 2])
    for _ in range(50):
        y = op("MatMul", y, x)
    assert choice(y, x) == "pool"
    assert choice(resource_variable(graph, [])[1]) == "inline"
    assert choice(op("VariableV2", graph=graph, shape=[], dtype="f4")) == "inline"
    assert choice("branch:0", "x:0") == "inline"
    assert choice("loop:0", "x:0") == "pool"
    assert choice(queue(graph)[2]) == "pool"
    assert session.run(["branch:0", "loop:0"], {"x:0": 3}) == [9, 3]


def test_what_auto_chooses_for_models(oracle):
    assert tfcy.load(DIGITS).default_signature.executor == "single"
    signatures = tfcy.load(oracle / "control_flow").signatures
    assert (signatures["branch"].executor, signatures["count"].executor) == ("inline", "pool")


@pytest.mark.parametrize("executor", ["single", "inline", "pool"])
def test_the_choice_can_be_overridden(executor):
    negate = unary("Neg", executor=executor)
    assert (negate.executor, negate(1)) == (executor, -1)
    assert tfcy.load(DIGITS, executor=executor).default_signature.executor == executor


def test_single_refuses_what_it_would_hang_or_fail_on(oracle):
    graph = tfcy.Graph.load(oracle / "switches.pb")
    session = tfcy.Session(graph, executor="single")
    for fetch, words in [
        (queue(graph)[1:], "queues"),
        ("branch:0", "control flow"),
        (op("VariableV2", graph=graph, shape=[], dtype="f4"), "reference variables"),
    ]:
        with invalid(f"executor='single' cannot run.*{words}"):
            session.run(fetch)
    with invalid("one device"):
        tfcy.Session(graph, executor="single", config=protos.ConfigProto(device_count={"CPU": 2}))
    with invalid("a loop with a timeout"):
        tfcy.load(oracle / "control_flow", executor="single", timeout=1).signatures["count"](1)


def test_a_graph_that_outgrows_the_single_executor():
    code = """
        x = placeholder(graph := tfcy.Graph())
        handle, read = resource_variable(graph, [])
        session = tfcy.Session(graph)
        assert session.run(op("Neg", x), {x: 1}) == -1
        session.run(op("AssignVariableOp", handle, x), {x: 10})

        item, enqueue, dequeue = queue(graph)
        add = op("AssignAddVariableOp", handle, dequeue)
        session.run([add, enqueue], {item: 5})
        assert session.run(read) == 15

        link = dict(tensor_name="t", send_device_incarnation=1)
        link["send_device"] = link["recv_device"] = session.list_devices()[0].name
        received = op("Recv", graph=graph, tensor_type="f4", **link)
        assert session.run([received, op("Send", x, **link)], {x: 7}) == [7, None]
    """
    run_python(code, timeout=60)


def test_a_loaded_model_whose_graph_grows():
    model = tfcy.load(DIGITS)
    item, enqueue, dequeue = queue(model.graph)
    assert model.session.run([dequeue, enqueue], {item: 5}) == [5, None]
    handle = next(o for o in model.graph.get_operations() if o.type == "VarHandleOp").outputs[0]
    weights = op("ReadVariableOp", handle, dtype="f4")
    assert model.session.run(weights, timeout=30).any()
    with pytest.raises(errors.FailedPreconditionError, match="executor='pool'"):
        model.session.run([weights, dequeue])
    with pytest.warns(RuntimeWarning, match="executor='inline'"):
        model.session.run(weights, options=protos.RunOptions(trace_level=1))


def test_a_random_stream_goes_on_whatever_the_route():
    draw = op("RandomUniform", const(tfcy.Graph(), [4], "i4"), dtype="f4", seed=1, seed2=2)
    plain, mixed = tfcy.Session(draw.graph), tfcy.Session(draw.graph)
    expected = [plain.run(draw), plain.run(draw)]
    np.testing.assert_equal([mixed.run(draw), mixed.run(draw, timeout=30)], expected)


def test_no_way_to_give_a_timeout_is_ignored(oracle):
    code = """
        import sys
        protos, expired = tfcy.protos, pytest.raises(tfcy.errors.DeadlineExceededError)
        graph = tfcy.Graph.load(Path(sys.argv[1], "switches.pb"))
        config = protos.ConfigProto(operation_timeout_in_ms=20, inter_op_parallelism_threads=-1)
        options = protos.RunOptions(timeout_in_ms=20, inter_op_thread_pool=-1)
        for fetch, feeds in [("loop:0", {"x:0": np.inf}), (queue(graph)[2], {})]:
            for executor in ("auto", "inline", "pool"):
                for settings, arguments in [
                    ({}, {"timeout": 0.02}),
                    ({}, {"options": options}),
                    ({"timeout": 0.02}, {}),
                    ({"config": config}, {}),
                ]:
                    with expired:
                        session = tfcy.Session(graph, executor=executor, **settings)
                        session.run(fetch, feeds, **arguments)
        with expired:
            tfcy.load(Path(sys.argv[1], "control_flow"), timeout=0.02).signatures["count"](np.inf)
    """
    run_python(code, oracle, timeout=60)
    run_python(code, oracle, timeout=60, env={"TF_NUM_INTEROP_THREADS": "-1"})


@pytest.mark.parametrize("executor", ["auto", "single"])
def test_a_timeout_on_plain_compute_is_reported(executor):
    y, x = slow_product(tfcy.Graph())
    with pytest.raises(errors.DeadlineExceededError):
        tfcy.Session(y.graph, executor=executor).run(y, {x: 1}, timeout=0.001)


@pytest.mark.parametrize("executor", ["auto", "inline"])
def test_a_long_loop_of_asynchronous_ops_does_not_exhaust_the_stack(oracle, executor):
    code = """
        import sys
        model = tfcy.load(sys.argv[1], executor=sys.argv[2])
        assert model.signatures["compiled_loop"](30_000)["y"] == 30_000
    """
    run_python(code, oracle / "control_flow", executor)


def test_fetching_from_inside_control_flow_raises(oracle):
    code = """
        import sys
        session = tfcy.Session(tfcy.Graph.load(sys.argv[1]))
        for fetch in ("cond/inner:0", "while/next:0"):
            with pytest.raises(tfcy.errors.InvalidArgumentError):
                session.run(fetch, {"x:0": 3 if "while" in fetch else -3})
    """
    run_python(code, oracle / "switches.pb", timeout=60)


@pytest.mark.parametrize("executor", ["single", "inline", "pool"])
def test_every_executor_flushes_denormals_and_leaves_the_callers_mode(executor):
    tiny = np.float32([1e-20])
    assert unary("Square", executor=executor)(tiny) == 0
    assert (tiny * tiny).view(np.int32) > 0
