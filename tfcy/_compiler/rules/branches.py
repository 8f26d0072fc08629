"""Rules for conditionals. Each branch is a loop of at most one iteration."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import islice
from typing import Any, NamedTuple

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import ConstantValue, Integers, Stored
from tfcy._compiler.primitives.loop import close_loop, growing_carry
from tfcy._compiler.primitives.map import Map
from tfcy._compiler.primitives.views import View, base_of
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.decomposer import Decomposer, branches_of, control_rule
from tfcy._compiler.rules.lists import ListSoFar, TensorList, is_unset, tensor_of, with_tensor
from tfcy._compiler.rules.table import expect, size
from tfcy._compiler.values import BOOL, INT32, INT64, may_be_zero, measured_in
from tfcy._ir.graph import Region
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, is_at_least, terms_of

_LEAST_LIMIT = 2**24  # A condition with a constant as large as this only guards against overflow.


class _Branch(NamedTuple):
    iteration: Value
    results: list[Any]
    outer_sizes: dict[Dim, Dim]
    """What each size that the branch has measured for itself is outside."""


class _SuitsSomeShapes(Unsupported):
    """A branch has conditions that would hold back the calls which do not take it."""


@control_rule("If StatelessIf Case StatelessCase")
def _conditional(decomposer: Decomposer, node: Node, choice: Any, *inputs: Any) -> list[Any]:
    """Decompose a conditional as one loop for each branch, of which only one iterates."""
    b = decomposer.builder
    is_if = node.op.endswith("If")
    regions = branches_of(decomposer, node)
    if not isinstance(choice, Value) or choice.shape or choice.dtype != (BOOL if is_if else INT32):
        raise Unsupported("its condition is no scalar of the usual dtype")
    conditions = [choice] if is_if else [b.map("equal", choice, i) for i in range(len(regions) - 1)]
    is_other = reduce(partial(b.map, "or"), conditions, b.scalar(False, BOOL))
    conditions.append(b.map("equal", is_other, 0))
    if all(condition.known is not None for condition in conditions):
        return decomposer.call(regions[list(map(size, conditions)).index(1)], inputs)
    if node not in decomposer.general:
        with suppress(_SuitsSomeShapes), decomposer.attempt(inputs):
            return _choose(decomposer, regions, conditions, inputs, has_own_sizes=False)
        decomposer.general.add(node)
    return _choose(decomposer, regions, conditions, inputs, has_own_sizes=True)


def _choose(
    decomposer: Decomposer,
    regions: Sequence[Region],
    conditions: Sequence[Value],
    inputs: Sequence[Any],
    has_own_sizes: bool,
) -> list[Any]:
    """Decompose the branches, and join their results.

    A condition on sizes must hold in every call, unless those are measured inside the branch. So
    with `has_own_sizes`, each branch measures the free sizes of its arguments again.
    """
    b = decomposer.builder
    condition_count, outer_symbols = len(b.conditions), set(b.measures)
    branches = []
    for region in regions:
        with decomposer.new_loop() as iteration:
            own: dict[Dim, Dim] | None = {} if has_own_sizes else None
            results = decomposer.call(region, [_argument(decomposer, x, own) for x in inputs])
        branches.append(_Branch(iteration, results, {new: old for old, new in (own or {}).items()}))
    kinds = [_align(b, branches, i, outer_symbols) for i in range(len(branches[0].results))]
    added = [
        condition
        for condition in islice(b.conditions, condition_count, None)
        if measured_in(condition) <= outer_symbols and terms_of(condition).get((), 0) < _LEAST_LIMIT
    ]
    if added and (_follows_from_shapes(conditions[0]) or any(may_be_zero(x + 1) for x in added)):
        raise _SuitsSomeShapes("its branches suit different shapes")
    finals = _join(b, branches, conditions, outer_symbols)
    return [with_tensor(kind, x) for kind, x in zip(kinds, finals, strict=True)]


def _align(b: Builder, branches: list[_Branch], position: int, outer_symbols: set[Dim]) -> Any:
    """Make one result of all branches a tensor. Return a value of the kind that it stands for."""
    results = [branch.results[position] for branch in branches]
    given = [(x, branch) for x, branch in zip(results, branches, strict=True) if not is_unset(x)]
    are_tensors = all(isinstance(tensor_of(x), Value) for x, _ in given)
    expect(given and are_tensors, "a branch gives a handle or no items")
    kind, outer_sizes = given[0][0], given[0][1].outer_sizes
    expect(all(type(x) is type(kind) for x, _ in given), "only some branches give a list")
    like = tensor_of(kind)
    if isinstance(kind, TensorList):
        kind = TensorList(kind.length)
    if len(given) < len(results):
        expect(not isinstance(kind, Value), "only some branches give a list")
        # Only if a list starts empty does its length show whether an item has been set.
        if lengths := [x.length for x in results if is_unset(x) and x.length != 0]:
            kind = ListSoFar(lengths[0], like)
        dims = [outer_sizes.get(dim, dim) for dim in like.shape[1:]]
        shape = [dim if measured_in(dim) <= outer_symbols else 0 for dim in dims]
        like = b.fill(0, like.dtype, (0, *shape))
    if isinstance(kind, ListSoFar):
        # Items that go beyond the length make the list longer.
        lengths = [x.length for x in results if is_unset(x) or isinstance(x, ListSoFar)]
        are_long = all(is_at_least(x.length, kind.length) for x in results)
        expect(are_long and len(set(lengths)) == 1, "its lists differ in length")
        expect(measured_in(kind.length) <= outer_symbols, "a branch decides its list's length")
    for branch, x in zip(branches, results, strict=True):
        branch.results[position] = like if is_unset(x) else tensor_of(x)
    return kind


def _argument(decomposer: Decomposer, x: Any, own_sizes: dict[Dim, Dim] | None) -> Any:
    """Return what a branch takes for `x`, so that nothing of it runs unless the branch is taken."""
    b = decomposer.builder
    is_list = isinstance(x, TensorList) and x.items is not None and x.array is None
    if is_list or isinstance(x, ListSoFar):
        return with_tensor(x, _argument(decomposer, x.items, own_sizes))
    if not isinstance(x, Value) or isinstance(base_of(x).producer.primitive, Stored):
        return x
    if own_sizes is None:
        return x if x.known is not None else decomposer.inside(x)
    for dim in x.shape:
        if not isinstance(dim, int) and dim not in own_sizes:
            own_sizes[dim] = b.measure(decomposer.inside(b.scalar(dim, INT64)), 0)
    return b.reshape(decomposer.inside(x), [own_sizes.get(dim, dim) for dim in x.shape])


def _join(
    b: Builder, branches: list[_Branch], conditions: Sequence[Value], outer_symbols: set[Dim]
) -> list[Value]:
    """Pass each result through the branches' loops, as a carry that only one of them changes."""
    finals, differing = [], []
    for position, x in enumerate(branches[0].results):
        shapes = [
            [branch.outer_sizes.get(dim, dim) for dim in branch.results[position].shape]
            for branch in branches
        ]
        expect(len(set(map(len, shapes))) == 1, "its branches give different ranks")
        axes = {
            axis
            for axis, dims in enumerate(zip(*shapes, strict=True))
            if len(set(dims)) > 1 or dims[0] == 0 or not measured_in(dims[0]) <= outer_symbols
        }
        shape = tuple(0 if axis in axes else dim for axis, dim in enumerate(shapes[0]))
        finals.append(b.fill(0, x.dtype, shape))
        differing.append(axes if b.for_kernels or len(set(map(tuple, shapes))) > 1 else set())
    for (iteration, results, _), condition in zip(branches, conditions, strict=True):
        carries = [growing_carry(b, iteration, x, i, differing[i]) for i, x in enumerate(finals)]
        changes = list(zip(carries, results, strict=True))
        max_iterations = 1 if condition.known is None else size(condition)
        finals = close_loop(b, iteration, max_iterations, condition, changes)[:-1]
    return finals


def _follows_from_shapes(x: Value) -> bool:
    allowed = Integers, ConstantValue, Map, View
    seen, pending = {x.producer}, [x.producer]
    while pending:  # This stops early, or a graph of many branches would take quadratic time.
        if not isinstance((node := pending.pop()).primitive, allowed):
            return False
        sources = {each.producer for each in node.inputs}
        pending += sources - seen
        seen.update(sources)
    return True
