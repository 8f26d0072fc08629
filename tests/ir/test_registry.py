"""The op definitions that come with tfcy, and those of the library that replace them."""

import pytest

import tfcy
from tests.support import run_python
from tfcy import protos
from tfcy._ir import registry


def test_the_shipped_definitions_are_those_of_their_release():
    title, *lines = registry._shipped_file()[0].partition(b"\n\n")[0].decode().splitlines()
    names = [line.split()[0] for line in lines]
    shipped = {name: protos.OpDef.FromString(registry.shipped_op_def(name)) for name in names}
    assert [op_def.name for op_def in shipped.values()] == names
    assert {"AddV2", "_Arg", "StatefulPartitionedCall"} <= shipped.keys()
    assert not any(op_def.summary or op_def.description for op_def in shipped.values())
    if title.split()[-1] == tfcy.runtime_info().version:
        for name, op_def in shipped.items():
            real = protos.OpDef.FromString(registry.registered_op(name).SerializeToString())
            real.ClearField("summary")
            for part in (real, *real.input_arg, *real.output_arg, *real.attr):
                part.ClearField("description")
            assert op_def == real


@pytest.mark.parametrize("name", ["", "Ad", "dd", "Abort 0", "The", "Abs\n", "Abs\0", "\ud800"])
def test_what_is_no_op(name):
    tfcy.load_runtime()
    assert registry.shipped_op_def(name) is None
    assert registry.registered_op(name) is None


def test_the_library_answers_only_once_it_is_loaded(libraries):
    code = """
        import sys, tfcy
        from tfcy._ir import op_effects, registry

        assert registry.registered_op("MatMul").attr[0].name == "transpose_a"
        assert registry.registered_op("ZeroOut") is None
        assert op_effects.effects_of_type("ZeroOut") == op_effects.ASSUMED
        # Stand for a release in which the op is defined otherwise.
        registry.registered_op("Relu").is_stateful = True
        assert op_effects.effects_of_type("Relu") == op_effects.ASSUMED
        assert "libtensorflow" not in open("/proc/self/maps").read()

        tfcy.load_op_library(sys.argv[1])
        assert not registry.registered_op("Relu").is_stateful
        assert not op_effects.effects_of_type("Relu") | op_effects.effects_of_type("ZeroOut")
    """
    run_python(code, libraries / "zero_out.so", prelude="")
