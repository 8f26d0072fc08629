"""Helpers that several test files share."""

import os
import pickle
import resource
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tfcy
from tfcy._tensorflow import locate

ROOT = Path(__file__).parent.parent
SHARED_MODELS = Path(os.environ.get("TFCY_TEST_MODELS", ROOT.parent / "shared" / "models"))
DIGITS = ROOT / "examples" / "digits" / "model"
_PRELUDE = "import numpy as np, pytest, tfcy\nfrom tests.support import *\n"


def run_python(code, *arguments, env=None, prelude=_PRELUDE, timeout=120):
    """Run code that could crash or hang in a new process, and return the finished process."""
    variables = {**os.environ, **(env or {})}
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", prelude + textwrap.dedent(code), *arguments],
        cwd=ROOT,
        env={name: str(value) for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr[-4000:]}"
    return done


def complaints(done):
    """Return a process's errors, without the two lines that TensorFlow 2.18 and 2.19 always log."""
    known = "MLIR V1 optimization pass is not enabled", "before absl::InitializeLog()"
    return [line for line in done.stderr.splitlines() if not any(text in line for text in known)]


def run_script(path, *arguments, env=None):
    code = f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')"
    return run_python(code, *arguments, env=env, prelude="", timeout=280)


def path_from_environment(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name {what}")
    return Path(os.environ[variable])


def conda_environment():
    """Return the variables that make a new process use conda-forge's older library."""
    prefix = path_from_environment("TFCY_TEST_CONDA", "a conda prefix with libtensorflow")
    preloaded = (str(prefix / "lib" / name) for name in ("libstdc++.so.6", "libcrypto.so.3"))
    return {
        "TFCY_LIBRARY": prefix,
        "LD_PRELOAD": " ".join([*os.environ.get("LD_PRELOAD", "").split()[:1], *preloaded]),
    }


def installed(package):
    """Return the folder of a package, without importing it."""
    return locate.package_folder(package) or pytest.skip(f"{package} is not installed")


def shared_model(name):
    if not (SHARED_MODELS / name).is_dir():
        pytest.skip(f"the reference model {name} is not in {SHARED_MODELS}")
    return SHARED_MODELS / name


def oracle_cases(oracle, name):
    """Return (signature, inputs, TensorFlow's outputs) for each call of a generated model."""
    return pickle.loads((oracle / f"{name}.pickle").read_bytes())


def assert_same(actual, expected, **tolerances):
    """Compare nests of arrays, with their dtypes and shapes."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same(actual[key], expected[key], **tolerances)
    elif isinstance(expected, tuple | list):
        for actual_part, expected_part in zip(actual, expected, strict=True):
            assert_same(actual_part, expected_part, **tolerances)
    else:
        assert type(actual) is np.ndarray
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype == object:
            assert actual.tolist() == expected.tolist()
        elif tolerances and expected.dtype.kind in "fc":
            np.testing.assert_allclose(actual, expected, **tolerances)
        else:
            assert actual.tobytes() == expected.tobytes()


def invalid(pattern):
    return pytest.raises(tfcy.errors.InvalidArgumentError, match=pattern)


@contextmanager
def counting_copies():
    counted = SimpleNamespace()
    before = tfcy.stats().bytes_copied
    yield counted
    counted.bytes = tfcy.stats().bytes_copied - before


def placed(values, offset=0):
    """Return a copy of `values` that starts `offset` bytes after a 64-byte boundary."""
    values = np.asarray(values)
    memory = tfcy.empty(values.nbytes + offset, np.uint8)
    array = np.ndarray(values.shape, values.dtype, memory, offset)
    array[...] = values
    return array


def floats(*shape):
    """Return aligned float32 values 0, 1, 2 and so on."""
    return placed(np.arange(np.prod(shape), dtype=np.float32).reshape(shape))


def op(op_type, *inputs, graph=None, name=None, after=(), **attrs):
    """Add an op. Return its output, a list if it has several, or itself if it has none."""
    first = inputs[0] if inputs else None
    graph = graph or (first[0] if isinstance(first, list) else first).graph
    operation = graph.add_op(op_type, inputs, attrs, name, control_inputs=after)
    outputs = operation.outputs
    return operation if not outputs else outputs[0] if len(outputs) == 1 else outputs


def uncovered(x, name=None):
    """Return `x`, by way of an op that the compiler does not cover."""
    return op("DebugGradientIdentity", x, name=name)


def placeholder(graph, dtype=np.float32, shape=None, name="x"):
    return op("Placeholder", graph=graph, name=name, dtype=dtype, shape=shape)


def const(graph, value, dtype=np.float32, name=None):
    return op("Const", graph=graph, name=name, value=value, dtype=dtype)


def write_graph(graph, folder):
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder / "graph.pb"


def unary(op_type="Identity", dtype=np.float32, shape=None, **session_options):
    """Return a callable that applies one op to its feed."""
    x = placeholder(tfcy.Graph(), dtype, shape)
    return tfcy.Session(x.graph, **session_options).make_callable(op(op_type, x), [x])


def resource_variable(graph, shape, name="v"):
    handle = op("VarHandleOp", graph=graph, name=name, dtype="f4", shape=shape, shared_name=name)
    return handle, op("ReadVariableOp", handle, dtype="f4")


def queue(graph):
    """Return the feed, the enqueue op and the dequeued output of a new queue of floats."""
    handle = op("FIFOQueueV2", graph=graph, component_types=["f4"], capacity=4)
    x = placeholder(graph, name="item")
    return (
        x,
        op("QueueEnqueueV2", handle, [x]),
        op("QueueDequeueV2", handle, component_types=["f4"]),
    )


def slow_product(graph, size=700, steps=12):
    """Return an output that takes some tens of milliseconds, and its feed."""
    x = y = placeholder(graph, shape=(), name="seed")
    y = op("Fill", const(graph, [size, size], np.int32), x)
    for _ in range(steps):
        y = op("Tanh", op("MatMul", y, y))
    return y, x


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def cap_memory(megabytes):
    """Let this process map only so much more."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20),) * 2)


def row_model(dtype=np.float32, shape=(None, None), fragile=False, **session_options):
    """Return a callable that gives its feed back, and for each row how many rows its run had.

    If `fragile`, a kernel rejects NaN.
    """
    x = placeholder(graph := tfcy.Graph(), dtype, shape)
    rows = op("GatherV2", op("Shape", x), const(graph, [0], "i4"), const(graph, 0, "i4"))
    sizes = op("PlaceholderWithDefault", op("BroadcastTo", rows, rows), shape=[None])
    y = op("CheckNumerics", x, message="bad row") if fragile else op("Identity", x)
    return tfcy.Session(graph, **session_options).make_callable((y, sizes), [x])


def blocking_model():
    """Return a callable that negates, and a function that lets one of its runs finish."""
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    item, enqueue, dequeued = queue(graph)
    session = tfcy.Session(graph)
    step = session.make_callable(op("Neg", x, after=[dequeued.op]), [x])
    return step, lambda: session.run(enqueue, {item: 0})


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def wait_until_other_threads_sleep():
    """Call this before a fork: GCC's sanitizers leave a busy thread's locks held in the child."""

    def all_sleep():
        time.sleep(0.02)
        others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}  # noqa: PTH208
        stats = [Path(f"/proc/self/task/{thread}/stat").read_text() for thread in others]
        return all(stat.rpartition(") ")[2][0] == "S" for stat in stats)

    wait_for(lambda: all_sleep() and all_sleep())


def compile_library(target, source, *flags):
    wheel = installed("tensorflow")
    is_cpp = source.suffix == ".cc"
    compiler = ["c++", "-std=c++17", "-DNDEBUG", "-DEIGEN_MAX_ALIGN_BYTES=64"] if is_cpp else ["cc"]
    options = ["-shared", "-fPIC", "-isystem", wheel / "include", "-o", target]
    framework = wheel / "libtensorflow_framework.so.2"
    subprocess.run([*compiler, *options, source, framework, *flags], check=True)
    return target
