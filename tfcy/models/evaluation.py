"""Computes parts of a graph that depend on no input."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tfcy import protos
from tfcy._compiler.interpreter import Interpreter
from tfcy._compiler.refusals import Unsupported
from tfcy._ir import graph as ir
from tfcy._ir.constant import Array
from tfcy._ir.excerpt import cut_excerpt
from tfcy._ir.node import is_large
from tfcy._ir.validation import check_graph
from tfcy.specs import Shape


def compute_fixed(source: ir.Graph, options: dict[str, Any], names: Sequence[str]) -> list[Array]:
    """Compute stateless tensors. TensorFlow is loaded only for ops that tfcy does not cover."""
    return [_compute_one(source, options, name) for name in names]


def _compute_one(source: ir.Graph, options: dict[str, Any], name: str) -> Array:
    node = source.node(name)
    while node.op in ("Identity", "PlaceholderWithDefault") and len(node.inputs) == 1:
        node = node.inputs[0].producer
    if node.op == "Const":  # which may have any dtype
        return node.constant.read()
    read_excerpt = partial(cut_excerpt, source, (), [name])
    with suppress(Unsupported):
        excerpt = read_excerpt()
        check_graph(excerpt.graph, excerpt.graph)
        variables: dict[Any, Array] = {}
        return Interpreter(read_excerpt, (), variables.__getitem__).run([], lambda: None)[0]
    return Evaluator(source, options, [name]).compute([name])[0]


class Evaluator:
    """Has TensorFlow compute the part of `source` that `roots` need, which must be stateless.

    `options` are those of the model's session. Their thread counts are used here too, since the
    first session of a process fixes the sizes of the pools.
    """

    def __init__(self, source: ir.Graph, options: dict[str, Any], roots: Iterable[str]) -> None:
        from tfcy.graph import Graph

        self._graph = Graph()
        self._options = options
        part = source.pruned(roots)
        # TensorFlow would make several copies of a large constant, so those are fed.
        self._fed = {node.output().name: node.constant for node in filter(is_large, part)}
        for name, constant in self._fed.items():
            part.node(name).become_placeholder(constant.dtype, constant.shape)
        self._graph.import_graph_def(part.to_proto())

    def shape(self, name: str) -> Shape:
        return self._graph.get_tensor_by_name(name).shape

    def elements(self, name: str) -> float:
        """Return the size of a tensor, or infinity if only a run would show it."""
        if (shape := self.shape(name)) is None or None in shape:
            return math.inf
        return math.prod(size or 0 for size in shape)

    def compute(self, names: Sequence[str]) -> list[Array]:
        from tfcy.session import Session

        options = self._options
        config = protos._parse(options.get("config"), "ConfigProto")
        config.allow_soft_placement = config.graph_options.place_pruned_graph = True
        # Turn TensorFlow's own constant folding off, since it copies everything that it folds.
        config.graph_options.optimizer_options.opt_level = -1
        config.experimental.ClearField("session_metadata")  # No two sessions may share this.

        threads = {key: value for key, value in options.items() if key.endswith("_op_threads")}
        with Session(self._graph, config=config, **threads) as session:
            tensor = self._graph.get_tensor_by_name
            feeds = {tensor(name): constant.read() for name, constant in self._fed.items()}
            return session._run_untimed(list(names), feeds)  # type: ignore[no-any-return]
