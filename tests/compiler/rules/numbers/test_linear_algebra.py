"""Inverses, determinants, linear systems, and the fused recurrent cells."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tfcy import errors, ops
from tfcy import raw_ops as raw

TOLERANCES = {"f4": {"rtol": 1e-4, "atol": 1e-5}, "f8": {"rtol": 1e-11, "atol": 1e-12}}


def agreement(model, dtype, *ranks):
    return Agreement(model, *[(dtype, [None] * rank) for rank in ranks], **TOLERANCES[dtype])


def regular(rng, count, side):
    """Return well-conditioned matrices with a heavy diagonal."""
    return rng.normal(0, 0.5 / side**0.5, (count, side, side)) + np.eye(side) * 2


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("adjoint", [False, True])
def test_inverses_and_solutions(dtype, adjoint):
    inverse = agreement(lambda x: raw.MatrixInverse(input=x, adjoint=adjoint), dtype, 3)
    solution = agreement(
        lambda x, y: raw.MatrixSolve(matrix=x, rhs=y, adjoint=adjoint), dtype, 3, 3
    )
    rng = np.random.default_rng(0)
    for side in (1, 2, 5, 40):
        x = regular(rng, 3, side)[:, rng.permutation(side)]
        inverse.on(x)
        solution.on(x, rng.normal(size=(3, side, 4)))
    for bad in ([[[1, 2], [2, 4]]], [[[0, 0], [0, 0]]], np.ones((1, 2, 3))):
        inverse.refuses(bad)
        solution.refuses(bad, np.ones((1, 2, 1)))
    solution.refuses(np.eye(2)[None], np.ones((2, 2, 1)))
    for shape in [(0, 2, 2), (2, 0, 0)]:
        inverse.on(np.ones(shape), in_kernels=False)
        solution.on(np.ones(shape), np.ones(shape), in_kernels=False)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_triangular_systems_broadcast(dtype):
    def model(x, y):
        flags = np.ndindex(2, 2)
        return [
            raw.MatrixTriangularSolve(matrix=x, rhs=y, lower=bool(i), adjoint=bool(j))
            for i, j in flags
        ]

    graph = agreement(model, dtype, 3, 4)
    rng = np.random.default_rng(0)
    for count, side in [(3, 1), (1, 4), (3, 35)]:
        graph.on(regular(rng, count, side), rng.normal(size=(2, 3, side, 2)))
    graph.on([[[0]]], [[[[1, -1]]]])
    graph.refuses(regular(rng, 1, 3), np.ones((1, 1, 2, 2)))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_determinants_and_factors(dtype):
    determinants = agreement(
        lambda x: [raw.MatrixDeterminant(input=x), *raw.LogMatrixDeterminant(input=x)], dtype, 3
    )
    factors = agreement(lambda x: raw.Cholesky(input=x), dtype, 3)
    # Where it fails, TensorFlow leaves the upper triangle unset.
    lower = agreement(lambda x: raw.MatrixBandPart(raw.Cholesky(input=x), -1, 0), dtype, 3)
    rng = np.random.default_rng(0)
    for side in (1, 2, 5, 40):
        x = regular(rng, 3, side)
        determinants.on(x[:, rng.permutation(side)] * [[[1]], [[-1]], [[0.5]]])
        factors.on(x)
    for graph in (determinants, lower):
        graph.on([[[1, 2], [2, 4]], [[1, 0], [0, -1]], [[0, 0], [0, 0]], [[2, 0], [1, 2]]])
        graph.on([[[np.nan]], [[np.inf]], [[-np.inf]]], in_kernels=False)
        graph.refuses(np.ones((1, 2, 3)))
        for shape in [(0, 2, 2), (2, 0, 0)]:
            graph.on(np.ones(shape), in_kernels=False)


def test_cross_products():
    graph = agreement(lambda x, y: raw.Cross(a=x, b=y), "f4", 2, 2)
    graph.on(*np.random.default_rng(0).normal(size=(2, 5, 3)))
    graph.refuses(np.ones((2, 4)), np.ones((2, 4)), kind=errors.FailedPreconditionError)
    graph.refuses(np.ones((2, 3)), np.ones((1, 3)))


def weights(seed, **shapes):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(size=shape).astype("f4") for name, shape in shapes.items()}


def test_the_gru_cell():
    fixed = weights(0, w_ru=(7, 8), w_c=(7, 4), b_ru=8, b_c=4)
    graph = agreement(lambda x, h: list(raw.GRUBlockCell(x=x, h_prev=h, **fixed)), "f4", 2, 2)
    graph.on(*weights(1, x=(5, 3), h=(5, 4)).values())
    graph.refuses(*weights(1, x=(5, 2), h=(5, 4)).values())
    graph.refuses(*weights(1, x=(5, 3), h=(1, 4)).values())


@pytest.mark.parametrize("settings", [{}, {"use_peephole": True, "cell_clip": 0.5}])
def test_the_lstm_cell_and_its_loops(settings):
    fixed = weights(0, w=(7, 16), wci=4, wcf=4, wco=4, b=16) | settings

    def model(x, cell, state, steps):
        inputs = {"cs_prev": cell, "h_prev": state, **fixed}
        results = list(raw.LSTMBlockCell(x=x[0], forget_bias=0.3, **inputs))
        for loop in (raw.BlockLSTM, raw.BlockLSTMV2):
            every = loop(seq_len_max=steps, x=x, **inputs)
            # TensorFlow sets only these two beyond the last step.
            results += [every[1], every[6], *(each[:2] for each in every)]
        return results

    specs = ("f4", [None, None, 3]), *[("f4", [None, 4])] * 2, ("i8", [])
    graph = Agreement(model, *specs, **TOLERANCES["f4"])
    inputs = weights(1, x=(6, 2, 3), cell=(2, 4), state=(2, 4)).values()
    for steps in (6, 2, 4):
        graph.on(*inputs, steps)
    graph.refuses(*weights(1, x=(6, 2, 3), cell=(1, 4), state=(2, 4)).values(), 6)


def test_a_block_of_lstm_steps_may_be_in_a_loop():
    fixed = weights(0, w=(8, 16), wci=4, wcf=4, wco=4, b=16)

    def layer(i, x):
        return i + 1, raw.BlockLSTM(seq_len_max=3, x=x, cs_prev=x[0], h_prev=x[1], **fixed)[6]

    graph = Agreement(
        lambda x, depth: ops.while_loop(lambda i, _: i < depth, layer, (0, x))[1],
        ("f4", [3, 2, 4]),
        ("i4", []),
        **TOLERANCES["f4"],
    )
    for depth in (0, 3):
        graph.on(weights(1, x=(3, 2, 4))["x"], depth)
