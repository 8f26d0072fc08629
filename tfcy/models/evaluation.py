"""Computes parts of a graph that depend on no input."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tfcy import protos
from tfcy._compiler.interpreter import Interpreter
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.driver import decompose
from tfcy._compiler.simplifying import simplify
from tfcy._compiler.values import static_shape
from tfcy._ir import graph as ir
from tfcy._ir.constant import Array
from tfcy._ir.excerpt import cut_excerpt
from tfcy._ir.node import PLACEHOLDERS, is_large
from tfcy._ir.validation import check_graph
from tfcy.errors import OpError, UnimplementedError
from tfcy.models.outlining import describe_in
from tfcy.specs import Shape


class Evaluator(ABC):
    """Infers the shapes around some ops, and computes the tensors that no input affects."""

    @abstractmethod
    def shape(self, name: str) -> Shape: ...

    @abstractmethod
    def compute(self, names: Sequence[str]) -> list[Array]: ...

    def elements(self, name: str) -> float:
        """Return the size of a tensor, or infinity if only a run would show it."""
        if (shape := self.shape(name)) is None or None in shape:
            return math.inf
        return math.prod(size or 0 for size in shape)


def evaluator_for(
    source: ir.Graph, options: dict[str, Any], roots: Iterable[str], *, in_tensorflow: bool
) -> Evaluator:
    """Return an evaluator for the part of `source` that `roots` need, which must be stateless.

    Unless `in_tensorflow`, TensorFlow is loaded only for ops that tfcy does not cover.
    """
    roots = list(roots)
    if not in_tensorflow:
        with suppress(Unsupported):
            return _InNumPy(source, roots)
    return _InTensorFlow(source, options, roots)


def compute_fixed(source: ir.Graph, options: dict[str, Any], name: str) -> Array:
    """Compute a tensor that no input affects."""
    node = source.node(name)
    while node.op in ("Identity", "PlaceholderWithDefault") and len(node.inputs) == 1:
        node = node.inputs[0].producer
    if node.op == "Const":  # which may have any dtype
        return node.constant.read()
    return evaluator_for(source, options, [name], in_tensorflow=False).compute([name])[0]


def compute_alone(source: ir.Graph, name: str) -> Array | None:
    """Compute a tensor that no input affects, or return None if that takes TensorFlow."""
    try:
        return np.array(_InNumPy(source, [name]).compute([name])[0])
    except (Unsupported, OpError):
        return None


class _InNumPy(Evaluator):
    """Uses the compiler's rules and its interpreter. It raises `Unsupported` where those end."""

    def __init__(self, source: ir.Graph, roots: list[str]) -> None:
        self._part = part = source.pruned(roots)
        names: list[str] = []
        for root in roots:
            node = part.node(root)
            outputs = map(node.output, range(len(part.output_codes(node))))
            names += [root] if ":" in root else [x.name for x in (*node.inputs, *outputs)]
        feeds = [describe_in(part, node.name) for node in part if node.op in PLACEHOLDERS]
        excerpt = cut_excerpt(part, [feed.name for feed in feeds], names)
        check_graph(excerpt.graph, excerpt.graph)
        simplify(excerpt.graph)
        decomposition = decompose(excerpt, [feed.shape for feed in feeds])
        shapes = (static_shape(node.output().shape) for node in decomposition.results)
        self._shapes = dict(zip(names, shapes, strict=True))

    def shape(self, name: str) -> Shape:
        return self._shapes[name]

    def compute(self, names: Sequence[str]) -> list[Array]:
        variables: dict[Any, Array] = {}
        read_excerpt = partial(cut_excerpt, self._part, (), names)
        try:
            results = Interpreter(read_excerpt, (), variables.__getitem__).run([], lambda: None)
        except Unsupported as reason:
            raise UnimplementedError(str(reason)) from None
        return [np.asarray(result, order="C") for result in results]


class _InTensorFlow(Evaluator):
    """Uses a session of its own, with the thread counts in the model's `options`.

    The first session of a process fixes the sizes of the pools.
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
