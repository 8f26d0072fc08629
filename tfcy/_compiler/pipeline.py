"""The stages that turn an excerpt into programs, in their order.

The graph's ops are simplified by `simplifying.GRAPH_REWRITES`, and decomposed into primitives.
Those go through `PRIMITIVE_REWRITES`, and are lowered to steps, which are encoded.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Sequence
from contextlib import suppress

from tfcy import specs
from tfcy._compiler.chunks import choose_chunk_rows
from tfcy._compiler.encoding import encode
from tfcy._compiler.lowering import Lowering
from tfcy._compiler.ranks import choices_of_ranks
from tfcy._compiler.recipes import RecipeWriter
from tfcy._compiler.refusals import Invalid, Unsupported
from tfcy._compiler.rewrites.activations import recognize_activations
from tfcy._compiler.rewrites.attending import recognize_attention
from tfcy._compiler.rewrites.bags import fold_gathers_into_segments
from tfcy._compiler.rewrites.convolving import choose_winograd
from tfcy._compiler.rewrites.cropping import skip_unread_pixels
from tfcy._compiler.rewrites.draft import Draft, drop_unused
from tfcy._compiler.rewrites.fusing import fuse_chains
from tfcy._compiler.rewrites.hoisting import block_products, place_invariants
from tfcy._compiler.rewrites.narrowing import lower_precision
from tfcy._compiler.rewrites.normalizing import recognize_normalizations
from tfcy._compiler.rewrites.operands import copy_strided_tables, pack_matrices
from tfcy._compiler.rewrites.slicing import skip_unread_rows
from tfcy._compiler.rewrites.transposing import sink_transposes
from tfcy._compiler.rewrites.weights import choose_weights
from tfcy._compiler.rules.driver import Decomposition, decompose, has_only_rank
from tfcy._compiler.simplifying import simplify
from tfcy._compiler.values import STRING, TYPE_NAMES, static_shape
from tfcy._cpu.compiled import Compiled, CompiledProgram, StepSummary
from tfcy._cpu.program import Kernels
from tfcy._ir.collector import full_collections_postponed
from tfcy._ir.constant import Constant
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.symbols import TooComplex

PRIMITIVE_REWRITES: tuple[Callable[[Draft], None], ...] = (
    drop_unused,
    sink_transposes,
    recognize_activations,
    recognize_normalizations,
    recognize_attention,
    skip_unread_pixels,
    skip_unread_rows,
    block_products,
    lower_precision,
    choose_winograd,
    pack_matrices,
    fold_gathers_into_segments,
    copy_strided_tables,
    drop_unused,
    choose_weights,
    place_invariants,
    fuse_chains,
)


@full_collections_postponed()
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
    simplify(excerpt.graph)
    decomposition = decompose(excerpt, shapes)
    expected = [
        (i, shape or (None,) * len(decomposition.inputs[i]))
        for i, shape in enumerate(shapes)
        if shape is None or i in unchecked
    ]
    # Merged requests' strings must be gathered, and so must a feed of which only the shape is used.
    has_kernel_dtypes = all(x.dtype in TYPE_NAMES and x.dtype != STRING for x in excerpt.feeds)
    writer = RecipeWriter(kernels, threads)

    def build(decomposition: Decomposition) -> CompiledProgram:
        builder, inputs = decomposition.builder, decomposition.inputs
        draft = Draft(builder, decomposition.results, kernels)
        try:
            for rewrite in PRIMITIVE_REWRITES:
                rewrite(draft)
            lowering = Lowering(kernels, threads, draft.in_each_call, draft.weights, draft.chains)
            steps = list(lowering.steps)
            chunk_rows = choose_chunk_rows(excerpt, decomposition, steps, kernels.cache_bytes)
            encoded = encode(kernels, lowering, inputs, builder.conditions, chunk_rows)
        except TooComplex:
            raise Unsupported("its shapes are too complex") from None
        recipes, keys = writer.write([node for node in draft.ordered if node in draft.weights])
        return CompiledProgram(
            encoded.code,
            recipes,
            [keys[node] for node in encoded.weights],
            expected,
            encoded.reads_scattered_rows and has_kernel_dtypes,
            {at: StepSummary(x.label, x.sources, x.precision) for at, x in encoded.steps.items()},
        )

    programs = [build(decomposition)]
    general = decomposition
    if decomposition.assumed_equal_sizes:  # one row may be broadcast against many
        with suppress(Unsupported):
            general = decompose(excerpt, shapes, dynamic_broadcast=True)
            programs.append(build(general))
    # If an input may come in another rank than was guessed, the results may have any shape.
    feeds = zip(excerpt.feeds, shapes, decomposition.inputs, strict=True)
    has_ranks = all(shape is not None or has_only_rank(x, len(own)) for x, shape, own in feeds)
    result_shapes = [
        static_shape(result.output().shape) if has_ranks else None for result in general.results
    ]
    return Compiled(programs, decomposition.op_types, result_shapes), writer.constants


def compile_for_likely_ranks(
    excerpt: Excerpt,
    shapes: Sequence[specs.Shape],
    kernels: Kernels,
    threads: int,
    unchecked: Container[int] = (),
) -> Compiled:
    """Compile as `compile_excerpt` does, and give an input without a rank programs for several."""
    simplify(excerpt.graph)
    choices = choices_of_ranks(excerpt, shapes)
    if not choices:
        return compile_excerpt(excerpt, shapes, kernels, threads, unchecked)[0]
    chosen = [i for i, shape in enumerate(shapes) if shape is None or i in unchecked]
    found, refusals = [], []
    for choice in choices:
        try:
            found.append(compile_excerpt(excerpt, choice, kernels, threads, chosen)[0])
        except Unsupported as reason:
            refusals.append(reason)
    # A call in a rank that TensorFlow takes must not be left to the interpreter, which is slower.
    if uncovered := [reason for reason in refusals if not isinstance(reason, Invalid) or not found]:
        raise uncovered[0]
    programs = [program for compiled in found for program in compiled.programs]
    return Compiled(programs, found[0].op_types, [None] * len(excerpt.fetches))
