"""Op libraries that the tests compile, and the real ones of tensorflow-text."""

import inspect
import pickle
import shutil

import numpy as np
import pytest

import tfcy
from tests.support import (
    ROOT,
    assert_same,
    compile_library,
    const,
    counting_copies,
    floats,
    installed,
    invalid,
    op,
    placeholder,
    run_python,
    write_graph,
)
from tfcy import errors

pytestmark = pytest.mark.slow
NATIVE = ROOT / "tests" / "native"


def c_library(folder, name, code, *flags):
    (folder / f"{name}.c").write_text(code)
    return compile_library(folder / f"lib{name}.so", folder / f"{name}.c", *flags)


@pytest.fixture
def ops(libraries):
    return tfcy.load_op_library(libraries)


def test_an_op_runs_at_once(ops):
    assert list(ops.op_defs) == ["NewShelf", "SwapOnShelf", "ZeroOut"]
    assert list(inspect.signature(ops.zero_out).parameters) == ["values", "keep", "name", "T"]
    assert_same(ops.zero_out([[1, 2], [3, 4]]).numpy(), np.int32([[1, 0], [0, 0]]))
    assert_same(ops.zero_out([1.5, 2.5], keep=1).numpy(), np.float32([0, 2.5]))
    assert_same(ops.zero_out(ops.zero_out(np.int64([7, 8]))).numpy(), np.int32([7, 0]))
    with counting_copies() as copied:
        assert ops.zero_out(floats(1000), 999).numpy().sum() == 999
    assert copied.bytes == 0


def test_an_op_runs_between_compiled_regions(ops):
    graph, random = tfcy.Graph(), np.random.default_rng(0)
    y = x = placeholder(graph, shape=[None, 8])
    for layer in range(8):
        y = op("Tanh", op("MatMul", y, const(graph, random.normal(0, 0.4, (8, 8)))))
        y = op("ZeroOut", y, keep=3) if layer == 3 else y
    ours, theirs = (
        tfcy.Session(graph, backend=backend).make_callable(y, [x])
        for backend in ("auto", "tensorflow")
    )
    assert "3 regions" in ours.explain()
    assert_same(ours(floats(2, 8)), theirs(floats(2, 8)), rtol=1e-4, atol=1e-6)


def test_the_same_call_adds_to_a_graph(ops):
    x = placeholder(graph := tfcy.Graph(), shape=[3])
    y = ops.zero_out(x, keep=2, name="y")
    with graph.as_default():
        constant = ops.zero_out([4, 5])
    assert (y.name, y.shape, y.op.get_attr("keep")) == ("y:0", (3,), 2)
    results = tfcy.Session(graph).run([y, constant], {x: [5, 6, 7]})
    assert_same(results, [np.float32([0, 0, 7]), np.int32([4, 0])])


def test_a_resource_keeps_a_copy_of_its_input(ops):
    shelf, value = ops.new_shelf("eager"), floats(16)
    assert int(ops.swap_on_shelf(shelf, value).size) == 0
    value[:] = -1
    assert_same(ops.swap_on_shelf(shelf, []).previous.numpy(), floats(16))

    x = placeholder(graph := tfcy.Graph())
    with graph.as_default():
        previous, _ = ops.swap_on_shelf(ops.new_shelf("in a graph"), x)
    swap, value = tfcy.Session(graph).make_callable(previous, [x]), floats(16)
    swap(value)
    value[:] = -1
    assert_same(swap([]), floats(16))


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda ops: ops.zero_out(), "ZeroOut.*missing a required argument: 'values'"),
        (lambda ops: ops.zero_out([1], kep=1), "ZeroOut.*'kep'"),
        (lambda ops: ops.zero_out([1], keep="a"), "ZeroOut.*attribute 'keep'"),
        (lambda ops: ops.zero_out([1], keep=-1), "ZeroOut.*'keep'"),
        (lambda ops: ops.zero_out(["a"]), "ZeroOut.*input 'values'.*int32"),
        (lambda ops: ops.zero_out([[1], [2, 3]]), "ZeroOut.*input 'values'"),
        (lambda ops: ops.swap_on_shelf(1, [1.0]), "SwapOnShelf.*input 'shelf'"),
    ],
)
def test_bad_arguments_name_the_op(ops, call, words, symbolic):
    call = tfcy.Graph().as_default()(call) if symbolic else call
    with invalid(words):
        call(ops)


def test_a_kernels_error_arrives(ops):
    with invalid("ZeroOut.*past the last element"):
        ops.zero_out([1], keep=1)
    with pytest.raises(AttributeError, match=r"no op 'ZeroOut'.*'zero_out'"):
        _ = ops.ZeroOut


def test_loading_again_is_harmless(ops, libraries, tmp_path, monkeypatch):
    (tmp_path / "link.so").symlink_to(libraries / "zero_out.so")
    shutil.copy(libraries / "zero_out.so", tmp_path / "copy.so")
    monkeypatch.chdir(tmp_path)
    for path in (libraries / "zero_out.so", "link.so", "./copy.so"):
        again = tfcy.load_op_library(path)
        assert list(again.op_defs) == ["ZeroOut"]
        assert again.zero_out([3, 4]).numpy().tolist() == [3, 0]


def test_a_model_names_the_op_that_it_lacks(ops, libraries, tmp_path):
    y = ops.zero_out(placeholder(tfcy.Graph()), name="y")
    code = """
        import sys
        for load in (tfcy.load, tfcy.Graph.load):
            with pytest.raises(tfcy.errors.NotFoundError, match="'ZeroOut'.*op_libraries="):
                load(sys.argv[1])
        assert tfcy.load(sys.argv[1], op_libraries=[sys.argv[2]])([5, 6])["y"].tolist() == [5, 0]
    """
    run_python(code, write_graph(y.graph, tmp_path), libraries / "zero_out.so")


def test_a_pickle_brings_its_op_libraries(ops, libraries, tmp_path, monkeypatch):
    path = write_graph(ops.zero_out(placeholder(tfcy.Graph()), name="y").graph, tmp_path)
    monkeypatch.chdir(libraries)
    for kind in (tfcy.Predictor, tfcy.load):
        data = pickle.dumps(kind(path, op_libraries="zero_out.so"))
        code = f"assert pickle.loads({data!r})(dict(x=[5, 6]))['y'].tolist() == [5, 0]"
        run_python(code)


def test_each_failure_has_its_own_message(tmp_path):
    def refused(path, kind, words):
        with pytest.raises(kind, match=words):
            tfcy.load_op_library(path)

    refused(tmp_path / "absent.so", errors.NotFoundError, r"absent\.so' does not exist")
    refused("no_such_package", errors.NotFoundError, "neither an installed package nor a file")
    refused(tmp_path, errors.NotFoundError, "no op libraries in")
    (tmp_path / "text.so").write_text("text" * 100)
    refused(tmp_path / "text.so", ValueError, "not a shared library")
    plain = c_library(tmp_path, "plain", "int one(void) { return 1; }")
    refused(plain, ValueError, "registers no ops")

    helper = c_library(tmp_path, "helper", "int two;")
    needy = c_library(tmp_path, "needy", "extern int two; int* p = &two;", helper)
    helper.unlink()
    refused(needy, errors.NotFoundError, r"needs the library \S*libhelper\.so")
    other = c_library(tmp_path, "other", "extern int _ZN3tsl4GoneE; int* p = &_ZN3tsl4GoneE;")
    refused(other, errors.FailedPreconditionError, "only with the release that it was built for")


def test_tensorflow_text_by_its_name():
    installed("tensorflow_text")
    code = """
        import sys
        text = tfcy.load_op_library("tensorflow_text")
        assert text.case_fold_utf8(["ÄB"]).numpy().tolist() == ["äb".encode()]
        assert not {"tensorflow", "tensorflow_text"} & set(sys.modules)
    """
    run_python(code)


def test_a_tokenizer_is_not_state():
    installed("tensorflow_text")
    code = """
        from tfcy._ir.op_effects import MAY_CHANGE, effects_of_type
        names = tfcy.load_op_library("tensorflow_text").op_defs
        assert len(names) > 20
        assert not [name for name in names if effects_of_type(name) & MAY_CHANGE]
    """
    run_python(code)


def test_a_pluggable_device(tmp_path):
    plugin = compile_library(tmp_path / "device.so", NATIVE / "device.c")
    code = """
        import sys
        for _ in range(2):
            assert not tfcy.load_op_library(sys.argv[1]).op_defs
        x = placeholder(graph := tfcy.Graph())
        [there] = graph.add_op("Identity", [op("Neg", x)], device="/device:TOY:0").outputs
        session = tfcy.Session(graph)
        assert [device.device_type for device in session.list_devices()] == ["CPU", "TOY"]
        assert_same(session.run(op("Abs", there), {x: floats(99)}), floats(99))
        model = tfcy.load(DIGITS)
        assert model.default_signature.executor == "pool"
        assert model(floats(2, 8, 8))["digit"].shape == (2,)
    """
    run_python(code, plugin)
