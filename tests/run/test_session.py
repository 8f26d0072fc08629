import collections
import pickle
import threading
import time

import numpy as np
import pytest

import tfcy
from tests.support import (
    const,
    floats,
    invalid,
    op,
    placeholder,
    resource_variable,
    run_python,
    slow_product,
    unary,
)
from tfcy import errors, protos

Pair = collections.namedtuple("Pair", "first second")


def negation(shape=None, **options):
    x = placeholder(tfcy.Graph(), shape=shape)
    return tfcy.Session(x.graph, **options), x, op("Neg", x, name="y")


def test_results_take_the_shape_of_the_fetches():
    session, x, y = negation()
    fetches = {"a": [y, "y:0", "y"], "b": Pair(x, (y.op,)), "c": collections.OrderedDict(z=y, e=[])}
    for _ in range(2):
        result = session.run(fetches, {"x:0": 2})
        assert result == {"a": [-2, -2, None], "b": (2, (None,)), "c": {"z": -2, "e": []}}
        assert (type(result["b"]), type(result["c"])) == (Pair, collections.OrderedDict)
    assert session.run([]) == []
    assert session.run((y,), {x: 1}) == (-1,)
    assert session.run([y], {x: 1}) == [-1]
    assert session.run(y, {y: 5}) == 5


def test_nested_feeds_and_many_ports():
    graph = tfcy.Graph()
    feeds = tuple(placeholder(graph) for _ in range(50))
    results = tfcy.Session(graph).run([op("Neg", x) for x in feeds], {feeds: tuple(range(50))})
    assert results == [-i for i in range(50)]


def test_a_plan_is_made_once():
    session, x, y = negation()
    made = []
    original = session.make_callable
    session.make_callable = lambda *arguments: made.append(1) or original(*arguments)
    assert [session.run({"y": y}, {x: i})["y"] for i in range(3)] == [0, -1, -2]
    assert len(made) == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            lambda x, y: (y, {x: np.ones((4, 5))}),
            r"feed 'x:0': expected shape \(2, None\), got \(4",
        ),
        (lambda x, y: (y, {x: np.ones(2, "f4")}), r"expected shape \(2, None\), got \(2,\)"),
        (lambda x, y: (y, {}), "must feed a value for placeholder tensor 'x'"),
        (lambda x, y: (y, {"typo:0": 1}), "no op named 'typo'"),
        (lambda x, y: (y, {x: 1, "x:0": 1}), "'x:0' is fed more than once"),
        (lambda x, y: (y, {x: y}), "'y:0' has no value.*input_map"),
        (lambda x, y: (y, [x]), "feed_dict must be a dict"),
        (lambda x, y: (y, {negation()[1]: 1}), "a feed, 'x:0', belongs to another graph"),
        (lambda x, y: (negation()[2], {}), "a fetch, 'y:0', belongs to another graph"),
        (lambda x, y: (negation()[2].op, {}), "another graph"),
        (lambda x, y: ([y, None], {}), "a fetch must be.*got NoneType"),
        (lambda x, y: (np.ones(2), {}), "a fetch must be.*got numpy.ndarray"),
        (lambda x, y: ("y:1", {}), "has 1 output"),
        (lambda x, y: (y, {}, b"\xff"), "not a serialized RunOptions"),
        (lambda x, y: (y, {}, None, b""), "run_metadata must be"),
    ],
)
def test_mistakes_are_named(arguments, words):
    session, x, y = negation([2, None])
    with invalid(words):
        session.run(*arguments(x, y))
    assert session.run(y, {x: [[1], [2]]}).tolist() == [[-1], [-2]]


def test_fetches_that_hold_themselves():
    endless = []
    endless.append(endless)
    with invalid("nested deeper"):
        negation()[0].run(endless)


def test_a_result_of_too_high_a_rank():
    x = placeholder(graph := tfcy.Graph())
    with pytest.raises(errors.UnimplementedError, match="rank 70"):
        tfcy.Session(graph).run(op("Reshape", x, const(graph, [1] * 70, "i4")), {x: 1})


def test_unset_variables_raise():
    graph = tfcy.Graph()
    for read in (
        op("VariableV2", graph=graph, shape=[2], dtype="f4"),
        resource_variable(graph, [])[1],
    ):
        with pytest.raises(errors.FailedPreconditionError):
            tfcy.Session(graph).run(read)


def test_pruned_placement_gets_past_an_op_without_a_kernel():
    session, x, y = negation()
    unplaceable = op("BoostedTreesBucketize", [x], [x])
    with invalid("BoostedTreesBucketize"):
        session.run(unplaceable, {x: [1]})
    config = protos.ConfigProto(graph_options={"place_pruned_graph": True})
    assert tfcy.Session(x.graph, config=config).run(y, {x: 1}) == -1


def test_callables():
    session, x, y = negation()
    fetches = [y]
    step = session.make_callable(fetches, ["x"])
    fetches.clear()
    del session
    assert step(1) == step.__call__(1) == [-1]
    with invalid(r"expected 1 value\(s\) \(feed 'x:0'\), got 2"):
        step(1, 2)
    with pytest.raises(TypeError):
        step(x=x)


def test_run_batch_gives_what_single_calls_give():
    negate = unary("Neg")
    requests = [(floats(n),) for n in (3, 0, 50_000)] + [[np.ones(7)], ([1, 2],)]
    np.testing.assert_equal(negate.run_batch(iter(requests)), [negate(*r) for r in requests])
    assert negate.run_batch([]) == []
    with invalid("item 0 of the batch: expected a tuple"):
        negate.run_batch([floats(1)])


def counter():
    x = placeholder(graph := tfcy.Graph(), shape=[])
    handle, read = resource_variable(graph, [])
    add = op("AssignAddVariableOp", handle, op("CheckNumerics", x, message="bad"))
    session = tfcy.Session(graph)
    session.run(op("AssignVariableOp", handle, const(graph, 0)))
    return session.make_callable([add, op("Neg", x)], [x]), session.make_callable(read)


@pytest.mark.parametrize(("bad", "words", "total"), [([1], "shape", 0), (np.nan, "NaN", 2)])
def test_run_batch_says_which_item_failed(bad, words, total):
    add, read = counter()
    one = floats(2)[1:].reshape(())
    with invalid(f"(?s)item 2 of the batch: .*{words}") as caught:
        add.run_batch([(one,), (1,), (bad,), (floats(1).reshape(()),), (1,)])
    assert caught.value.index == pickle.loads(pickle.dumps(caught.value)).index == 2
    assert read() == total


def test_other_threads_run_during_a_call():
    y, x = slow_product(tfcy.Graph())
    step = tfcy.Session(y.graph).make_callable(y, [x])
    value = floats(1).reshape(())
    for call in (lambda: step(value), lambda: step.run_batch([(value,)])):
        before = tfcy.stats().pinned_arrays
        thread = threading.Thread(target=call)
        thread.start()
        # The feed is pinned only while the run is under way.
        seen = False
        while thread.is_alive():
            seen |= tfcy.stats().pinned_arrays > before
            time.sleep(0.001)
        assert seen


def test_threads_share_a_session_while_its_graph_grows():
    session, x, y = negation()
    step = session.make_callable(y, [x])
    wrong = []

    def work(number):
        own = op("Mul", x, const(x.graph, number))
        for i in range(300):
            value = np.full((16, 20_000)[i % 50 == 0], number * 1000 + i, np.float32)
            results = [step(value), *step.run_batch([(value,)] * 2), session.run(y, {x: value})]
            if (np.array(results) != -value).any() or session.run(own, {x: 2}) != 2 * number:
                wrong.append((number, i))
        wrong.append("done")

    threads = [threading.Thread(target=work, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == ["done"] * 8


def test_run_options_and_metadata():
    session, x, y = negation()
    metadata = protos.RunMetadata()
    options = protos.RunOptions(trace_level="SOFTWARE_TRACE", output_partition_graphs=True)
    assert session.run(y, {x: 1}, options, metadata) == -1
    assert "y" in [node.node_name for node in metadata.step_stats.dev_stats[0].node_stats]
    assert len(metadata.partition_graphs) == 1


def test_devices():
    config = protos.ConfigProto(device_count={"CPU": 2})
    session, x, y = negation(config=config.SerializeToString())
    cpus = [device for device in session.list_devices() if device.device_type == "CPU"]
    assert [device.name[-5:] for device in cpus] == ["CPU:0", "CPU:1"]
    there = x.graph.add_op("Neg", [y], device="/device:CPU:1").outputs[0]
    assert session.run(there, {x: 3}) == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"intra_op_threads": -1}, "intra_op_threads must be"),
        ({"inter_op_threads": 10**6}, "inter_op_threads must be"),
        ({"inter_op_threads": "2"}, "inter_op_threads must be"),
        ({"executor": "fast"}, "executor must be one of"),
        ({"config": {}}, "expected a ConfigProto"),
        ({"timeout": 0}, "positive number"),
        ({"timeout": float("nan")}, "positive number"),
        ({"target": 5}, "target must be a str"),
    ],
)
def test_bad_session_options(options, words):
    with invalid(words):
        tfcy.Session(tfcy.Graph(), **options)


def test_thread_counts_are_honoured():
    code = """
        import os, warnings
        warnings.simplefilter("error")
        def threads_added(**options):
            before = len(os.listdir("/proc/self/task"))
            sessions.append(tfcy.Session(tfcy.Graph(), **options))
            return len(os.listdir("/proc/self/task")) - before
        sessions = []
        threads_added(intra_op_threads=1)
        assert threads_added(intra_op_threads=5) == 5
        assert threads_added(intra_op_threads=1, inter_op_threads=7) == 8
    """
    run_python(code)


def test_a_count_that_cannot_be_honoured_warns():
    code = """
        tfcy.Session(tfcy.Graph())
        with pytest.warns(RuntimeWarning, match="intra_op_threads=77.*TF_OVERRIDE_GLOBAL"):
            tfcy.Session(tfcy.Graph(), intra_op_threads=77)
    """
    run_python(code)


def test_a_calling_thread_config_does_not_shrink_the_shared_pool():
    code = """
        import sys
        config = tfcy.protos.ConfigProto(inter_op_parallelism_threads=int(sys.argv[1]))
        session = tfcy.Session(tfcy.Graph(), config=config)
        print(session.executor, len(os.listdir("/proc/self/task")))
    """
    inline, usual = (run_python(code, count).stdout.split() for count in ("-1", "0"))
    assert (inline[0], inline[1]) == ("inline", usual[1])


def test_errors_follow_the_status_codes():
    classes = [getattr(errors, name) for name in errors.__all__ if name != "OpError"]
    assert sorted(cls.error_code for cls in classes) == list(range(1, 17))
    assert all(issubclass(cls, errors.OpError) for cls in classes)
    assert issubclass(errors.InvalidArgumentError, ValueError)
