"""Applies the rules to a whole graph, and names the sizes of its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfcy import specs
from tfcy._ir import symbols
from tfcy._ir.decompose import arithmetic, arrays, reductions, state  # noqa: F401 (their rules)
from tfcy._ir.decompose.rules import RULES
from tfcy._ir.live import FEED, Excerpt
from tfcy._ir.node import PLACEHOLDERS, Node, Value, in_order
from tfcy._ir.op_effects import CALL_OPS
from tfcy._ir.primitives import BOOL, Builder, Unsupported
from tfcy._ir.symbols import Dim, Shape

_MOST_ATTEMPTS = 4


class Decomposition(NamedTuple):
    builder: Builder
    inputs: list[Shape]
    """Each input's shape, with a symbol of its own for each size that is not fixed."""
    results: list[Node]
    ops: list[Node]
    """The ops that it stands for."""
    could_stretch: bool
    """With `stretches`, it would fit more calls: see `Builder`."""


def needed_ops(excerpt: Excerpt) -> list[Node]:
    ordered = in_order([*(value.producer for value in excerpt.fetches), *excerpt.targets])
    return [node for node in ordered if node.op != FEED]


def may_be_covered(nodes: Iterable[Node]) -> bool:
    """Tell, from their types alone, whether these ops could all be decomposed."""
    return {node.op for node in nodes} <= {*RULES, *PLACEHOLDERS, *CALL_OPS, "If"}


def decompose(
    excerpt: Excerpt, shapes: Sequence[specs.Shape], *, stretches: bool = False
) -> Decomposition:
    """Raise `Unsupported`, with the names of the ops at fault, where that cannot be done."""
    ops = needed_ops(excerpt)
    _check_covered(ops)
    inputs = []
    for feed, shape in zip(excerpt.feeds, shapes, strict=True):
        if shape is None:
            raise Unsupported(f"the rank of the input {feed.producer.name!r} is not known")
        names = (f"{feed.producer.name}[{axis}]" for axis in range(len(shape)))
        inputs.append(
            tuple(
                symbols.symbol(name) if size is None else size
                for name, size in zip(names, shape, strict=True)
            )
        )

    # Sizes that turn out to be equal get one symbol in the next attempt, which simplifies the rest.
    same: dict[Dim, Dim] = {}
    could_stretch = False
    for attempts_left in reversed(range(_MOST_ATTEMPTS)):
        builder = Builder(stretches=stretches)
        try:
            results = _apply_rules(builder, excerpt, ops, inputs, same)
        except Unsupported:
            if not (attempts_left and builder.equalities):
                raise
        could_stretch |= builder.could_stretch
        if not (attempts_left and builder.equalities):
            break
        for pair in builder.equalities:
            a, b = (_representative(same, dim) for dim in pair)
            if a != b and not (isinstance(a, int) and isinstance(b, int)):
                same.update({a: b} if isinstance(b, int) else {b: a})
    return Decomposition(builder, inputs, results, ops, could_stretch)


def _representative(same: dict[Dim, Dim], dim: Dim) -> Dim:
    while dim in same:
        dim = same[dim]
    return dim


def _check_covered(ops: list[Node]) -> None:
    uncovered: dict[str, list[str]] = {}
    for node in ops:
        if node.op not in RULES:
            uncovered.setdefault(node.op, []).append(node.name)
    reasons = []
    for op_type, (first, *others) in uncovered.items():
        where = repr(first) + (f" and {len(others)} more" if others else "")
        is_input = op_type in PLACEHOLDERS
        reasons.append(
            f"{where} must be fed" if is_input else f"{op_type} is not covered ({where})"
        )
    if reasons:
        raise Unsupported("; ".join(reasons))


def _apply_rules(
    builder: Builder, excerpt: Excerpt, ops: list[Node], inputs: list[Shape], same: dict[Dim, Dim]
) -> list[Node]:
    values: dict[Value, Value] = {}
    handles: set[Value] = set()
    subject = ""
    try:
        for position, (feed, own) in enumerate(zip(excerpt.feeds, inputs, strict=True)):
            builder.source, subject = feed.producer.name, f"the input {feed.producer.name!r}"
            shape = tuple(_representative(same, dim) for dim in own)
            for a, b in zip(own, shape, strict=True):
                builder.unify(a, b)
            value = builder.add("Input", (), feed.dtype, shape, position)
            # NumPy takes any byte but 0 for True.
            values[feed] = builder.map("not_equal", value, 0) if feed.dtype == BOOL else value
        builder.equalities.clear()
        for node in ops:
            builder.source, subject = node.name, f"{node.op} ({node.name!r})"
            if node.op not in state.TAKE_HANDLES and not handles.isdisjoint(node.inputs):
                raise Unsupported("it works on a variable's handle")
            if node.op == "VarHandleOp":
                handles.add(node.output())
            elif node.op in ("Identity", "IdentityN"):
                handles.update(node.output(i) for i, x in enumerate(node.inputs) if x in handles)
            outputs = RULES[node.op](builder, node, *(values[value] for value in node.inputs))
            outputs = [outputs] if isinstance(outputs, Value) else outputs
            for index, output in node.outputs.items():
                if index < len(outputs):
                    values[output] = outputs[index]
                elif output.users or output in excerpt.fetches:
                    raise Unsupported(f"its output {index} is not covered")
        results = []
        for position, fetch in enumerate(excerpt.fetches):
            builder.source, subject = fetch.producer.name, f"the output {fetch.name!r}"
            value = values[fetch]
            results.append(
                builder.add("Result", [value], value.dtype, value.shape, position).producer
            )
    except Unsupported as reason:
        raise Unsupported(f"{subject}: {reason}") from None
    except symbols.TooComplex:
        raise Unsupported(f"{subject}: its shape is too complex") from None
    return results
