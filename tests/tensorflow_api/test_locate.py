"""What is known of TensorFlow before it is loaded. Empty files stand for libraries and drivers."""

import sys

import pytest

from tests.support import run_python
from tests.tensorflow_api.test_runtime import DEFAULT_SEARCH, HIDE_THE_WHEEL
from tfcy import errors
from tfcy._tensorflow import locate

NAME = locate.LIBRARY_NAMES[0]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine without TensorFlow or a GPU, and a function that adds a file to it."""
    for name in ("TFCY_LIBRARY", "CONDA_PREFIX", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    for name in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    for name in ("_DEVICES", "_LOADER_CACHE", "_MAPPED_FILES"):
        monkeypatch.setattr(locate, name, tmp_path / name)
    monkeypatch.setattr(locate, "_loaded", None)
    monkeypatch.setattr(locate, "_has_plugin", False)

    def add(path, text=""):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
        return tmp_path / path

    return add


def add_wheel(add, build):
    flags = [(f"is_{name}_build", name == build) for name in ("cuda", "rocm", "tensorrt")]
    add("site/tensorflow/python/platform/build_info.py", f"build_info = OrderedDict({flags})")
    add(f"site/tensorflow/{NAME}")


@pytest.mark.parametrize(
    ("build", "driver", "variables", "expected"),
    [
        ("cuda", "nvidiactl", {}, True),
        ("cuda", "dxg", {}, True),
        ("cuda", "null", {}, False),
        ("cuda", "kfd", {}, False),
        ("cpu", "nvidiactl", {}, False),
        ("cuda", "nvidiactl", {"CUDA": ""}, False),
        ("cuda", "nvidiactl", {"CUDA": "-1"}, False),
        ("cuda", "nvidiactl", {"CUDA": "1,-1"}, True),
        ("cuda", "nvidiactl", {"CUDA": "GPU-8932f937", "HIP": "-1"}, True),
        ("rocm", "kfd", {}, True),
        ("rocm", "kfd", {"CUDA": "-1"}, False),
        ("rocm", "kfd", {"CUDA": "-1", "HIP": "0"}, True),
        ("rocm", "kfd", {"ROCR": "-1"}, False),
    ],
)
def test_a_gpu_needs_a_build_and_a_visible_device(
    machine, monkeypatch, build, driver, variables, expected
):
    machine(f"_DEVICES/{driver}")
    for name, value in variables.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    assert not locate.may_have_accelerator()
    add_wheel(machine, build)
    sys.path_importer_cache.pop(sys.path[0], None)
    assert locate.may_have_accelerator() is expected


@pytest.mark.parametrize("way", ["TFCY_LIBRARY", "LD_LIBRARY_PATH", "prefix", "cache", "process"])
def test_a_library_of_unknown_build_may_see_a_gpu(machine, monkeypatch, way):
    assert not locate.is_installed()
    library = machine(f"lib/{NAME}" if way == "prefix" else f"my libraries/{NAME}")
    if way == "cache":
        machine("_LOADER_CACHE", f"libm.so.6\0/lib/libm.so.6\0{NAME}\0{library}\0")
    elif way == "process":
        machine("_MAPPED_FILES", f"1-2 r--p 0 0:1 7 /lib/a.so\n3-4 r--p 0 0:1 8   {library}\n")
    elif way != "prefix":
        monkeypatch.setenv(way, str(library.parent))
    assert locate._find() == library
    assert locate.is_installed()
    assert not locate.may_have_accelerator()
    machine("_DEVICES/nvidiactl")
    assert locate.may_have_accelerator()


def test_a_plugin_may_bring_any_device(machine):
    add_wheel(machine, "cpu")
    assert not locate.may_have_accelerator()
    machine("site/tensorflow-plugins/device.so")
    assert locate.may_have_accelerator()


def test_asking_loads_nothing():
    code = """
        from tfcy._tensorflow import locate
        assert locate.is_installed()
        locate.may_have_accelerator()
        assert "libtensorflow" not in open("/proc/self/maps").read()
    """
    run_python(code, prelude="")


def test_each_feature_says_that_it_needs_tensorflow(tmp_path):
    (tmp_path / "file").touch()
    code = """
    from tfcy._tensorflow import locate
    assert not locate.is_installed()
    traced = tfcy.function(lambda x: x)

    def nested():
        with locate.needing_tensorflow("the outer feature"):
            tfcy.Variable(1)

    uses = {
        "the op AddV2": lambda: tfcy.ops.add(1, 2),
        "tfcy.function": lambda: traced(np.ones(2)),
        "tfcy.save": lambda: tfcy.save(traced, sys.argv[1] + "2"),
        "tfcy.Variable": lambda: tfcy.Variable(1),
        "tfcy.runtime_info": tfcy.runtime_info,
        "the op library .*": lambda: tfcy.load_op_library(sys.argv[1]),
        "the checkpoint .* V1": lambda: tfcy.load_checkpoint(sys.argv[1]),
        "the outer feature": nested,
    }
    for what, use in uses.items():
        with pytest.raises(tfcy.errors.NotFoundError, match=f"^{what} needs Tens.*pip install"):
            use()
    """
    run_python(HIDE_THE_WHEEL + code, tmp_path / "file", env=DEFAULT_SEARCH)


def test_other_errors_pass_through():
    with pytest.raises(errors.NotFoundError, match=r"^no file$"), locate.needing_tensorflow("x"):
        raise errors.NotFoundError("no file")
