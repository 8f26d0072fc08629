"""Compiles the part of a session's graph that a run needs into a program with its weights."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from tfcy import dtypes, specs
from tfcy._backends.executable import Executable
from tfcy._compiler.builder import (
    TYPE_NAMES,
    VIEWS,
    Builder,
    Unsupported,
    base_of,
    inverse_permutation,
    is_static,
    sizes_in,
)
from tfcy._compiler.encoding import Encoded, encode
from tfcy._compiler.hoisting import block_products, place_invariants
from tfcy._compiler.lowering import Lowering
from tfcy._compiler.rows.proof import RowStatus, prove_rows
from tfcy._compiler.rules.driver import Decomposition, decompose, needed_ops
from tfcy._compiler.steps import round_up
from tfcy._cpu.linked import LinkedProgram
from tfcy._cpu.program import Kernels, Program
from tfcy._cpu.weights import Weight, WeightLock
from tfcy._ir.constant import Array, Constant
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.op_effects import LOOP_OPS
from tfcy._ir.passes.assertions import simplify_assertions
from tfcy._ir.passes.frames import fold_loops, resolve_switches
from tfcy._ir.passes.inlining import inline_calls
from tfcy._ir.resources import identity
from tfcy._ir.symbols import TooComplex, is_at_least, product
from tfcy._platform.cpus import usable_cpus
from tfcy._session import Engine, WriteCounts
from tfcy._tensorflow.graph import Node as LiveNode
from tfcy._tensorflow.reading import read_node

_MAX_GROWTH = 1 << 16  # elements that a computed weight may have beyond those of its sources
_Expected = list[tuple[int, tuple[int | None, ...]]]  # the positions and shapes of feeds to check


class StepSummary(NamedTuple):
    """One step of a program, as profiles and `explain()` show it."""

    kernel: str
    sources: list[str]
    """The names of the ops that it computes."""


class Compiled(NamedTuple):
    """What the compiler makes of one excerpt."""

    programs: list[tuple[LinkedProgram, dict[int, StepSummary]]]
    """A call runs the first whose conditions it meets. Steps are keyed by their first word."""
    op_types: dict[str, str]
    target: str
    """What it is compiled for, in words."""


class Compiler:
    """Compiles for one session. Its programs share the weights that they have in common.

    `make_reader` returns an executable that fetches some variables without copying them.
    """

    def __init__(
        self,
        kernels: Kernels,
        threads: int,
        engine: Engine,
        state: WriteCounts,
        make_reader: Callable[[list[LiveNode]], Executable],
    ) -> None:
        self.kernels, self._cores = kernels, usable_cpus()
        self.threads = min(threads or self._cores, self._cores)
        self._engine, self._state, self._make_reader = engine, state, make_reader
        self._weights: WeakValueDictionary[bytes, Weight] = WeakValueDictionary()
        self._programs: WeakSet[LinkedProgram] = WeakSet()
        self._weight_lock = WeightLock()
        self._lock = threading.Lock()

    def compile(
        self, excerpt: Excerpt, shapes: Sequence[specs.Shape], unchecked: Container[int] = ()
    ) -> Compiled:
        """Compile an excerpt, which this changes. Raise `Unsupported` if that is not possible.

        The feeds at the positions in `unchecked` may come in other shapes than `shapes`.
        """
        inline_calls(excerpt.graph)
        simplify_assertions(excerpt.graph)
        has_independent_rows = _has_loops_of_independent_rows(excerpt, shapes)
        resolve_switches(excerpt.graph)
        fold_loops(excerpt.graph)
        decomposition = decompose(excerpt, shapes)
        expected = [
            (i, shape or (None,) * len(decomposition.inputs[i]))
            for i, shape in enumerate(shapes)
            if shape is None or i in unchecked
        ]
        # Merged requests' strings, of which only the shape can be used, must be gathered.
        has_kernel_dtypes = all(feed.dtype in TYPE_NAMES for feed in excerpt.feeds)
        programs = [self._build(decomposition, expected, has_kernel_dtypes, has_independent_rows)]
        if decomposition.assumed_equal_sizes:  # one row may be broadcast against many
            with suppress(Unsupported):
                dynamic = decompose(excerpt, shapes, dynamic_broadcast=True)
                programs.append(
                    self._build(dynamic, expected, has_kernel_dtypes, has_independent_rows)
                )
        target = f"for {self.kernels.name}, on up to {self.threads} thread(s)"
        return Compiled(programs, decomposition.op_types, target)

    def _build(
        self,
        decomposition: Decomposition,
        expected: _Expected,
        has_kernel_dtypes: bool,
        has_independent_rows: bool,
    ) -> tuple[LinkedProgram, dict[int, StepSummary]]:
        """Lower, encode and link one decomposition. Return the program and its steps."""
        builder, inputs, results, _, _ = decomposition
        builder.prune(results)
        try:
            block_products(builder.scope)
            _arrange_operands(builder, self.kernels)
            roots = builder.prune(results)
            ordered = in_order(roots)
            weights = _find_weights(ordered, builder.checks)
            place_invariants(ordered, weights, builder.checks)
            lowering = Lowering(self.kernels, self.threads, in_order(roots, weights), weights)
            encoded = encode(
                self.kernels, lowering, inputs, builder.conditions, has_independent_rows
            )
        except TooComplex:
            raise Unsupported("its shapes are too complex") from None
        encoded = encoded._replace(
            reads_scattered_rows=encoded.reads_scattered_rows and has_kernel_dtypes
        )
        with self._lock:
            program = self._link(encoded, [node for node in ordered if node in weights], expected)
            self._programs.add(program)
        return program, {at: StepSummary(x.kernel, x.sources) for at, x in encoded.steps.items()}

    def close(self) -> None:
        """Free the programs' memory. The engine is closed, so none is running."""
        with self._lock:
            for program in self._programs:
                program.release()

    def _program(self, encoded: Encoded) -> Program:
        return Program(self.kernels, *encoded.code, self.threads, self._cores)

    def _link(self, main: Encoded, nodes: list[Node], expected: _Expected) -> LinkedProgram:
        """Join a program to its weights. `nodes` are all the weights that it needs, in order."""
        keys, subprograms = self._identify(nodes)
        made = {node: found for node in nodes if (found := self._weights.get(keys[node]))}
        needed = {*main.weights, *(node for node in nodes if node.op == "Variable")}
        for node in reversed(nodes):
            if node in needed and node in subprograms and (node not in made or made[node].changes):
                needed.update(subprograms[node].weights)
        nodes = [node for node in nodes if node in needed]
        sources = {node: subprogram.weights for node, subprogram in subprograms.items()}
        # A source is dropped after its last use, so only one unpacked matrix is held at a time.
        last_users = {source: node for node in nodes for source in sources.get(node, ())}
        kept = set(main.weights)
        changing = []
        variables = []
        for node in nodes:
            weight = self._weights.get(keys[node]) or self._make(node, subprograms.get(node), made)
            made[node] = self._weights[keys[node]] = weight
            if node.op == "Variable":
                variables.append(node)
            elif weight.changes:
                changing.append(weight)
            _share_memory(node, weight, self.kernels)
            for source in sources.get(node, ()):
                if last_users[source] is node and source not in kept and source.op != "Variable":
                    made.pop(source, None)
        return LinkedProgram(
            self._program(main),
            [made[node] for node in main.weights],
            [made[node] for node in variables],
            changing,
            self._make_reader([node.params for node in variables]) if variables else None,
            self._weight_lock,
            self._engine,
            expected,
            main.reads_scattered_rows,
        )

    def _identify(self, nodes: list[Node]) -> tuple[dict[Node, bytes], dict[Node, Encoded]]:
        """Return a key for each weight, and the program of each that is computed from others.

        A key follows from the weight's program and sources, so equal weights have the same key.
        """
        keys: dict[Node, bytes] = {}
        subprograms: dict[Node, Encoded] = {}
        for node in nodes:
            if node.inputs:
                subprograms[node] = subprogram = self._subprogram(node, keys)
                keys[node] = _digest(
                    subprogram.code, [keys[source] for source in subprogram.weights]
                )
            else:
                keys[node] = _source_key(node)
        return keys, subprograms

    def _subprogram(self, node: Node, weights: Container[Node]) -> Encoded:
        """Return the program that computes one weight from others."""
        lowering = Lowering(self.kernels, self.threads, in_order([node], weights), weights)
        lowering.add_result(0, node.output())
        return encode(self.kernels, lowering)

    def _make(self, node: Node, subprogram: Encoded | None, made: dict[Node, Weight]) -> Weight:
        value = node.output()
        if subprogram is not None:
            return Weight.computed(
                self._program(subprogram), [made[other] for other in subprogram.weights]
            )
        if node.op == "Variable":
            name = identity(read_node(node.params))
            return Weight.variable(dtypes._to_code(value.dtype), value.shape, self._state, name)
        return Weight.constant(dtypes._to_code(value.dtype), node.params.read())


def _has_loops_of_independent_rows(excerpt: Excerpt, shapes: Sequence[specs.Shape]) -> bool:
    known = [shape for shape in shapes if shape is not None]
    ops = needed_ops(excerpt)
    has_loops = any(node.op in (*LOOP_OPS, "LoopCond") for node in ops)
    # The proof cannot read a TensorFlow 1 loop that has been folded, as in a stage.
    if not has_loops or len(known) < len(shapes) or any(node.params for node in ops):
        return False
    labels = [fetch.name for fetch in excerpt.fetches]
    return prove_rows(excerpt, known, labels).status is RowStatus.INDEPENDENT


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def _source_key(node: Node) -> bytes:
    """Return the key of a variable or a constant."""
    if node.op == "Variable":
        return _digest("variable", node.params.name)
    constant: Constant = node.params
    if isinstance(constant.key, LiveNode):
        return _digest("constant", constant.key.name)
    content = constant.key or hashlib.sha256(constant.read().tobytes()).digest()
    return _digest("constant", content, constant.dtype, constant.shape)


def _arrange_operands(builder: Builder, kernels: Kernels) -> None:
    """Put matrices and tables into the order that their kernels read, once if they are weights."""
    for node in builder.scope:
        builder.source, builder.iteration = str(node.key), node.written_in
        if node.op in ("Product", "ItemProduct"):
            matrices = node.inputs[1]
            *batch, depth, columns = matrices.shape
            shape = (*batch, depth * round_up(columns, kernels.lanes))
            node.set_input(1, builder.add("Pack", [matrices], matrices.dtype, shape))
        elif node.op == "Gather":
            table = node.inputs[0]
            is_strided = any(view.op in ("Transpose", "Slice") for view in _views_behind(table))
            if is_strided and base_of(table).producer.op in ("Constant", "Variable"):
                node.set_input(0, builder.add("Copy", [table], table.dtype, table.shape))


def _views_behind(value: Value) -> Iterator[Node]:
    while value.producer.op in VIEWS:
        yield value.producer
        value = value.producer.inputs[0]


def _find_weights(ordered: list[Node], checks: list[Node]) -> set[Node]:
    """Return the nodes that no input affects, and that are worth keeping. Views are not."""
    fixed: set[Node] = set()
    may_fail = set(checks)
    for node in ordered:
        value = node.output()
        if node.op in ("Input", "Integers", "Result", "Iteration") or node in may_fail:
            continue
        if not is_static(value.shape) or any(x.producer not in fixed for x in node.inputs):
            continue
        if not is_static(sizes_in(node.op, node.params)):
            continue
        sources = sum(product(base_of(x).shape) for x in node.inputs)
        is_small = is_at_least(2 * sources + _MAX_GROWTH, product(value.shape))
        if is_small or node.op in ("Constant", "Variable", "Pack", *VIEWS):
            fixed.add(node)
    return {node for node in fixed if node.op not in VIEWS}


def _share_memory(node: Node, weight: Weight, kernels: Kernels) -> None:
    """Make a constant read its elements from a weight, so that its own copy can be freed."""
    if node.op == "Constant":
        node.params.read = weight.read
    elif node.op == "Pack" and not weight.changes:
        matrices = node.inputs[0]
        source = base_of(matrices).producer
        views = [(view.op, view.params, view.inputs[0].shape) for view in _views_behind(matrices)]
        if source.op == "Constant" and all(op in ("Reshape", "Transpose") for op, _, _ in views):
            panel = kernels.panel_columns
            source.params.read = partial(_unpack, weight, matrices.shape, panel, views)


def _unpack(weight: Weight, shape: Any, panel: int, views: list[tuple[str, Any, Any]]) -> Array:
    """Undo the `pack` kernel, and then the views that led to it."""
    *batch, depth, columns = shape
    packed = weight.read()
    panels = np.split(packed, range(depth * panel, packed.shape[-1], depth * panel), -1)
    array = np.concatenate([part.reshape(*batch, depth, -1) for part in panels], -1)[..., :columns]
    for op, order, before in views:
        array = (
            array.reshape(before)
            if op == "Reshape"
            else array.transpose(inverse_permutation(order))
        )
    return np.ascontiguousarray(array).reshape(array.shape)
