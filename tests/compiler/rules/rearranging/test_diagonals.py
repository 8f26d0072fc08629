"""Diagonals and bands, in every alignment."""

import itertools

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.support import floats
from tfcy import raw_ops as raw

BANDS = [0, [2], [-1, -1], [0, 1], [-2, 1], [1, 3], [-3, -1]]
ALIGNMENTS = [None, "LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]


def versioned(name, align, **inputs):
    if align is None:
        return getattr(raw, f"{name}V2")(**inputs)
    return getattr(raw, f"{name}V3")(**inputs, align=align)


@pytest.mark.parametrize(("k", "align"), list(itertools.product(BANDS, ALIGNMENTS)))
def test_bands_are_read_and_written(k, align):
    def model(x):
        band = versioned("MatrixDiagPart", align, input=x, k=k, padding_value=9.0)
        rows, columns = (raw.Shape(input=x)[axis] for axis in (-2, -1))
        made = (
            versioned(
                "MatrixDiag", align, diagonal=band, k=k, num_rows=r, num_cols=c, padding_value=7.0
            )
            for r, c in [(rows, columns), (rows, -1), (-1, -1)]
        )
        # TensorFlow infers a wrong rank from a band whose shape it knows in part.
        new = raw.PlaceholderWithDefault(input=-band, shape=None)
        return band, versioned("MatrixSetDiag", align, input=x, diagonal=new, k=k), *made

    graph = Agreement(model, ("f4", [None] * 3))
    for shape in [(2, 4, 4), (1, 4, 7), (2, 6, 4), (1, 1, 1), (1, 2, 5), (1, 5, 2)]:
        graph.on(floats(*shape))
    for shape in [(0, 4, 4), (1, 0, 4), (1, 4, 0)]:
        graph.on(floats(*shape), in_kernels=False)
    Agreement(model, ("f4", [4, 5])).on(floats(4, 5))


def test_a_single_diagonal_may_be_fed():
    def model(x, k):
        part = raw.MatrixDiagPartV3(input=x, k=k, padding_value=0)
        made = raw.MatrixDiagV3(diagonal=part, k=k, num_rows=-1, num_cols=-1, padding_value=5)
        return part, made, raw.MatrixSetDiagV3(input=x, diagonal=part + 50, k=k)

    for shape in ([3, 4], [None, None]):
        graph = Agreement(model, ("i4", shape), ("i4", []))
        for k in range(-4, 6):
            graph.on(np.arange(12).reshape(3, 4), k)


def test_the_size_of_a_new_matrix_must_fit():
    graph = Agreement(
        lambda x, r, c: raw.MatrixDiagV3(
            diagonal=x, k=1, num_rows=r, num_cols=c, padding_value=2.0
        ),
        ("f4", [None]),
        *[("i4", [])] * 2,
    )
    for rows, columns in itertools.product([-2, -1, 1, 2, 3, 4], repeat=2):
        graph.on(floats(2), rows, columns)
    graph.on(floats(0), -1, -1, in_kernels=False)


@pytest.mark.parametrize("dtype", ["f4", "i8", "?", "c8"])
def test_main_diagonals(dtype):
    def model(x):
        part = raw.MatrixDiagPart(input=x)
        return part, raw.MatrixDiag(diagonal=x), raw.MatrixSetDiag(input=x, diagonal=part[::-1])

    graph = Agreement(model, (dtype, [None] * 3))
    for shape in [(2, 3, 3), (2, 2, 5), (3, 4, 1)]:
        graph.on(np.arange(np.prod(shape)).reshape(shape) % 7)


def test_diagonals_of_tensors():
    graph = Agreement(lambda x: raw.Diag(diagonal=x), ("f4", [None, None]))
    graph.on(floats(2, 3))
    graph.on(floats(0, 3), in_kernels=False)
    graph = Agreement(lambda x: raw.DiagPart(input=x), ("f4", [None] * 4))
    graph.on(floats(2, 3, 2, 3))
    graph.refuses(floats(2, 3, 3, 2))
