"""Applies the rules to a whole graph, and names the sizes of its inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tfcy import specs
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.casts import carried
from tfcy._compiler.primitives.ends import Input, Result
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules import (  # noqa: F401 (their rules)
    arithmetic,
    branches,
    caches,
    list_edits,
    loops,
    numbers,
    picking,
    rearranging,
    reductions,
    selecting,
    signals,
    sparse,
    tables,
    text,
    vision,
)
from tfcy._compiler.rules.decomposer import CONTROL_RULES, Decomposer
from tfcy._compiler.rules.table import RULES, SPECIAL_RULES
from tfcy._compiler.values import BOOL, count_symbol, is_half
from tfcy._ir import symbols
from tfcy._ir.excerpt import FEED, Excerpt
from tfcy._ir.names import own_name
from tfcy._ir.node import PLACEHOLDERS, Node, Value, in_order
from tfcy._ir.passes.assertions import AssertionData
from tfcy._ir.symbols import Dim, Shape

_MAX_ATTEMPTS = 4
_RANKS = {  # the rank that these ops need of their inputs
    "MatMul": 2,
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"], 4),
    **dict.fromkeys(["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"], 4),
    **dict.fromkeys(["ScaleAndTranslate", "ExtractImagePatches", "LRN", "MaxPoolWithArgmax"], 4),
    **dict.fromkeys(["Conv3D", "MaxPool3D", "AvgPool3D"], 5),
    "DecodeWav": 0,
    "ParseSingleExample": 0,
    "ParseExample": 1,
}
_USUAL_RANKS = {  # The ops that are added here take a scalar too.
    **_RANKS,
    **dict.fromkeys(["ParseExampleV2", "ParseSequenceExample", "ParseSequenceExampleV2"], 1),
}
_KEEP_RANK = ("Identity", "Cast", "Add", "AddV2", "Sub", "Mul", "RealDiv", "Pad", "MirrorPad")


class Decomposition(NamedTuple):
    """An excerpt as primitives, which are in `builder.scope`."""

    builder: Builder
    inputs: list[Shape]
    """Each input's shape, with a symbol of its own for each size that is not fixed."""
    results: list[Node]
    op_types: dict[str, str]
    """The type of each decomposed op, by the name that its primitives have."""
    assumed_equal_sizes: bool
    """With `dynamic_broadcast`, it would fit more calls: see `Builder`."""


def needed_ops(excerpt: Excerpt) -> list[Node]:
    """Return the ops that the fetches and the targets need, in order and without the feeds."""
    ordered = in_order([*(value.producer for value in excerpt.fetches), *excerpt.targets])
    return [node for node in ordered if node.op != FEED]


def is_covered(node: Node) -> bool:
    """Tell, from its type alone, whether an op could be decomposed."""
    return node.op in RULES or node.op in SPECIAL_RULES or node.op in CONTROL_RULES


def input_shape(value: Value, shape: specs.Shape) -> Shape | None:
    """Return an input's shape with a symbol for each free size, or None if the rank is unknown.

    If `shape` has no rank, it takes the one that an op which uses the input needs.
    """
    pending = [value]
    while shape is None and pending:
        for user, _ in pending.pop().users:
            if user.op in _USUAL_RANKS:
                shape = (None,) * _USUAL_RANKS[user.op]
            elif user.op in _KEEP_RANK and sum(x.producer.op != "Const" for x in user.inputs) == 1:
                pending.append(user.output())
    if shape is None:
        return None
    names = (f"{value.name.removesuffix(':0')}[{axis}]" for axis in range(len(shape)))
    may_be_empty = sparse.axes_that_may_be_empty(value, len(shape))
    free = [
        count_symbol(x) if i in may_be_empty else symbols.symbol(x) for i, x in enumerate(names)
    ]
    return tuple(dim if size is None else size for dim, size in zip(free, shape, strict=True))


def has_only_rank(value: Value, rank: int) -> bool:
    """Tell whether the ops that use an input refuse it in any other rank."""
    pending = [value]
    while pending:
        for user, _ in pending.pop().users:
            if user.op in _RANKS:
                return _RANKS[user.op] == rank
            constants = [x.producer.constant for x in user.inputs if x.producer.op == "Const"]
            may_broadcast = any(len(constant.shape) >= rank for constant in constants)
            if (
                user.op in _KEEP_RANK
                and len(constants) + 1 == len(user.inputs)
                and not may_broadcast
            ):
                pending.append(user.output())
    return False


def decompose(
    excerpt: Excerpt,
    shapes: Sequence[specs.Shape],
    *,
    dynamic_broadcast: bool = False,
    shown: AssertionData | None = None,
) -> Decomposition:
    """Rewrite an excerpt as primitives, or raise `Unsupported` naming the ops at fault."""
    ops = needed_ops(excerpt)
    _check_covered(ops)
    inputs = []
    for feed, shape in zip(excerpt.feeds, shapes, strict=True):
        if (own := input_shape(feed, shape)) is None:
            raise Unsupported(f"the rank of the input {feed.producer.name!r} is not known")
        inputs.append(own)

    # Sizes that turn out to be equal get one symbol in the next attempt, which simplifies the rest.
    same: dict[Dim, Dim] = {}
    assumed_equal_sizes = False
    for attempts_left in reversed(range(_MAX_ATTEMPTS)):
        builder = Builder(dynamic_broadcast=dynamic_broadcast)
        decomposer = Decomposer(builder, excerpt.graph.functions, shown)
        try:
            results = apply_rules(decomposer, excerpt, ops, inputs, same)
        except Unsupported:
            if not (attempts_left and builder.equalities):
                raise
        assumed_equal_sizes |= builder.assumed_equal_sizes
        if not (attempts_left and builder.equalities):
            break
        for pair in builder.equalities:
            a, b = (_representative(same, dim) for dim in pair)
            if a == b or (isinstance(a, int) and isinstance(b, int)):
                continue
            if isinstance(b, int):
                same[a] = b
            else:
                same[b] = a
    return Decomposition(builder, inputs, results, decomposer.op_types, assumed_equal_sizes)


def _representative(same: dict[Dim, Dim], dim: Dim) -> Dim:
    while dim in same:
        dim = same[dim]
    return dim


def _check_covered(ops: list[Node]) -> None:
    uncovered: dict[str, list[str]] = {}
    for node in ops:
        if not is_covered(node):
            uncovered.setdefault(node.op, []).append(own_name(node.name))
    reasons = []
    for op_type, (first, *others) in uncovered.items():
        where = repr(first) + (f" and {len(others)} more" if others else "")
        is_input = op_type in PLACEHOLDERS
        reasons.append(
            f"{where} must be fed" if is_input else f"{op_type} is not covered ({where})"
        )
    if reasons:
        raise Unsupported("; ".join(reasons))


def apply_rules(
    decomposer: Decomposer,
    excerpt: Excerpt,
    ops: list[Node],
    inputs: list[Shape],
    same: dict[Dim, Dim],
) -> list[Node]:
    """Decompose all ops, and return the `Result` nodes. `same` maps sizes to equal ones."""
    builder = decomposer.builder
    values: dict[Value, Any] = {}
    for position, (feed, own) in enumerate(zip(excerpt.feeds, inputs, strict=True)):
        builder.source = feed.producer.name
        shape = tuple(_representative(same, dim) for dim in own)
        with _about(f"the input {feed.producer.name!r}"):
            for a, b in zip(own, shape, strict=True):
                builder.unify(a, b)
            value = carried(builder, builder.add(Input(position), (), feed.dtype, shape))
        # NumPy takes any byte but 0 for True.
        values[feed] = builder.map("not_equal", value, 0) if feed.dtype == BOOL else value
    builder.equalities.clear()
    for node in ops:
        decomposer.apply(node, values)
    results = []
    for position, fetch in enumerate(excerpt.fetches):
        builder.source = own_name(fetch.producer.name)
        last = values.get(fetch)
        with _about(f"the output {fetch.name!r}"):
            if not isinstance(last, Value):
                raise Unsupported("it is not covered")
            if is_half(fetch.dtype):
                last = builder.cast(last, fetch.dtype)
            results.append(builder.add(Result(position), [last], last.dtype, last.shape))
    return [result.producer for result in results]


@contextmanager
def _about(subject: str) -> Iterator[None]:
    """Put `subject` in front of the message of an `Unsupported` that the block raises."""
    try:
        yield
    except Unsupported as reason:
        raise reason.about(subject) from None
