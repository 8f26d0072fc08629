"""Rules for sums of products by an equation."""

from __future__ import annotations

from functools import reduce

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import Stored
from tfcy._compiler.primitives.views import base_of
from tfcy._compiler.rules.reductions import sum_along
from tfcy._compiler.rules.table import expect, rule, verify
from tfcy._compiler.values import INT64
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, product

Label = str | int  # the axes of an ellipsis are numbered from its end


def _labels(term: str, rank: int) -> list[Label]:
    """Return the label of each axis in one term of an einsum equation."""
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before + after)
    verify(hidden >= 0 if ellipsis else hidden == 0, "{!r} does not fit {} axes", term, rank)
    labels: list[Label] = [*before, *range(-hidden, 0), *after]
    expect("." not in labels, "a term has a stray dot")
    return labels


@rule("Einsum")
def _einsum(b: Builder, node: Node, *operands: Value) -> Value:
    sources, arrow, target = node.attr("equation").s.decode("latin-1").partition("->")
    terms = sources.split(",")
    expect(arrow and len(terms) == len(operands) <= 2, "its equation does not fit its inputs")
    pairs = zip(terms, operands, strict=True)
    taken = [_diagonals(b, _labels(term, len(x.shape)), x) for term, x in pairs]
    given = [labels for labels, _ in taken]
    hidden = max(sum(isinstance(label, int) for label in labels) for labels in given)
    wanted = _labels(target, len(target.replace("...", "")) + hidden)
    expect(
        all(any(label in labels for labels in given) for label in wanted), "a label has no source"
    )

    shared = [label for label in given[0] if len(given) == 2 and label in given[1]]
    dims: list[dict[Label, Dim]] = []
    values = []
    for labels, x in taken:
        alone = [i for i, label in enumerate(labels) if label not in wanted and label not in shared]
        dims.append({label: x.shape[i] for i, label in enumerate(labels) if i not in alone})
        values.append(b.reshape(sum_along(b, x, alone), list(dims[-1].values())))
    order, result = list(dims[0]), values[0]
    if len(values) == 2:
        for label in shared:
            if isinstance(label, str):  # only an ellipsis broadcasts
                b.unify(dims[0][label], dims[1][label])
        batch = [label for label in dict.fromkeys(wanted) if label in shared]
        summed = [label for label in shared if label not in wanted]
        is_stored = isinstance(base_of(values[1]).producer.primitive, Stored)
        if batch and wanted[-1] not in dims[1] and not is_stored:
            # The columns are to be the last axis, as Keras's attention scores need.
            values, dims = values[::-1], dims[::-1]
        rows, columns = ([label for label in own if label not in shared] for own in dims)
        result = b.matmul(
            _as_matrices(b, values[0], dims[0], batch, rows, summed),
            _as_matrices(b, values[1], dims[1], batch, summed, columns),
        )
        free = [dims[0][label] for label in rows] + [dims[1][label] for label in columns]
        order = batch + rows + columns
        result = b.reshape(result, [*result.shape[:-2], *free])
    return _spread(b, result, order, wanted)


def _as_matrices(b: Builder, x: Value, dims: dict[Label, Dim], *groups: list[Label]) -> Value:
    """Arrange `x` by the labels of its batch, of its rows and of its columns."""
    x = b.transpose(x, [list(dims).index(label) for group in groups for label in group])
    batch, rows, columns = ([dims[label] for label in group] for group in groups)
    return b.reshape(x, [*batch, product(rows), product(columns)])


def _diagonals(b: Builder, labels: list[Label], x: Value) -> tuple[list[Label], Value]:
    """Keep one axis for each label, with the elements whose indices for that label are equal."""
    for label in dict.fromkeys(labels):
        if labels.count(label) > 1:
            own = [axis for axis, each in enumerate(labels) if each == label]
            others = [axis for axis in range(len(labels)) if axis not in own]
            length = reduce(b.unify, (x.shape[axis] for axis in own))
            kept = [x.shape[axis] for axis in others]
            x = b.reshape(b.transpose(x, others + own), (*kept, product([length] * len(own))))
            if 0 in x.shape:
                x = b.fill(0, x.dtype, (*kept, length))
            else:
                stride = sum(product([length] * power) for power in range(len(own)))
                places = b.map("multiply", b.count_to(length), b.scalar(stride, INT64))
                x = b.gather(x, places, len(kept))
            labels = [*(labels[axis] for axis in others), label]
    return labels, x


def _spread(b: Builder, x: Value, labels: list[Label], wanted: list[Label]) -> Value:
    """Give `x` the axes `wanted`. Where a label repeats, all but the diagonal is 0."""
    firsts = [wanted.index(label) for label in wanted]
    dims = [x.shape[labels.index(label)] for label in wanted]
    x = b.transpose(x, [labels.index(label) for label in dict.fromkeys(wanted)])
    x = b.reshape(x, [dim if firsts[axis] == axis else 1 for axis, dim in enumerate(dims)])
    for axis, first in enumerate(firsts):
        if axis != first:
            shapes = ((dims[axis], *[1] * (len(dims) - 1 - at)) for at in (axis, first))
            indices = (b.reshape(b.count_to(dims[axis]), shape) for shape in shapes)
            x = b.map("select", b.map("equal", *indices), x, 0)
    return x
