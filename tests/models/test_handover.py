"""A model that has run alone hands its variables to TensorFlow, and then follows their writes."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfcy
from tests.standalone.graphs import lookup_graph
from tests.support import DIGITS, assert_same, floats, invalid, op, placeholder, run_python
from tfcy import ops, raw_ops
from tfcy._ir.graph import Graph
from tfcy._ir.resources import identity, is_resource

IDS = tfcy.TensorSpec([None], np.int32)


def save_table(folder, rows=600, first=0):
    """Save a model that looks rows up and multiplies them, and can write rows."""
    table = tfcy.Variable(np.full((rows, 64), first, np.float32), name="table")
    matrix = tfcy.Variable(np.eye(64, dtype=np.float32), name="matrix")

    def look_up(ids):
        return {"y": raw_ops.ResourceGather(table.handle, ids, np.float32) @ matrix}

    def update(ids, value):
        raw_ops.ResourceScatterUpdate(table.handle, ids, value)
        return {"count": ops.size(ids)}

    functions = {
        "serving_default": tfcy.function(look_up, [IDS]),
        "update": tfcy.function(update, [IDS, tfcy.TensorSpec([])]),
    }
    tfcy.save(functions, folder)
    return folder


def variables_of(model):
    handles = [x for x in model.graph.get_operations() if x.type == "VarHandleOp"]
    return {handle.get_attr("shape"): handle.outputs[0] for handle in handles}


def test_every_plan_from_before_sees_a_write_by_any_route(tmp_path):
    model = tfcy.load(save_table(tmp_path / "model"))
    selected = model.default_signature.select("y")
    with tfcy.Batcher(model) as batcher:

        def check(expected):
            merged = model.default_signature.run_batch([[1], [2]], merge=True)[0]
            for outputs in (model([1]), selected([1]), batcher([1]), merged):
                assert_same(outputs["y"], np.full((1, 64), expected, np.float32))

        check(0)
        assert not model._context.has_session
        for value in (5, 7):
            model.signatures["update"](ids=[1], value=value)
            check(value)
        with model.graph.as_default():
            twice = ops.constant(2 * np.eye(64, dtype=np.float32))
        model.session.run(op("AssignVariableOp", variables_of(model)[64, 64], twice))
        check(14)
        with invalid(r"600 is not in \[0, 600\)"):
            model([600])
        check(14)
    assert model.default_signature.backend == "compiled"


@pytest.mark.parametrize("seen_before", [False, True])
def test_the_session_gets_the_exact_values_and_the_same_graph_after_the_files_are_gone(
    tmp_path, monkeypatch, seen_before
):
    monkeypatch.setenv("TFCY_CACHE_DIR", str(tmp_path / "cache"))
    folder = shutil.copytree(DIGITS, tmp_path / "model")
    model = [tfcy.load(folder) for _ in range(1 + seen_before)][-1]
    shutil.rmtree(folder)
    plain = tfcy.load(DIGITS, backend="tensorflow")
    values = [
        each.session.run({key: op("ReadVariableOp", x, dtype="f4") for key, x in handles.items()})
        for each in (model, plain)
        for handles in [
            {k: x for k, x in variables_of(each).items() if x.op.get_attr("dtype") == "f4"}
        ]
    ]
    assert len(values[0]) >= 3
    assert_same(*values)
    names = [{x.name for x in each.graph.get_operations()} for each in (model, plain)]
    assert names[0] == names[1]


def test_calls_on_other_threads_go_on_through_the_handover():
    x = floats(3000, 8, 8) / 200_000
    for _ in range(3):
        model, stop = tfcy.load(DIGITS), threading.Event()
        expected = model(x)

        def call(rows, model=model, stop=stop, expected=expected):
            while not stop.is_set():
                assert_same(model(x[:rows])["digit"], expected["digit"][:rows])

        with ThreadPoolExecutor(3) as pool:
            callers = [pool.submit(call, rows) for rows in (0, 1, 3000)]
            assert not model.session.closed
            model(x)
            stop.set()
        for caller in callers:
            caller.result()


@pytest.mark.parametrize("freeze", [False, True])
def test_a_closed_model_still_shows_its_graph(freeze):
    with tfcy.load(DIGITS, freeze=freeze) as model:
        pass
    assert model.session.closed
    assert "VarHandleOp" in {x.type for x in model.graph.get_operations()}


def test_weights_are_not_live_tensors():
    graph = lookup_graph().graph_def
    before = tfcy.stats().live_tensors
    imported = tfcy.Graph()
    imported.import_graph_def(graph)
    run = tfcy.Session(imported).make_callable("y:0", ["ids:0"])
    assert run([1]).shape == (1, 70)
    assert tfcy.stats().live_tensors == before


@pytest.mark.parametrize(
    ("first", "second", "are_one"),
    [
        (("VarHandleOp", "p", "one"), ("VarHandleOp", "p", "other"), False),
        (("VarHandleOp", "p", ""), ("VarHandleOp", "p", "localhost"), True),
        (("VarHandleOp", "", ""), ("VarHandleOp", "", ""), True),
        (("VariableV2", "", ""), ("VariableV2", "a", ""), True),
        (("VariableV2", "", ""), ("VariableV2", "", ""), False),
        (("VariableV2", "p", ""), ("VarHandleOp", "p", ""), False),
    ],
)
def test_two_ops_are_one_variable_when_tensorflow_says_so(first, second, are_one):
    x = placeholder(graph := tfcy.Graph(), shape=[64, 64])
    writes, products = [], []
    for name, (kind, shared_name, container) in zip("ab", (first, second), strict=True):
        where = {"shared_name": shared_name, "container": container}
        variable = op(kind, graph=graph, name=name, dtype="f4", shape=[64, 64], **where)
        is_handle = kind == "VarHandleOp"
        writes.append(op("AssignVariableOp" if is_handle else "Assign", variable, x))
        value = op("ReadVariableOp", variable, dtype="f4") if is_handle else variable
        products.append(op("MatMul", x, value))
    with tfcy.Session(graph) as session:
        read = session.make_callable(products[0], [x])
        assert read.backend == "compiled"
        session.run(writes[0], {x: np.ones((64, 64))})
        assert read(np.eye(64))[0, 0] == 1
        session.run(writes[1], {x: np.full((64, 64), 2)})
        assert read(np.eye(64))[0, 0] == (2 if are_one else 1)
        assert (
            len(set(map(identity, filter(is_resource, Graph(graph.as_graph_def()))))) == 2 - are_one
        )


def test_new_weights_in_files_of_the_same_sizes_and_times_are_read(tmp_path):
    folder = save_table(tmp_path / "model")
    assert tfcy.load(folder)([0])["y"][0, 0] == 0
    for new in (save_table(tmp_path / "other", first=3) / "variables").iterdir():
        old = folder / "variables" / new.name
        before = old.stat()
        old.write_bytes(new.read_bytes())
        os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tfcy.load(folder)([0])["y"][0, 0] == 3


@pytest.mark.watches_memory
@pytest.mark.parametrize("has_session", [False, True])
def test_a_table_stays_in_memory_once(tmp_path, has_session):
    code = """
        tfcy.load(DIGITS, backend="tensorflow")(floats(1, 8, 8))
        before = resident_megabytes()
        model = tfcy.load(sys.argv[1])
        if has_session := sys.argv[2] == "True":
            model.signatures["update"](ids=[1], value=2)
        model([1])
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        for step in range(20):
            with invalid("is not in"):
                model([-5])
            assert model([])["y"].shape == (0, 64)
            if has_session:
                model.signatures["update"](ids=[1, 2], value=step)
            assert model([1])["y"][0, 0] == (step if has_session else 1)
        peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
        assert peak * 1024 / 1e6 - before < 1.4 * 256
    """
    folder = save_table(tmp_path / "model", rows=1_000_000, first=1)
    run_python(code, folder, str(has_session), env={"TF_ENABLE_ONEDNN_OPTS": "0"})
