"""Complex numbers as inputs, results and constants, and their arithmetic."""

import itertools

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tfcy import ops
from tfcy import raw_ops as raw

CLOSE = {"rtol": 1e-5, "atol": 1e-6}
MATRIX = "c8", [None, None]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def complexes(*shape, seed=0):
    return noise(*shape, 2, seed=seed + 100).view(np.complex64)[..., 0]


def all_pairs(*numbers):
    return np.float32([*itertools.product(numbers, repeat=2)]).view(np.complex64)


def test_parts_are_split_and_joined_exactly(isa):
    def model(z, x):
        re, im = raw.Real(input=z), raw.Imag(input=z)
        moved = ops.transpose(raw.Complex(real=x, imag=im))[::-1, 1:]
        filled = raw.PadV2(input=moved, paddings=[[1, 0], [0, 2]], constant_values=np.complex64(1j))
        return [
            *(
                re,
                im,
                raw.Conj(input=z),
                raw.Imag(input=filled),
                raw.Neg(x=ops.reshape(moved, [-1])),
            ),
            raw.ConjugateTranspose(x=z, perm=[1, 0]),
            raw.ConjugateTranspose(x=re, perm=[1, 0]),
            raw.Real(input=ops.concat([z, raw.OnesLike(x=z)], 1)),
        ]

    graph = Agreement(model, MATRIX, ("f4", [None]))
    graph.on(complexes(5, 19), noise(19))
    graph.on(all_pairs(0, -0.0, np.inf, 1), noise(1))
    graph.on(complexes(0, 3), noise(3), in_kernels=False)
    graph.refuses(complexes(5, 3), noise(2))


def test_magnitudes_and_angles_have_the_whole_range(isa):
    graph = Agreement(lambda z: [raw.ComplexAbs(x=z), raw.Angle(input=z)], MATRIX, rtol=1e-6)
    graph.on(complexes(70, 333))
    graph.on(all_pairs(0, -0.0, 1e-30, -3e-20, 1, -2e19, 1e38))
    graph.on(all_pairs(1, -np.inf, np.inf))
    graph.on(all_pairs(1, np.nan))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i4", "i8", "?"])
def test_casts_drop_or_add_the_imaginary_part(dtype):
    def model(x, z):
        return raw.Cast(x=x, DstT=np.complex64), raw.Cast(x=z, DstT=np.dtype(dtype))

    z = all_pairs(0, 2.7, -1.5)
    Agreement(model, (dtype, [None, 1]), MATRIX).on(z.real, z)


@pytest.mark.parametrize("number", [np.complex128(0.1 - 2j), np.float64([0.1, 3])])
def test_wide_constants_are_narrowed(number):
    graph = Agreement(lambda z: z + raw.Cast(x=number, DstT=np.complex64), MATRIX)
    graph.on(complexes(3, 2))


def test_arithmetic_broadcasts(isa):
    names = "Add AddV2 Sub Mul MulNoNan Div RealDiv DivNoNan Pow SquaredDifference Equal NotEqual"

    def model(x, y):
        constant = complexes(1, seed=2)
        results = [getattr(raw, name)(x=x, y=y) for name in names.split()]
        return [*results, x * constant, raw.AddN(inputs=[x, x, x]), raw.BiasAdd(value=x, bias=x[0])]

    graph = Agreement(model, MATRIX, MATRIX, **CLOSE)
    x = complexes(6, 11)
    for y in (complexes(6, 11, seed=1), x[:1], x[:, :1], x.real, x.imag * 1j):
        graph.on(x, y)
    graph.on(x[:0], x[:1], in_kernels=False)
    graph.refuses(x, x[:2])


def test_quotients_stay_in_range():
    graph = Agreement(lambda x, y: raw.RealDiv(x=x, y=y), MATRIX, MATRIX, rtol=1e-5)
    for scale in (1e-25, 1e25):
        graph.on(complexes(4, 8) * scale, complexes(4, 8, seed=1) * scale)


def test_zeros_give_no_nan_where_that_is_asked_for():
    def model(x, y):
        return raw.DivNoNan(x=x, y=y), raw.MulNoNan(x=x, y=y), raw.Sign(x=y), raw.Sqrt(x=y)

    graph = Agreement(model, MATRIX, MATRIX, **CLOSE)
    graph.on(complexes(9, 1), all_pairs(0, 1, -2))
    graph.on(np.full((9, 1), np.inf), np.zeros((9, 1)))


def test_functions(isa):
    names = "Exp Square Sqrt Rsqrt Reciprocal Log Sin Cos Tanh Sign"
    graph = Agreement(lambda z: [getattr(raw, op)(x=z) for op in names.split()], MATRIX, **CLOSE)
    graph.on(complexes(9, 13) * 3)
    graph.on(np.complex64([[1, -4, 2j, -3j, 0.01]]))
    graph.on(complexes(0, 2), in_kernels=False)


def test_exponentials_turn_by_any_angle():
    graph = Agreement(lambda z: raw.Exp(x=z), MATRIX, rtol=4e-7)
    graph.on(noise(7, 999) * np.logspace(-3, 9, 7)[:, None] * 1j)
    graph.on([np.arange(-999, 999) * np.pi / 4 * 1j, np.full(1998, -np.inf)])
    graph.on([[complex(0, np.nan), complex(1, np.inf), 1j]])


@pytest.mark.parametrize("axes", [[0], [-1], [0, 2], []])
def test_sums(axes):
    def model(z):
        return [
            raw.Sum(input=z, reduction_indices=np.int32(axes)),
            raw.Mean(input=z, reduction_indices=np.int32(axes), keep_dims=True),
            raw.Cumsum(x=z, axis=len(axes), reverse=not axes, exclusive=len(axes) == 2),
        ]

    graph = Agreement(model, ("c8", [None] * 3), atol=1e-5)
    graph.on(complexes(4, 3, 18))
    graph.on(complexes(4, 0, 2), in_kernels=False)


def test_sums_of_segments():
    def model(z, ids):
        return [
            raw.SegmentSum(data=z, segment_ids=ids),
            raw.UnsortedSegmentSum(data=z, segment_ids=ids[::-1], num_segments=5),
        ]

    graph = Agreement(model, MATRIX, ("i4", [None]), **CLOSE)
    graph.on(complexes(4, 3), [0, 0, 2, 3])
    graph.refuses(complexes(4, 3), [0, 0, 2, 7])


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("second", [False, True])
def test_products(first, second):
    weights = complexes(5, 5, seed=1)

    def model(z):
        batched = raw.BatchMatMul, raw.BatchMatMulV2
        return [
            raw.MatMul(a=z[0], b=weights, transpose_a=first, transpose_b=second),
            *(op(x=z, y=z, adj_x=first, adj_y=second) for op in batched),
            raw.BatchMatMulV3(x=z, y=weights, Tout=np.complex64, adj_x=first, adj_y=second),
            raw.Einsum(inputs=[z, weights], equation="bij,jk->kb"),
            raw.Einsum(inputs=[z], equation="bij->jb"),
        ]

    Agreement(model, ("c8", [None, 5, 5]), atol=2e-5).on(complexes(3, 5, 5))


def test_a_loop_carries_complex_numbers():
    def model(z, count):
        def step(i, w):
            return i + 1, raw.Conj(input=w * w) * np.complex64(0.1j) + z

        return ops.while_loop(lambda i, w: i < count, step, (0, z * z))[1]

    graph = Agreement(model, MATRIX, ("i4", []), **CLOSE)
    for count in (0, 1, 4):
        graph.on(complexes(3, 10), count)
