"""A lower precision needs no TensorFlow, and a second start in it needs no compiler."""

from tests.lowered import each_precision, write_product
from tests.standalone.processes import run_without_tensorflow
from tests.standalone.test_server import write_two_signatures
from tests.support import run_python


@each_precision
def test_a_signature_after_the_default_one_is_lowered(tmp_path, precision):
    code = """
        from tests.lowered import assert_lowered
        ids = np.int32([3, 499, 7])
        lookup = tfcy.load(sys.argv[1], precision=sys.argv[2]).signatures["lookup"]
        assert lookup.precision == sys.argv[2]
        assert_lowered(lookup(ids)["y"], tfcy.load(sys.argv[1]).signatures["lookup"](ids)["y"])
    """
    run_without_tensorflow(code, write_two_signatures(tmp_path), precision)


def test_a_second_start_does_not_compile_and_gives_the_same_bits(tmp_path):
    code = """
        import sys, numpy as np, tfcy
        result = tfcy.load(sys.argv[1], precision="int8")(np.ones((1, 64), "f4"))["y"]
        print(result.tobytes().hex(), "tfcy._compiler.pipeline" in sys.modules)
    """
    path = write_product(tmp_path / "model.pb")
    cache = {"TFCY_CACHE_DIR": tmp_path / "cache"}
    first, second = (run_python(code, path, env=cache, prelude="").stdout.split() for _ in range(2))
    assert (first[1], second[1]) == ("True", "False")
    assert first[0] == second[0]
