"""Fake quantization, with TensorFlow's bits, and products of bytes."""

import itertools
from functools import partial

import numpy as np
import pytest
from google.protobuf import text_format

import tfcy
from tests.compiler.rules.agreement import Agreement
from tests.support import const, op

RANGES = [(-6, 6), (0, 6), (-1, 0), (-0.1, 63.65), (0.3, 2), (-3, -1), (-0.5, 254.5), (-1e-3, 7e4)]


def near_ties(least, most, levels, dtype="f4"):
    """Return numbers at, and right beside, the borders between levels."""
    random = np.random.default_rng(levels)
    halves = random.integers(-levels - 2, levels + 2, 200) + 0.5
    steps = (most - least) / levels, max(-least, most) / max(levels // 2, 1)
    ties = np.concatenate([halves * step for step in steps]).astype(dtype)
    beside = [np.nextafter(ties, end) for end in (-np.inf, np.inf)]
    others = [
        *(least - 1 + (most - least + 2) * random.random(95)),
        0,
        -0.0,
        np.inf,
        -np.inf,
        np.nan,
    ]
    return np.concatenate([ties, *beside, others]).astype(dtype)


@pytest.mark.parametrize(("bits", "is_narrow"), [(8, False), (8, True), (2, True), (16, False)])
def test_each_form_rounds_as_tensorflow_does(bits, is_narrow):
    options = {"num_bits": bits, "narrow_range": is_narrow}
    ranges = [*RANGES, (0, 0), (2, 2), (3, -1)]
    columns = np.stack([near_ties(*ends, 2**bits - 1 - is_narrow) for ends in ranges], 1)

    def model(x, least, most):
        return [
            op("FakeQuantWithMinMaxVarsPerChannel", x, least, most, **options),
            *(
                op("FakeQuantWithMinMaxVars", x[:, i], least[i], most[i], **options)
                for i in range(len(ranges))
            ),
            *(
                op("FakeQuantWithMinMaxArgs", x[:, i], min=float(low), max=float(high), **options)
                for i, (low, high) in enumerate(RANGES)
            ),
        ]

    graph = Agreement(model, ("f4", [None, None]), ("f4", [None]), ("f4", [None]))
    graph.on(columns, *zip(*ranges, strict=True), steps=bits == 2)
    graph.on(columns[:0], *zip(*ranges, strict=True), in_kernels=False, steps=False)
    graph.refuses(columns[:, 1:], *zip(*ranges, strict=True))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize(("bits", "is_signed"), [(8, True), (8, False), (3, True), (31, False)])
def test_symmetric_ranges(dtype, is_given, bits, is_signed):
    options = {"range_given": is_given, "signed_input": is_signed}

    def model(x, least, most, is_oracle=False):
        count = const(x.graph, bits, np.int32)
        results = []
        forms = itertools.product([-1, 0], [False, True])
        for version, (axis, is_narrow) in zip("2442", forms, strict=True):
            inputs = (x, least, most) if axis == 0 else (x[0], least[0], most[0])
            own = {"axis": axis, "narrow_range": is_narrow, **options}
            third = op("QuantizeAndDequantizeV3", *inputs, count, **own)
            add = partial(op, f"QuantizeAndDequantizeV{version}", *inputs, num_bits=bits, **own)
            if axis == 0 and is_given:  # TensorFlow 2.22 takes such a range only in version 3
                results += third, third if is_oracle else add()
            else:
                results += third, add(), add(round_mode="HALF_UP")
        return results

    specs = (dtype, [None, None]), (dtype, [None]), (dtype, [None])
    graph = Agreement(model, *specs, oracle=partial(model, is_oracle=True))
    ranges = [*RANGES, (0, 0)]
    rows = np.stack([near_ties(*ends, 2**bits - 1, dtype) for ends in ranges])
    rows = rows if is_given else rows[:, :-3]  # what a NaN does to a range depends on its place
    graph.on(rows, *zip(*ranges, strict=True), steps=bits == 3)
    if is_given:
        assert "input_min 1.0 > input_max 0.0" in graph.refuses(rows[:1], [1], [0])
        graph.refuses(rows, [0, 0], [1, 1])
    else:
        graph.on(rows[:, :0], *zip(*ranges, strict=True), in_kernels=False, steps=False)


@pytest.mark.parametrize("is_given", [False, True])
def test_the_first_version_has_its_range_in_attributes(is_given):
    text = f"""
        versions {{ producer: 21 }}
        node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} }}
        node {{
            name: "y" op: "QuantizeAndDequantize" input: "x"
            attr {{ key: "T" value {{ type: DT_FLOAT }} }}
            attr {{ key: "range_given" value {{ b: {is_given} }} }}
            attr {{ key: "input_min" value {{ f: -1 }} }}
            attr {{ key: "input_max" value {{ f: 3 }} }}
        }}
    """

    def model(x):
        old = text_format.Parse(text, tfcy.protos.GraphDef())
        return x.graph.import_graph_def(old, input_map={"x:0": x}, return_elements=["y:0"])

    Agreement(model, ("f4", [None])).on(near_ties(-1, 3, 255)[:-3])


@pytest.mark.parametrize("depth", [3, 1024, 2500])
@pytest.mark.parametrize(("left", "right"), [("i1", "i1"), ("u1", "i1"), ("u1", "u1")])
def test_products_of_bytes_are_exact(depth, left, right):
    random = np.random.default_rng(depth)
    x, y = (random.integers(0, 256, (2, n, depth)) for n in (5, 19))
    x[0], y[0, :2] = 255 if left == "u1" else 128, [[255], [128]]
    x[0, :, 0] = 1  # so that the sums are odd

    def model(x, y):
        wide = [op("Cast", each, DstT=np.int32) for each in (x, y)]
        return [
            op("BatchMatMulV3", x, y, Tout=np.int32, adj_y=True),
            op("Einsum", wide, equation="abc,adc->adb"),
        ]

    graph = Agreement(model, (left, [2, None, depth]), (right, [2, 19, depth]))
    graph.on(x.astype(left), y.astype(right))
    assert "product" in graph.kernels
