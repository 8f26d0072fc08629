"""Dtypes, shapes, layouts and casts, through a real run and through `Tensor`."""

import array
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tfcy
from tests.support import assert_same, counting_copies, invalid, op, placed, placeholder, unary
from tfcy import dtypes

NAMES = sorted(set(dtypes._NAMES.values()) - {"string", "resource", "variant"})
LAST_RELEASE_WITHOUT = {
    **dict.fromkeys(("float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz"), (2, 18)),
    **dict.fromkeys(("int2", "uint2", "float4_e2m1fn"), (2, 19)),
}
SHAPES = hnp.array_shapes(min_dims=0, max_dims=7, min_side=0, max_side=3)
LAYOUTS = {
    "aligned": placed,
    "misaligned": lambda a: placed(a, 16),
    "odd address": lambda a: placed(a, 1),
    "fortran": lambda a: a.copy("F"),
    "reversed": lambda a: np.flip(np.flip(a).copy()) if a.ndim else a,
    "strided": lambda a: np.stack([a, a], -1)[..., 0],
    "read-only": lambda a: np.broadcast_to(placed(a), a.shape),
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()) if a.dtype.isbuiltin == 1 else a,
}


@st.composite
def arrays(draw, dtype):
    shape = draw(SHAPES)
    raw = np.random.default_rng(draw(st.integers(0, 99))).bytes(
        int(np.prod(shape)) * dtype.itemsize
    )
    values = np.frombuffer(raw, np.uint8) & 1 if dtype.kind == "b" else raw
    return np.frombuffer(values, dtype).reshape(shape)


@pytest.mark.parametrize("name", NAMES)
def test_every_dtype_shape_and_layout_round_trips(name):
    dtype = dtypes.as_dtype(name)
    release = tuple(map(int, tfcy.runtime_info().version.split(".")[:2]))
    if release <= LAST_RELEASE_WITHOUT.get(name, ()):
        with invalid("invalid DataType"):
            unary(dtype=dtype)
        return
    identity = unary(dtype=dtype)

    @settings(max_examples=60)
    @given(arrays(dtype), st.sampled_from(sorted(LAYOUTS)))
    def check(values, layout):
        laid_out = LAYOUTS[layout](values)
        assert_same(identity(laid_out), values)
        assert_same(tfcy.Tensor(laid_out).numpy(), values)
        assert_same(identity(tfcy.Tensor(laid_out)), values)

    check()


def test_dtypes_mean_what_they_mean_to_tensorflow(oracle):
    for name, expected in pickle.loads((oracle / "casts.pickle").read_bytes()).items():
        x = placeholder(graph := tfcy.Graph(), np.int32 if "int4" in name else np.float32)
        if name.startswith("q"):
            low, high = (op("Const", graph=graph, value=np.float32(v)) for v in (-1, 1))
            y, value = op("QuantizeV2", x, low, high, T=name)[0], [-1.0, 0.0, 0.5]
            expected = expected.view(dtypes.as_dtype(name))
        else:
            y, value = op("Cast", x, DstT=name), [0, 1, 2, 3, 6]
        assert_same(tfcy.Session(graph).run(y, {x: value}), expected)


@given(hnp.arrays(object, SHAPES, elements=st.binary(max_size=40)))
@settings(max_examples=50)
def test_bytes_round_trip(values):
    identity = unary(dtype=bytes)
    assert_same(identity(values), values)
    assert_same(identity(values.T), values.T)
    assert_same(identity(tfcy.Tensor(values)), values)
    if values.size:
        assert_same(identity(values.tolist()), values)
        assert_same(tfcy.Tensor(values.tolist()).numpy(), values)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"a\0\0", b"a\0\0"),
        ("é\0", b"\xc3\xa9\0"),
        ([b"a\0", "b", bytearray(b"c\0"), memoryview(b"d")], [b"a\0", b"b", b"c\0", b"d"]),
        (np.array([[b"a\0b", b""]]), [[b"a\0b", b""]]),
        (np.array(["é", "xy"]), [b"\xc3\xa9", b"xy"]),
        (np.array(["é", "xy"], ">U2")[::-1], [b"xy", b"\xc3\xa9"]),
        ([np.array(["a"]), np.array(["b"])], [[b"a"], [b"b"]]),
        (np.bytes_(b"ab"), b"ab"),
        (np.str_("ab"), b"ab"),
        ([], []),
        (pytest.param(b"x" * 100_000, b"x" * 100_000, id="long")),
    ],
)
def test_kinds_of_strings(value, expected):
    assert unary(dtype="string")(value).tolist() == expected
    assert tfcy.Tensor(value, "string").numpy().tolist() == expected


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([b"a", None], "row 1 is null"),
        ([1, 2], "got int at element 0"),
        (np.ones(2), "expected dtype string, got float64"),
        ([[b"a"], [b"b", b"c"]], "regular array"),
        ([b"a", [b"b"]], "got list at element 1"),
        ("\ud800", "not valid text"),
    ],
)
def test_what_is_no_string(value, words):
    with invalid(f"feed 'x:0': .*{words}"):
        unary(dtype="string")(value)


def test_a_list_that_holds_itself():
    endless = []
    endless.append(endless)
    for dtype in ("string", "float32"):
        with invalid("nested deeper|regular array"):
            unary(dtype=dtype)(endless)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.array([0.1, -3e38, np.inf, np.nan, 1e-60]), "float32"),
        (np.array([0.1, np.inf, np.nan, 65519.0])[::-1], "float16"),
        (np.array([3.40282356e38]), "float32"),
        (np.array([1.5], np.float16), "float64"),
        (np.array([1.5, np.nan], np.longdouble), "float32"),
        (np.array([-(2**31), 2**31 - 1]), "int32"),
        (np.array([0, 255]), "uint8"),
        (np.array([2**63 - 1], np.uint64), "int64"),
        (np.array([-8, 7]), "int4"),
        (np.array([2**60, -3]), "float32"),
        (np.array([255], np.uint8), "bfloat16"),
        (np.array([1.0, 448.0, np.nan]), "float8_e4m3fn"),
        (np.array([1.5, np.nan, -np.inf], ml_dtypes.bfloat16), "float32"),
        (np.array([1.5, np.inf], ml_dtypes.bfloat16), "float8_e5m2"),
        (np.array([1.5], ml_dtypes.float8_e5m2), "float8_e4m3fn"),
        (np.array([1 + 2j]), "complex64"),
        (np.array([1.5]), "complex64"),
        (np.array([1, 2.5], object), "float32"),
    ],
)
def test_casts_that_are_made(value, dtype):
    dtype = dtypes.as_dtype(dtype)
    expected = (value.astype(float) if value.dtype.kind == "V" else value).astype(dtype)
    assert_same(unary(dtype=dtype)(value), expected)


def test_python_numbers():
    assert unary(dtype="uint64")([1, 2**63 + 1]).tolist() == [1, 2**63 + 1]
    assert unary(dtype="float64")([2**70]).tolist() == [2.0**70]
    assert unary(dtype="int8")([[], []]).shape == (2, 0)
    assert unary(dtype="bool")([True, False]).tolist() == [True, False]
    assert unary(dtype="int32")(range(3)).tolist() == [0, 1, 2]
    assert unary(dtype="qint8")([-3, 4]).view(np.int8).tolist() == [-3, 4]
    assert_same(unary()(np.float64(2)), np.array(2, np.float32))


@pytest.mark.parametrize(
    ("value", "dtype", "words"),
    [
        (np.array([1.0]), "int32", "expected dtype int32, got float64"),
        ([1.0], "int64", "expected dtype int64, got float64"),
        (np.array([1.0], ml_dtypes.bfloat16), "int32", "got bfloat16"),
        (np.array([1j]), "float32", "got complex128"),
        ([1], "bool", "expected dtype bool, got int64"),
        ([True], "float32", "got bool"),
        (["1"], "float32", "expected dtype float32, got strings"),
        (np.array(["2020"], "M8[Y]"), "int64", "got datetime64"),
        (None, "float32", "got NoneType"),
        ({"a": 1}, "float32", "got dict"),
        ([1, None], "float32", "row 1 is null"),
        ([[1], [2, 3]], "float32", "regular array"),
        (np.ma.array([1.0], mask=True), "float32", "masked"),
        (np.array([2**31]), "int32", "2147483648 overflows the expected dtype int32"),
        (np.array([0, -(2**31) - 1])[::-1], "int32", "-2147483649 overflows"),
        ([-1], "uint64", "-1 overflows"),
        ([2**64], "uint64", "overflows"),
        ([-1, 2**63], "int64", "overflows"),
        ([128], "qint8", "128 overflows the expected dtype qint8"),
        ([8], "int4", "overflows"),
        (np.array([np.nan, 1e39]), "float32", r"1e\+39 overflows"),
        ([-65520.0], "float16", "overflows"),
        ([70000], "float16", "overflows"),
        pytest.param([10**400], "float64", "overflows", id="huge"),
        ([1e39j], "complex64", "overflows"),
        ([3.4e38], "bfloat16", "overflows"),
        ([500.0], "float8_e4m3fn", "overflows"),
        ([np.inf], "float8_e4m3fn", "inf overflows"),
    ],
)
def test_casts_that_are_refused(value, dtype, words):
    with invalid(f"feed 'x:0': .*{words}"):
        unary(dtype=dtype)(value)
    with invalid(words):
        tfcy.Tensor(value, dtype)


@pytest.mark.parametrize("layout", ["aligned", "misaligned", "strided"])
def test_bool_bytes_above_one_are_true(layout):
    value = LAYOUTS[layout](np.array([0, 1, 2, 255], np.uint8)).view(bool)
    assert unary("LogicalNot", bool)(value).view(np.uint8).tolist() == [1, 0, 0, 0]
    assert value.view(np.uint8).tolist() == [0, 1, 2, 255]


class OnlyArray:
    def __init__(self, values):
        self.__array__ = lambda dtype=None, copy=None: values


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


@pytest.mark.parametrize("wrap", [memoryview, OnlyArray, OnlyDLPack, tfcy.Tensor, np.ma.array])
def test_protocols_are_fed_without_a_copy(wrap):
    value = wrap(placed(np.float32([1, 2])))
    negate = unary("Neg")
    with counting_copies() as copied:
        assert negate(value).tolist() == [-1, -2]
    assert copied.bytes == 0


def test_other_buffers():
    assert unary()(array.array("d", [1, 2])).tolist() == [1, 2]
    for kind in (bytes, bytearray):
        assert unary(dtype=np.uint8)(kind(b"\1\2")).tolist() == [1, 2]


def test_dlpack_on_another_device_is_refused():
    value = OnlyDLPack(np.ones(2))
    value.__dlpack_device__ = lambda: (2, 0)
    with invalid("move it to the CPU"):
        unary()(value)


@pytest.mark.parametrize("dtype", [np.dtype("f4"), "f4", "float32", np.float32, ">f4"])
def test_dtype_arguments(dtype):
    assert dtypes.as_dtype(dtype) == np.float32


@pytest.mark.parametrize("dtype", ["nonsense", 99, np.longdouble, "M8[s]", "i4,i4"])
def test_what_is_no_dtype(dtype):
    with invalid("not a dtype|no type for"):
        tfcy.Tensor([], dtype)


@pytest.mark.parametrize("dtype", ["resource", "variant"])
def test_no_bytes_become_a_cpp_object(dtype):
    with invalid(f"a {dtype} tensor cannot be made"):
        tfcy.Tensor(np.zeros(64, np.uint8).view(dtypes.as_dtype(dtype)))
    x = placeholder(tfcy.Graph(), dtype)
    session = tfcy.Session(x.graph)
    with invalid(f"feed 'x:0': a {dtype} tensor"):
        session.run(op("Size", x), {x: b"x" * 64})
    with invalid(f"cannot fetch 'x:0': a {dtype} tensor"):
        session.run(x)
