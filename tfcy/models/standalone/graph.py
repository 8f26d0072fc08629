"""`OwnGraph`: what a model without a session asks of its graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from tfcy._cpu.compiled import Compiled
from tfcy._cpu.linking import Linker
from tfcy._ir.constant import Constant
from tfcy._ir.detaching import node_at
from tfcy._ir.excerpt import Excerpt, cut_excerpt
from tfcy._ir.graph import Graph
from tfcy._ir.names import producer_name
from tfcy._ir.op_effects import Effect
from tfcy._ir.resources import identity
from tfcy._ir.traits import effects_of_ops, fastest_executor, size_of_ops
from tfcy._platform.locks import cached_property
from tfcy._run.precisions import FULL
from tfcy._tensorflow import locate
from tfcy.errors import OpError
from tfcy.models.definition import NOTED_SHAPES
from tfcy.models.outline import Outline, Run
from tfcy.models.outlining import describe_in, make_outline, with_source
from tfcy.models.standalone.blueprint import State, Traits
from tfcy.specs import Shape


class OwnGraph:
    """A model's `graph`, which nothing changes. `hidden` names the ops that loading has added."""

    def __init__(self, graph: Graph, hidden: set[str]) -> None:
        self.graph, self.hidden = graph, hidden
        self._traits: dict[Hashable, Traits] = {}

    def has_op(self, name: str) -> bool:
        return producer_name(name) in self.graph.nodes

    def holds_weights(self) -> bool:
        nodes = self.graph.with_bodies(self.graph)
        return any(isinstance(node.changed_attrs.get("value"), Constant) for node in nodes)

    def identity(self, name: str) -> Hashable:
        return identity(self.graph.node(name))

    def excerpt(self, run: Run) -> Excerpt:
        return cut_excerpt(self.graph, *run)

    def constant(self, key: Any) -> Constant:
        """Return the constant of the node that has this key in an excerpt."""
        return node_at(self.graph, key).constant

    def copy(self) -> Graph:
        """Return a copy whose functions may be changed too."""
        graph = self.graph.copy()
        graph.functions = {name: function.copy() for name, function in graph.functions.items()}
        return graph

    def outline(
        self, name: str, signature_def: Any, compile_whole: Callable[[Outline], Compiled | str]
    ) -> Outline:
        """Return a signature's outline. The compiler infers the shapes that the graph lacks."""
        outline = make_outline(name, signature_def, partial(describe_in, self.graph))
        feeds, fetches = outline.run()
        if all(self.graph.node(fetch).has_attr(NOTED_SHAPES) for fetch in fetches):
            return outline
        if isinstance(compiled := compile_whole(outline), str):
            return outline
        ordered = sorted(fetches, key=feeds.__contains__)
        outline = outline.with_shapes(dict(zip(ordered, compiled.result_shapes, strict=True)))
        return with_source(outline, outline.signature_def())

    def traits(self, run: Run) -> Traits:
        if (key := tuple(map(frozenset, run))) not in self._traits:
            self._traits[key] = self._find_traits(run)
        return self._traits[key]

    def _find_traits(self, run: Run) -> Traits:
        graph = self.excerpt(run).graph
        effects = effects_of_ops(graph, graph)
        executor = fastest_executor(effects, size_of_ops(graph, graph))
        if executor == "single" and Effect.STATE in effects and not self._suits_single_executor:
            executor = "inline"
        return Traits(int(effects), executor)

    def compile(
        self, run: Run, shapes: Sequence[Shape], state: State, linker: Linker, backend: str
    ) -> Compiled | str:
        """Return the programs of a run, or the reason why it cannot be compiled whole."""
        # A frozen graph that the cache knows is read for its constants alone.
        from tfcy._ir.validation import check_graph
        from tfcy._run.attempts import attempt

        try:
            excerpt = self.excerpt(run)
            check_graph(excerpt.graph, excerpt.graph)
        except OpError as error:
            if not locate.is_installed():
                raise
            return str(error)  # The installed TensorFlow may know more, and has the last word.
        return attempt(partial(_compile, excerpt, shapes, state, linker), backend)

    @cached_property
    def _suits_single_executor(self) -> bool:
        return fastest_executor(effects_of_ops(self.graph, self.graph), 0) == "single"


def _compile(excerpt: Excerpt, shapes: Sequence[Shape], state: State, linker: Linker) -> Compiled:
    from tfcy._compiler.pipeline import compile_for_likely_ranks
    from tfcy.models.standalone.state import with_state

    pure, all_shapes, unchecked, use = with_state(excerpt, shapes, state)
    kernels = linker.kernels_in(FULL) if use.writes_floats else linker.kernels
    compiled = compile_for_likely_ranks(pure, all_shapes, kernels, linker.threads, unchecked)
    result_shapes = compiled.result_shapes[: len(excerpt.fetches)]
    if all_shapes[: len(shapes)] != list(shapes):  # The rank of an input is a guess.
        result_shapes = [None] * len(result_shapes)
    return compiled._replace(result_shapes=result_shapes, state=use)
