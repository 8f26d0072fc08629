"""Finding and loading the library. Each case needs a process of its own."""

import ctypes
import shutil
from pathlib import Path

import pytest

import tfcy
from tests.support import (
    DIGITS,
    ROOT,
    compile_library,
    complaints,
    conda_environment,
    installed,
    path_from_environment,
    run_python,
)
from tfcy._tensorflow import locate

WHEEL = locate.package_folder("tensorflow")
DEFAULT_SEARCH = {"TFCY_LIBRARY": None, "CONDA_PREFIX": None}
HIDE_THE_WHEEL = """
    import sys, ml_dtypes, google.protobuf.message_factory
    sys.path[:] = [p for p in sys.path if not (Path(p) / "tensorflow").is_dir()]
"""


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_the_wheel_is_found_quietly_and_not_imported(onednn):
    code = """
        import sys
        tfcy.load(DIGITS, backend="tensorflow")(np.zeros((1, 8, 8)))
        assert not [name for name in sys.modules if name.startswith("tensorflow")]
        print(tfcy.runtime_info().source)
    """
    env = {**DEFAULT_SEARCH, "TF_CPP_MIN_LOG_LEVEL": None, "TF_ENABLE_ONEDNN_OPTS": onednn}
    done = run_python(code, env=env)
    assert (done.stdout, done.stderr) == ("wheel\n", "")


def test_the_callers_log_level_wins():
    env = {**DEFAULT_SEARCH, "TF_CPP_MIN_LOG_LEVEL": "0", "TF_ENABLE_ONEDNN_OPTS": "1"}
    assert "oneDNN" in run_python("tfcy.load(DIGITS).session", env=env).stderr


def test_the_library_still_announces_onednn_whatever_the_level():
    """When this fails, `_platform/notices.h` has become unnecessary for this version."""
    code = """
        import ctypes, sys
        print(hasattr(ctypes.CDLL(sys.argv[1]), "TF_Log"))
    """
    env = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1"}
    done = run_python(code, locate.library_in(WHEEL), env=env, prelude="")
    if done.stdout == "True\n":
        pytest.skip("this older library reads the level before it logs")
    assert "oneDNN custom operations are on." in done.stderr


@pytest.mark.parametrize("level", [None, "2"])
def test_child_processes_see_the_environment_unchanged(tmp_path, level):
    code = """
        import os, shlex, subprocess, sys

        def environments():
            assert os.system(f"env > {shlex.quote(sys.argv[1])}") == 0
            by_system = Path(sys.argv[1]).read_bytes()
            return dict(os.environ), by_system, subprocess.check_output("env")

        before = environments()
        model = tfcy.load(DIGITS, intra_op_threads=1, executor="pool")
        model(np.zeros((1, 8, 8)))
        assert environments() == before
    """
    env = {
        "TF_CPP_MIN_LOG_LEVEL": level,
        "TF_OVERRIDE_GLOBAL_THREADPOOL": None,
        "TF_ENABLE_ONEDNN_OPTS": "0",  # so that an older library logs nothing while it loads
    }
    assert complaints(run_python(code, tmp_path / "env", env=env)) == []


def test_a_failed_load_leaves_the_environment_unchanged(tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    code = """
        import os, sys
        with pytest.raises(tfcy.errors.OpError, match="cannot load"):
            tfcy.load_runtime(sys.argv[1])
        assert os.system('test -z "$TF_CPP_MIN_LOG_LEVEL"') == 0
    """
    run_python(code, tmp_path / "text.so", env={"TF_CPP_MIN_LOG_LEVEL": None})


@pytest.mark.slow
def test_a_librarys_other_words_on_loading_are_passed_on(tmp_path):
    (source := tmp_path / "loud.c").write_text("""
        #include <stdio.h>
        __attribute__((constructor)) static void speak(void) { fputs("loading\\n", stderr); }
    """)
    code = """
        import ctypes, sys
        stream = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "stderr")
        before = stream.value
        with pytest.raises(tfcy.errors.OpError, match="not TensorFlow's C library"):
            tfcy.load_runtime(sys.argv[1])
        assert stream.value == before
    """
    library = compile_library(tmp_path / "loud.so", source, "-Wl,--as-needed")
    assert run_python(code, library, env={"TF_CPP_MIN_LOG_LEVEL": None}).stderr == "loading\n"


def test_importing_loads_nothing_heavy():
    code = """
        import sys, tfcy
        assert "libtensorflow" not in open("/proc/self/maps").read()
        assert not {"google.protobuf", "ml_dtypes"} & set(sys.modules)
    """
    run_python(code, prelude="")


def test_the_librarys_symbols_stay_local():
    tfcy.load_runtime()
    assert not hasattr(ctypes.CDLL(None), "TF_Version")


def test_without_a_library_the_first_use_says_where_it_looked():
    code = """
    assert tfcy.zeros(3).tolist() == [0, 0, 0]
    for use in (tfcy.Graph, lambda: tfcy.Tensor(1) + 1, tfcy.runtime_info):
        with pytest.raises(tfcy.errors.NotFoundError) as caught:
            use()
    print(caught.value)
    """
    message = run_python(HIDE_THE_WHEEL + code, env=DEFAULT_SEARCH).stdout
    for part in ("TFCY_LIBRARY", "tensorflow package (not installed)", "library path", "[cpu]"):
        assert part in message


def test_an_unbuilt_tree_says_how_to_build(tmp_path):
    shutil.copytree(ROOT / "tfcy", tmp_path / "tfcy", ignore=shutil.ignore_patterns("*.so"))
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        sys.meta_path[:] = [f for f in sys.meta_path if "editable" not in f.__module__]
        try:
            import tfcy
        except ImportError as error:
            print(error)
    """
    assert "pip install -e" in run_python(code, tmp_path, prelude="").stdout


def test_a_wrong_path_leaves_the_process_usable(tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    code = """
        import sys, _ctypes
        for path, words in [
            ("/no/such/file", "neither a file nor a folder"),
            (sys.argv[1], "cannot load"),
            (_ctypes.__file__, "not TensorFlow's C library"),
        ]:
            with pytest.raises(tfcy.errors.OpError, match=words):
                tfcy.load_runtime(path)
        assert tfcy.load_runtime(sys.argv[2]).source == "load_runtime"
        assert tfcy.load_runtime(sys.argv[2]) == tfcy.runtime_info()
    """
    run_python(code, tmp_path / "text.so", WHEEL)


@pytest.mark.parametrize("first", ["tensorflow", "tfcy"])
@pytest.mark.slow
def test_beside_tensorflow_in_either_order(first):
    code = """
        import sys
        if sys.argv[1] == "tensorflow":
            import tensorflow as tf
            tf.ones(2) + 1
        model = tfcy.load(DIGITS, backend="tensorflow")
        import tensorflow as tf
        image = tf.random.uniform((3, 8, 8)) * 16
        theirs = tf.saved_model.load(str(DIGITS)).signatures["serving_default"](image=image)
        assert_same(model(image), {k: v.numpy() for k, v in theirs.items()}, atol=1e-5)

        with tf.Graph().as_default() as graph:
            tf.negative(tf.compat.v1.placeholder(tf.float32, name="x"), "y")
        ours = tfcy.Graph()
        ours.import_graph_def(graph.as_graph_def())
        metadata = tf.compat.v1.RunMetadata()
        options = tf.compat.v1.RunOptions(trace_level=1)
        with tfcy.Session(ours, config=tf.compat.v1.ConfigProto()) as session:
            assert session.run("y:0", {"x:0": 2}, options, metadata) == -2
        assert metadata.step_stats.dev_stats
        assert tfcy.dtypes.as_dtype(tf.bfloat16).name == "bfloat16"
        print(tfcy.runtime_info().source)
    """
    source = run_python(code, first, env=DEFAULT_SEARCH).stdout.strip()
    assert source == {"tensorflow": "already loaded", "tfcy": "wheel"}[first]


def test_condas_library_runs_a_model_and_excludes_a_second():
    code = """
        import sys
        model = tfcy.load(DIGITS, backend="tensorflow")
        assert model(np.zeros((2, 8, 8)))["digit"].shape == (2,)
        assert tfcy.runtime_info().source == "TFCY_LIBRARY"
        with pytest.raises(tfcy.errors.FailedPreconditionError, match="Two copies"):
            tfcy.load_runtime(sys.argv[1])
    """
    run_python(code, WHEEL, env=conda_environment())


def test_an_active_conda_environment_is_searched():
    conda = conda_environment()
    env = {**conda, "TFCY_LIBRARY": None, "CONDA_PREFIX": conda["TFCY_LIBRARY"]}
    done = run_python(HIDE_THE_WHEEL + "    print(tfcy.runtime_info().source)", env=env)
    assert done.stdout == "conda\n"


def test_the_systems_library_path_is_searched():
    conda = conda_environment()
    env = {**conda, **DEFAULT_SEARCH, "LD_LIBRARY_PATH": conda["TFCY_LIBRARY"] / "lib"}
    done = run_python(HIDE_THE_WHEEL + "    print(tfcy.runtime_info().source)", env=env)
    assert done.stdout == "system\n"


def test_an_old_libstdcxx_is_explained():
    env = {**conda_environment(), "LD_PRELOAD": None}
    maps = Path("/proc/self/maps").read_text().split()
    if b"CXXABI_1.3.15" in Path(next(p for p in maps if "libstdc++" in p)).read_bytes():
        pytest.skip("this system has no libstdc++ that is too old for conda's library")
    code = """
        with pytest.raises(tfcy.errors.FailedPreconditionError, match="LD_PRELOAD=.*libstdc"):
            tfcy.Graph()
    """
    run_python(code, env=env)


def test_a_function_that_an_old_library_lacks_raises():
    old = path_from_environment("TFCY_TEST_OLD_LIBRARY", "the library of TensorFlow 2.13")
    code = """
        from tfcy._tensorflow import runtime
        assert unary("Neg")(2) == -2
        assert "TF_TensorDefaultAlignment" in tfcy.runtime_info().missing_functions
        with pytest.raises(tfcy.errors.UnimplementedError, match="DefaultAlignment.*2.13.*newer"):
            runtime.require("TF_TensorDefaultAlignment")
    """
    run_python(code, env={"TFCY_LIBRARY": old})


_USES = {
    "torch": "assert (other.ones(64, 64) @ other.ones(64, 64))[0, 0] == 64",
    "pyarrow": "import pyarrow.compute as c, pyarrow.dataset; assert c.sum([1, 2]).as_py() == 3",
}


@pytest.mark.parametrize("package", _USES)
@pytest.mark.parametrize("tfcy_first", [True, False])
@pytest.mark.slow
def test_beside_other_native_libraries_in_either_order(package, tfcy_first):
    installed(package)
    theirs = f"import {package} as other; {_USES[package]}\n"
    ours = (
        f"import tfcy; model = tfcy.load({str(DIGITS)!r}, executor='pool')\n"
        "assert abs(model(tfcy.zeros((1, 8, 8)))['probabilities'].sum() - 1) < 1e-5\n"
    )
    run_python((ours + theirs if tfcy_first else theirs + ours) * 2, prelude="")
