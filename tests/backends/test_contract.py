"""What the compiled back end must keep: docs/guide/compiled.md has the same list."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

import tfcy
from tests.backends.support import Compiled, assert_same_bits, compiled, plain_session
from tests.support import (
    DIGITS,
    assert_same,
    const,
    counting_copies,
    floats,
    invalid,
    op,
    placed,
    placeholder,
    resource_variable,
    run_python,
    slow_product,
    wait_for,
    write_graph,
)
from tfcy import errors, protos
from tfcy._compiler import simplifying
from tfcy._cpu.program import instruction_sets

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def network(graph, sizes):
    x = y = placeholder(graph, shape=[None, sizes[0]])
    for before, after in pairwise(sizes):
        y = op("MatMul", y, const(graph, normal(before, after) / before**0.5))
        y = op("Tanh", op("BiasAdd", y, const(graph, normal(after))))
        y = op("Sub", y, op("Mean", y, const(graph, 1, "i4"), keep_dims=True))
    return op("Softmax", y), x


def test_a_division_stays_one_and_two_ops_round_twice(isa):
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    fetches = [op("RealDiv", x, const(graph, 41)), op("AddV2", op("Mul", x, x), const(graph, -1))]
    values = np.concatenate([np.arange(1000, dtype=np.float32) * 41, 1 + normal(1000) / 100])
    quotients, sums = compiled(fetches, [x])(values)
    assert_same_bits(quotients[:1000], np.arange(1000, dtype=np.float32))
    assert_same_bits(sums, values * values - 1)
    assert (sums != (values.astype(float) ** 2 - 1).astype(np.float32))[1000:].any()


def test_nan_passes_through_relu_and_maxima(isa):
    x = placeholder(graph := tfcy.Graph(), shape=[None, 40])
    dense = op("BiasAdd", op("MatMul", x, const(graph, np.zeros((40, 3)))), const(graph, [1] * 3))
    fetches = [
        op("Relu", dense),
        op("Max", op("Relu6", x), const(graph, 1, "i4")),
        op("Softmax", x),
    ]
    values = normal(41, 40)
    values[range(40), range(40)] = np.nan
    for result in compiled(fetches, [x])(values):
        assert np.isnan(result[:40]).all()
        assert not np.isnan(result[40]).any()


def test_denormals_flush_on_every_thread_and_the_callers_mode_stays(isa):
    x = placeholder(tfcy.Graph(), shape=[None])
    tiny = np.full(1 << 21, 1e-20, np.float32)
    squares, moved = compiled([op("Square", x), op("Identity", x)], [x])(tiny[: 1 << 19] ** 2)
    assert not squares.view(np.int32).any()
    assert moved.view(np.int32).all()
    assert not compiled([op("Square", x)], [x])(tiny)[0].view(np.int32).any()
    assert (tiny * tiny).view(np.int32).all()


def failing_calls():
    graph = tfcy.Graph()
    x, y = (placeholder(graph, shape=[None], name=name) for name in "xy")
    i = placeholder(graph, np.int32, [None], "i")
    is_positive = op("All", op("Greater", x, const(graph, 0)), const(graph, 0, "i4"))
    check = op("Assert", is_positive, [const(graph, "not positive", object), x])
    gathered = op("GatherV2", const(graph, [1, 2]), i, const(graph, 0, "i4"))
    good = {x: [1, 2], y: [3, 4], i: [1, 1]}
    return [
        (gathered, good, {i: [0, 2]}),
        (gathered, good, {i: [-1]}),
        (op("Neg", x, after=[check]), good, {x: [1, -1]}),
        (op("AddV2", x, y), good, {y: [1, 2, 3]}),
        (op("Reshape", x, const(graph, [-1, 2], "i4")), good, {x: [1, 2, 3]}),
        (op("FloorDiv", i, i), good, {i: [0]}),
        (op("CheckNumerics", x, message="x"), good, {x: [np.inf]}),
        (op("EnsureShape", x, shape=[2]), good, {x: [1]}),
    ]


def test_errors_are_tensorflows():
    for fetch, good, bad in failing_calls():
        ours = tfcy.Session(fetch.graph, backend="compiled")
        theirs = tfcy.Session(fetch.graph, backend="tensorflow")
        with pytest.raises(errors.OpError) as expected:
            theirs.run(fetch, good | bad)
        with pytest.raises(type(expected.value)) as actual:
            ours.run(fetch, good | bad)
        assert str(actual.value) == str(expected.value)
        assert_same(ours.run(fetch, good), theirs.run(fetch, good))


def test_a_free_size_may_broadcast_and_tensorflow_answers_empty_calls():
    x, y = (placeholder(graph, shape=[None, 2]) for graph in [tfcy.Graph()] * 2)
    run = Compiled([op("AddV2", x, y)], [x, y])
    for rows, other, is_compiled in (
        (3, 3, True),
        (3, 1, True),
        (1, 5, True),
        (0, 0, False),
        (0, 1, False),
        (1, 1, True),
    ):
        assert_same(run(floats(rows, 2), floats(other, 2)), [floats(rows, 2) + floats(other, 2)])
        assert run.ran == is_compiled


@pytest.mark.filterwarnings("ignore:intra_op_threads")
@pytest.mark.parametrize("sizes", [(33, 70, 10), (600, 520, 300, 3)])
def test_a_rows_bits_depend_on_neither_its_batch_nor_the_threads(isa, sizes):
    y, x = network(graph := tfcy.Graph(), sizes)
    values = normal(333, sizes[0])
    [whole] = compiled([y], [x], intra_op_threads=1)(values)
    run = tfcy.Session(graph).make_callable(y, [x])
    assert_same_bits(run(values), whole)
    for rows in (1, 2, 3, 5, 7, 8, 64):
        assert_same_bits(run(values[9 : 9 + rows]), whole[9 : 9 + rows])
    requests = [(piece,) for piece in np.split(values, [1, 2, 5, 100])]
    assert_same_bits(np.concatenate(run.run_batch(requests, merge=True)), whole)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(run, [values] * 16):
            assert_same_bits(result, whole)


def test_every_load_gives_the_same_bits():
    images = normal(9, 8, 8)
    results = [tfcy.load(DIGITS, freeze=freeze)(images) for freeze in (False, False, True)]
    assert_same(results[1:], results[:1] * 2)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one CPU")
def test_threads_start_only_for_large_steps_and_when_allowed():
    code = """
        from tests.backends.test_contract import network, normal
        from tfcy._platform.cpus import usable_cpus
        def threads_added(rows, **options):
            y, x = network(graph := tfcy.Graph(), (64, 64))
            run = tfcy.Session(graph, **options).make_callable(y, [x])
            before = len(os.listdir("/proc/self/task"))
            run(normal(rows, 64))
            return len(os.listdir("/proc/self/task")) - before
        assert threads_added(10_000, intra_op_threads=1) == 0
        assert threads_added(1) == 0
        assert threads_added(10_000, intra_op_threads=2) == min(usable_cpus() - 1, 1)
    """
    run_python(code)


def stateful(kind):
    """Return a session, a product with a variable, and an op that assigns a feed to that."""
    x, new = (
        placeholder(graph, shape=shape) for graph in [tfcy.Graph()] for shape in ([None, 3], None)
    )
    if kind == "resource":
        handle, value = resource_variable(x.graph, [3, 3])
        assign = op("AssignVariableOp", handle, new)
    else:
        value = op("VariableV2", graph=x.graph, shape=[3, 3], dtype="f4")
        assign = op("Assign", value, new, validate_shape=False).op
    y = op("MatMul", x, op("Mul", value, const(x.graph, 2)))
    session = tfcy.Session(x.graph)
    return session.make_callable(y, [x]), session.make_callable(assign, [new]), session, y, x


@pytest.mark.parametrize("kind", ["resource", "reference"])
def test_a_write_is_seen_by_the_next_call_on_every_route(kind):
    read, write, session, y, x = stateful(kind)
    eye = np.eye(3, dtype=np.float32)
    assert read.backend == "compiled"
    with pytest.raises((errors.FailedPreconditionError, errors.NotFoundError)):
        read(eye)
    with tfcy.Batcher(read) as batcher:
        writes = [write, lambda v: write.run_batch([(v,)]), lambda v: list(write.map([(v,)]))]
        reads = [read, batcher, lambda v: session.run(y, {x: v}, timeout=60)]
        reads.append(lambda v: read.run_batch([(v,), (v,)], merge=True)[1])
        for assign in writes:
            for multiply in reads:
                assign(weights := normal(3, 3))
                assert_same(multiply(eye), 2 * weights)
    write(weights := normal(3, 5))
    assert_same(read(eye), 2 * weights)


def test_a_variable_is_checked_even_if_only_its_shape_is_used():
    new = placeholder(graph := tfcy.Graph())
    handle, value = resource_variable(graph, [3])
    session = tfcy.Session(graph)
    shape = session.make_callable(op("VariableShape", handle))
    assert shape.backend == "compiled"
    with pytest.raises((errors.FailedPreconditionError, errors.NotFoundError)):
        session.run(value.op)
    for length in (3, 5, 3):
        session.run(op("AssignVariableOp", handle, new), {new: np.ones(length)})
        assert shape().tolist() == [length]
    assert session.run([op("Size", handle), op("Size", op("Identity", handle))]) == [1, 1]


def test_a_bias_may_come_from_the_batch():
    x = placeholder(graph := tfcy.Graph(), shape=[None, 3])
    zero = const(graph, 0, "i4")
    bias = op("ExpandDims", op("Sum", x, zero), zero)
    run = compiled([op("AddV2", op("MatMul", x, const(graph, np.eye(3))), bias)], [x])
    for values in (floats(2, 3), np.ones((50_000, 3), np.float32)):
        assert_same(run(values), [values + values.sum(0)])


def test_a_transposed_table_is_arranged_once():
    i, table = placeholder(graph := tfcy.Graph(), np.int32, [None]), normal(7, 300)
    turned = op("Transpose", const(graph, table), const(graph, [1, 0], "i4"))
    run = tfcy.Session(graph).make_callable(op("GatherV2", turned, i, const(graph, 0, "i4")), [i])
    assert_same(run([5, 299]), table.T[[5, 299]])
    assert "into 1 step" in run.explain()


def test_calls_during_writes_see_whole_values_that_never_go_back():
    read, write, *_ = stateful("resource")
    write(np.zeros((3, 3)))
    done = threading.Event()

    def watch():
        last = 0
        while not done.is_set():
            seen = read(np.eye(3))
            assert last <= seen.min() == seen.max()
            last = seen.min()

    with ThreadPoolExecutor(3) as pool:
        watchers = [pool.submit(watch) for _ in range(3)]
        try:
            for i in range(300):
                write(np.full((3, 3), i))
                assert read(np.eye(3))[0, 0] == 2 * i
        finally:
            done.set()
    for watcher in watchers:
        watcher.result()


def test_a_variable_that_is_only_gathered_from_leaves_the_graph_as_it_is():
    i = placeholder(graph := tfcy.Graph(), np.int32, [None])
    handle = op("VarHandleOp", graph=graph, dtype="f4", shape=[3], shared_name="v")
    rows = op("ResourceGather", handle, i, dtype="f4")
    update = op("ResourceScatterAdd", handle, i, const(graph, 10))
    session = tfcy.Session(graph, backend="auto")
    session.run(op("AssignVariableOp", handle, const(graph, [1, 2, 3])))
    run = Compiled([rows], [i], session)
    before = graph.as_graph_def()
    assert [node.op for node in before.node].count("ReadVariableOp") == 0
    assert "ReadVariableOp" not in [user.type for user in handle.consumers()] + [str(graph)]
    for expected in (3, 13, 23):
        assert (run([2])[0], run.ran) == (expected, True)
        session.run(update, {i: [2]})
    assert len(graph.get_operations()) == len(before.node)


@pytest.mark.parametrize("freeze", [False, True])
def test_the_graph_never_shows_the_compiler(tmp_path, freeze):
    seen = []
    for backend in ("compiled", "tensorflow"):
        model = tfcy.load(DIGITS, freeze=freeze, backend=backend)
        model(floats(1, 8, 8))
        signature = model.default_signature
        shown = model.graph.as_graph_def()
        model.write_frozen(tmp_path / "frozen.pb")
        written = protos.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes())
        tensors = signature.output_tensors["probabilities"], signature.input_tensors["image"]
        metadata, traced = protos.RunMetadata(), protos.RunOptions(output_partition_graphs=True)
        model.session.run(tensors[0], {tensors[1]: floats(1, 8, 8)}, traced, metadata)
        ran = sorted(node.op for node in metadata.partition_graphs[0].node)
        seen.append((shown, written, ran))
    assert seen[0] == seen[1]


def test_a_timeout_ends_a_run_between_its_steps():
    y, x = slow_product(graph := tfcy.Graph(), steps=3000)
    run = tfcy.Session(graph, backend="compiled", timeout=0.01).make_callable(y, [x])
    with pytest.raises(errors.DeadlineExceededError):
        run(1)


def test_closing_waits_for_runs_and_refuses_more():
    y, x = slow_product(graph := tfcy.Graph())
    session = tfcy.Session(graph, backend="compiled")
    run, results = session.make_callable(y, [x]), []

    def keep_running():
        while True:
            results.append(run(1)[0, 0])

    with ThreadPoolExecutor(2) as pool:
        runners = [pool.submit(keep_running) for _ in range(2)]
        wait_for(lambda: results)
        session.close()
    assert all(isinstance(r.exception(), errors.FailedPreconditionError) for r in runners)
    np.testing.assert_allclose(results, 1)


def test_ctrl_c_and_fork():
    code = """
        import signal
        y, x = slow_product(graph := tfcy.Graph())
        run = tfcy.Session(graph, backend="compiled").make_callable(y, [x])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            run.run_batch([(1,)] * 100_000)
        if not (child := os.fork()):
            with pytest.raises(tfcy.errors.FailedPreconditionError, match="spawn"):
                run(1)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    run_python(code, env={"PYTHONWARNINGS": "ignore::DeprecationWarning"})


def test_a_new_batch_size_runs_no_python():
    code = """
        model = tfcy.load(DIGITS, backend="compiled")
        batches, calls = [floats(rows, 8, 8) for rows in range(1, 40)], []
        model(image=batches[0])
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
        for images in batches:
            model(image=images)
        sys.setprofile(None)
        assert calls == []
    """
    run_python(code)


@pytest.mark.parametrize("offset", [0, 1, 4, 16])
def test_inputs_and_merged_requests_are_not_copied(offset):
    signature = tfcy.load(DIGITS).default_signature
    requests = [{"image": placed(normal(rows, 8, 8), offset)} for rows in (1, 3, 1, 20)]
    with (
        tfcy.Batcher(signature, 8, allowed_batch_sizes=[8]) as batcher,
        counting_copies() as copied,
    ):
        alone = list(map(signature, requests))
        assert_same(signature.run_batch(requests), alone)
        assert_same(signature.run_batch(requests, merge=True), alone)
        assert_same([f.result() for f in map(batcher.submit, requests[:3])], alone[:3])
    assert copied.bytes == 0


def test_merged_rows_reach_every_kind_of_step(isa):
    graph = tfcy.Graph()
    x, i = placeholder(graph, shape=[None, 4, 6]), placeholder(graph, np.int64, [None, 2])
    scale, one, two = placeholder(graph, shape=[]), const(graph, 1, "i4"), const(graph, 2, "i4")
    tail = op("Slice", x, const(graph, [0, 1, 2], "i4"), const(graph, [-1, -1, 3], "i4"))
    in_place = [
        *(op("Mul", x, scale), op("Softmax", x), op("Sum", x, one), op("ArgMax", x, two), tail),
        op("BatchMatMulV2", x, const(graph, normal(6, 5))),
        op("GatherV2", const(graph, normal(4, 9)), i, const(graph, 0, "i4")),
        op("GatherV2", x, i, one, batch_dims=1),
        op("BatchMatMulV2", x, x, adj_y=True),
    ]
    rotated = op("Neg", op("Transpose", x, const(graph, [1, 0, 2], "i4")))
    gathered = [op("Transpose", rotated, const(graph, [1, 0, 2], "i4"))]
    requests = [
        (normal(n, 4, 6), RANDOM.integers(0, 4, (n, 2)), np.float32(3)) for n in (2, 1, 5, 900)
    ]
    requests = [tuple(map(np.asarray, request)) for request in requests]
    for fetches in (in_place, gathered):
        run = tfcy.Session(graph, backend="compiled").make_callable(fetches, [x, i, scale])
        with counting_copies() as copied:
            merged = run.run_batch(requests, merge=True)
        assert_same(merged, run.run_batch(requests))
        assert (copied.bytes == 0) == (fetches is in_place)
    requests[2][1][3] = 4
    with pytest.raises(errors.InvalidArgumentError, match="item 2 of the batch"):
        tfcy.Session(graph).make_callable(in_place, [x, i, scale]).run_batch(requests, merge=True)


def test_results_count_as_tensors_and_a_copy_as_a_copy():
    x = placeholder(tfcy.Graph(), shape=[None])
    run = tfcy.Session(x.graph, backend="compiled").make_callable([op("Neg", x), x], [x])
    before, values = tfcy.stats(), floats(10)
    results = run(values)
    assert tfcy.stats().live_tensors == before.live_tensors + 2
    assert tfcy.stats().bytes_copied == before.bytes_copied + 40
    assert not np.shares_memory(results[1], values)
    assert all(result.flags.writeable for result in results)


def test_what_chooses_tensorflow():
    def backend(**options):
        return tfcy.load(DIGITS, **options).default_signature.backend

    assert backend() == backend(backend="compiled") == backend(timeout=9) == "compiled"
    devices = protos.ConfigProto(device_count={"CPU": 2})
    assert backend(backend="tensorflow") == backend(executor="pool") == "tensorflow"
    assert backend(config=devices) == "tensorflow"
    y, x = network(graph := tfcy.Graph(), (2, 2))
    session = tfcy.Session(graph)
    traced = session.make_callable(y, [x], options=protos.RunOptions(trace_level=1))
    assert (session.backend, traced.backend) == ("auto", "tensorflow")
    pinned = graph.add_op("Neg", [x], device="/device:GPU:0").outputs[0]
    assert "asks for the device" in session.make_callable(pinned, [x]).explain()
    with invalid("backend must be one of"):
        backend(backend="fast")
    with invalid("cannot go with backend='compiled'"):
        backend(backend="compiled", executor="pool")


def test_an_op_that_is_not_covered_is_named(tmp_path):
    x = placeholder(graph := tfcy.Graph(), shape=[None, 2, 2])
    op("MatrixSquareRoot", op("Relu", x), name="y")
    path = write_graph(graph, tmp_path)
    signature = tfcy.load(path).default_signature
    assert signature.backend == "tensorflow"
    assert "MatrixSquareRoot is not covered ('y')" in signature.explain()
    with pytest.raises(errors.UnimplementedError, match="cannot be compiled: MatrixSquareRoot"):
        tfcy.load(path, backend="compiled")
    assert "product: " in tfcy.load(DIGITS).default_signature.explain()
    for dtype, shape, words in ((np.complex128, [2], "complex128"), (np.float32, None, "rank")):
        x = placeholder(graph, dtype, shape)
        assert words in tfcy.Session(graph).make_callable(op("Neg", x), [x]).explain()


def test_a_fault_in_the_compiler_warns_and_tensorflow_runs_the_model(monkeypatch):
    expected = tfcy.load(DIGITS, backend="tensorflow")(floats(2, 8, 8))
    monkeypatch.setenv("TFCY_CACHE_DIR", "")
    monkeypatch.setattr(simplifying, "GRAPH_REWRITES", [lambda graph: [][0]])
    with pytest.warns(RuntimeWarning, match="IndexError.*TensorFlow runs"):
        model = tfcy.load(DIGITS)
    assert model.default_signature.backend == "tensorflow"
    assert_same(model(floats(2, 8, 8)), expected)


def test_the_instruction_set_can_be_chosen(monkeypatch):
    for name in instruction_sets():
        monkeypatch.setenv("TFCY_ISA", name.upper())
        assert f"for {name}," in tfcy.load(DIGITS).default_signature.explain()
    monkeypatch.setenv("TFCY_ISA", "sse9")
    with invalid("TFCY_ISA is 'sse9'.*'baseline'"):
        tfcy.load(DIGITS)


def test_bools_with_odd_bytes_are_true(isa):
    x = placeholder(tfcy.Graph(), bool, [None])
    run = compiled([op("LogicalNot", x), op("Cast", x, DstT="f4"), op("Identity", x)], [x])
    odd = np.uint8([0, 1, 2, 255]).view(bool)
    expected = plain_session(x.graph).run(x, {x: odd})
    assert_same(run(odd), [~expected, expected.astype(np.float32), expected])
