"""Makes one `Normalize` of the ops of a layer normalization or an RMS normalization."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import Stored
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
    """`root` is that of `epsilon` plus each row's variance, or without `mean` its mean square."""

    x: Value
    rows: Shape  # the shape of `x` as a matrix
    mean: Value | None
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
    """Return what `mean` averages and its shape as a matrix, if it is the mean of each row."""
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


def _squared(square: Value) -> Value | None:
    a, b = square.producer.inputs if operation_of(square.producer) == "multiply" else (None, 0)
    return a if a is b else None


def _mean_subtracted(centered: Value) -> tuple[Value, Value] | None:
    """Return `x` and `mean`, if `centered` is `x` less the mean of each of its rows."""
    if operation_of(centered.producer) != "subtract":
        return None
    x, mean = centered.producer.inputs[0], unbroadcast(centered.producer.inputs[1])
    found = _averaged(mean)
    if found and found[0] is unreshaped(x) and _has_one_for_each_row(mean, x, found[1]):
        return x, mean
    return None


def _statistics(root: Value) -> _Statistics | None:
    """Read a variance in two passes, as `mean(x * x) - mean(x) ** 2`, or as both of those."""
    total = root.producer.inputs[0].producer
    if operation_of(total) != "add" or root.dtype != FLOAT:
        return None
    variance, epsilon = sorted(
        total.inputs, key=lambda x: isinstance(x.producer.primitive, Stored | Broadcast)
    )
    if product(base_of(epsilon).shape) != 1:
        return None
    mean, node = None, variance.producer
    if operation_of(node) == "maximum" and number_of(node.inputs[1]) == 0:
        variance = node.inputs[0]
    if operation_of(variance.producer) == "subtract":
        variance, square = variance.producer.inputs
        if (mean := _squared(square)) is None:
            return None
    if not (found := _averaged(variance)) or not (x := _squared(found[0])):
        return None
    rows = found[1]
    if mean and (mean.shape != root.shape or _averaged(mean) != (unreshaped(x), rows)):
        return None
    if (centered := _mean_subtracted(x)) and centered[1].shape == root.shape:
        x, mean = centered
    if not _has_one_for_each_row(root, x, rows):
        return None
    return _Statistics(x, rows, mean, base_of(epsilon), root)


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
    x, rows, mean, epsilon, root = statistics
    rooted = [term for term in terms if term.divisors]
    offsets = [term for term in terms if not term.divisors]
    if any(term.divisors != (root,) for term in rooted):
        return None
    if any(len(term.factors) != 1 or abs(term.coefficient) != 1 for term in offsets):
        return None
    scale = None
    for factor in rooted[0].factors if len(rooted) == 1 else ():
        if _mean_subtracted(factor) == (x, mean) if mean else factor is x:
            scale = _scale_of(rooted[0], factor, 1)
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
