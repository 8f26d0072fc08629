"""Makes one `Normalize` of the ops of a layer normalization or an RMS normalization."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.normalize import Normalize
from tfcy._compiler.primitives.row_kernel import RowKernel
from tfcy._compiler.primitives.views import Broadcast, base_of
from tfcy._compiler.rewrites.algebra import Term, as_term, number_of, unbroadcast, unreshaped
from tfcy._compiler.rewrites.draft import Draft
from tfcy._compiler.values import FLOAT
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Shape, product

_MAX_NODES = 16  # between the root and the result


class _Statistics(NamedTuple):
    """`root` is that of `epsilon` plus the mean square of each row of `centered`."""

    x: Value
    rows: Shape  # the shape of `x` as a matrix
    mean: Value | None  # `centered` is `x` less this
    centered: Value
    epsilon: Value
    root: Value


def recognize_normalizations(draft: Draft) -> None:
    """Replace each formula of the form `(x - mean) / root * scale + offset`, multiplied out or not.

    Needs every user of a value to run. The primitives that it was made of may be left unused.
    """
    for node in draft.builder.scope:
        if operation_of(node) != "sqrt" or not (statistics := _statistics(node.output())):
            continue
        following = _following(node)
        for last in following:
            if last.output().shape == statistics.x.shape and operation_of(last):
                terms = list(_terms(last.output(), following, 1))
                if result := _normalized(draft.beside(last), statistics, terms):
                    last.output().replace_with(result)
                    break


def _averaged(mean: Value) -> tuple[Value, Shape] | None:
    """Return what `mean` averages and its shape as a matrix, if `mean` broadcasts along its rows."""
    quotient = unreshaped(mean).producer
    if operation_of(quotient) != "divide":
        return None
    total = unreshaped(quotient.inputs[0]).producer
    if total.primitive != RowKernel("add", ()):
        return None
    [matrix] = total.inputs
    return (
        (unreshaped(matrix), matrix.shape)
        if number_of(quotient.inputs[1]) == matrix.shape[1]
        else None
    )


def _has_one_for_each_row(statistic: Value, x: Value, rows: Shape) -> bool:
    shape, rank = x.shape, len(x.shape)
    return any(
        statistic.shape == shape[:axis] + (1,) * (rank - axis) and product(shape[axis:]) == rows[1]
        for axis in range(rank)
    )


def _statistics(root: Value) -> _Statistics | None:
    total = root.producer.inputs[0].producer
    if operation_of(total) != "add" or root.dtype != FLOAT:
        return None
    variance, epsilon = sorted(total.inputs, key=lambda x: _averaged(x) is None)
    if product(base_of(epsilon).shape) != 1 or not (found := _averaged(variance)):
        return None
    square, rows = found[0].producer, found[1]
    if operation_of(square) != "multiply" or square.inputs[0] is not square.inputs[1]:
        return None
    centered = square.inputs[0]
    if not _has_one_for_each_row(root, centered, rows):
        return None
    if operation_of(centered.producer) == "subtract":
        x, mean = centered.producer.inputs[0], unbroadcast(centered.producer.inputs[1])
        if _averaged(mean) == (unreshaped(x), rows) and mean.shape == root.shape:
            return _Statistics(x, rows, mean, centered, base_of(epsilon), root)
    return _Statistics(centered, rows, None, centered, base_of(epsilon), root)


def _following(root: Node) -> list[Node]:
    """Return the first Maps and broadcasts that follow from `root`, with the nearest first."""
    found = [root]
    for node in found:
        for user, _ in node.output().users:
            if len(found) > _MAX_NODES:
                return found
            if user not in found and (operation_of(user) or isinstance(user.primitive, Broadcast)):
                found.append(user)
    return found


def _terms(value: Value, following: list[Node], sign: int, depth: int = 3) -> Iterator[Term]:
    """Take apart a sum, as far as its parts follow from the root."""
    node = unbroadcast(value).producer
    name = operation_of(node)
    if name in ("add", "subtract") and node in following and depth:
        yield from _terms(node.inputs[0], following, sign, depth - 1)
        yield from _terms(node.inputs[1], following, sign if name == "add" else -sign, depth - 1)
    elif node not in following:
        yield Term(sign, (node.output(),))
    else:
        term = as_term(value, lambda part: part in following or operation_of(part) == "negative")
        yield term._replace(coefficient=term.coefficient * sign)


def _scale_of(term: Term, value: Value | None, sign: int) -> tuple[float, Counter[Value]] | None:
    """Return the rest of a term that has the factor `sign * value`."""
    if value is None or value not in term.factors:
        return None
    return term.coefficient * sign, Counter(term.factors) - Counter([value])


def _normalized(b: Builder, statistics: _Statistics, terms: list[Term]) -> Value | None:
    """Return the sum of `terms`, computed with a `Normalize`, if they have its form."""
    x, rows, mean, centered, epsilon, root = statistics
    rooted = [term for term in terms if term.divisors]
    offsets = [term for term in terms if not term.divisors]
    if any(term.divisors != (root,) for term in rooted):
        return None
    if any(len(term.factors) != 1 or abs(term.coefficient) != 1 for term in offsets):
        return None
    scale = _scale_of(rooted[0], centered, 1) if len(rooted) == 1 else None
    for first, second in (rooted, rooted[::-1]) if len(rooted) == 2 else ():
        if (own := _scale_of(first, x, 1)) == _scale_of(second, mean, -1):
            scale = scale or own
    if scale is None:
        return None
    inputs = b.reshape(x, rows), b.reshape(epsilon, ())
    result = b.reshape(b.add(Normalize(mean is not None), inputs, FLOAT, rows), x.shape)
    if scale[0] != 1:
        result = b.map("multiply", result, scale[0])
    for factor in scale[1].elements():
        result = b.map("multiply", result, b.broadcast(factor, x.shape))
    for sign, [offset], _ in offsets:
        result = b.map("add" if sign > 0 else "subtract", result, b.broadcast(offset, x.shape))
    return result
