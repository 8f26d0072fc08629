"""The stages that turn an excerpt into programs, in their order."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from contextlib import suppress

from tfcy import specs
from tfcy._compiler.builder import TYPE_NAMES, Builder, Unsupported, base_of, static_shape
from tfcy._compiler.encoding import encode
from tfcy._compiler.hoisting import block_products, place_invariants
from tfcy._compiler.lowering import Lowering
from tfcy._compiler.recipes import RecipeWriter, find_weights, views_behind
from tfcy._compiler.rows.proof import prove_rows
from tfcy._compiler.rules.driver import Decomposition, decompose, needed_ops
from tfcy._compiler.steps import round_up
from tfcy._cpu.compiled import Compiled, CompiledProgram, StepSummary
from tfcy._cpu.program import Kernels
from tfcy._ir.constant import Constant
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.node import in_order
from tfcy._ir.op_effects import LOOP_OPS
from tfcy._ir.passes.assertions import simplify_assertions
from tfcy._ir.passes.frames import fold_loops, resolve_switches
from tfcy._ir.passes.inlining import inline_calls
from tfcy._ir.symbols import TooComplex
from tfcy._ir.verdict import RowStatus


def compile_excerpt(
    excerpt: Excerpt,
    shapes: Sequence[specs.Shape],
    kernels: Kernels,
    threads: int,
    unchecked: Container[int] = (),
) -> tuple[Compiled, dict[Hashable, Constant]]:
    """Compile an excerpt, which this changes. Raise `Unsupported` if that is not possible.

    The feeds at the positions in `unchecked` may come in other shapes than `shapes`. Beside the
    programs, this returns the large constants that their recipes name.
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
    writer = RecipeWriter(kernels, threads)

    def build(decomposition: Decomposition) -> CompiledProgram:
        builder, inputs, results, _, _ = decomposition
        builder.prune(results)
        try:
            block_products(builder.scope)
            _arrange_operands(builder, kernels)
            roots = builder.prune(results)
            ordered = in_order(roots)
            weights = find_weights(ordered, builder.checks)
            place_invariants(ordered, weights, builder.checks)
            lowering = Lowering(kernels, threads, in_order(roots, weights), weights)
            encoded = encode(kernels, lowering, inputs, builder.conditions, has_independent_rows)
        except TooComplex:
            raise Unsupported("its shapes are too complex") from None
        recipes, keys = writer.write([node for node in ordered if node in weights])
        return CompiledProgram(
            encoded.code,
            recipes,
            [keys[node] for node in encoded.weights],
            expected,
            encoded.reads_scattered_rows and has_kernel_dtypes,
            {at: StepSummary(step.kernel, step.sources) for at, step in encoded.steps.items()},
        )

    programs = [build(decomposition)]
    general = decomposition
    if decomposition.assumed_equal_sizes:  # one row may be broadcast against many
        with suppress(Unsupported):
            general = decompose(excerpt, shapes, dynamic_broadcast=True)
            programs.append(build(general))
    # With an input whose rank was guessed, a call may give results of any shape.
    result_shapes = [
        None if None in shapes else static_shape(result.output().shape)
        for result in general.results
    ]
    return Compiled(programs, decomposition.op_types, result_shapes), writer.constants


def _has_loops_of_independent_rows(excerpt: Excerpt, shapes: Sequence[specs.Shape]) -> bool:
    known = [shape for shape in shapes if shape is not None]
    ops = needed_ops(excerpt)
    has_loops = any(node.op in (*LOOP_OPS, "LoopCond") for node in ops)
    # The proof cannot read a TensorFlow 1 loop that has been folded, as in a stage.
    if not has_loops or len(known) < len(shapes) or any(node.params for node in ops):
        return False
    labels = [fetch.name for fetch in excerpt.fetches]
    return prove_rows(excerpt, known, labels).status is RowStatus.INDEPENDENT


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
            is_strided = any(view.op in ("Transpose", "Slice") for view in views_behind(table))
            if is_strided and base_of(table).producer.op in ("Constant", "Variable"):
                node.set_input(0, builder.add("Copy", [table], table.dtype, table.shape))
