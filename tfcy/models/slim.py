"""Keeps a large model's constants once, in the form that the compiled back end reads.

A TensorFlow graph would hold a second copy, and its session two more. So a model that has no state,
and whose signatures all compile, gets a graph with a placeholder for each large constant. The whole
graph is built again only if it is needed: for the model's `graph` or `session`, or for a call that
the compiled back end leaves to TensorFlow.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from dataclasses import replace

from tfcy import dtypes, specs
from tfcy._backends.executable import Executable
from tfcy._ir import graph as ir
from tfcy._ir.analysis import Port
from tfcy._ir.constant import Constant
from tfcy._ir.decompose.driver import may_be_covered
from tfcy._ir.node import upstream
from tfcy._ir.primitives import TYPE_NAMES
from tfcy._run.choice import Subgraph
from tfcy.graph import Graph
from tfcy.models.blueprint import Blueprint, tensor_names
from tfcy.session import Session

LEAST_BYTES = 4 << 20  # for less, the copies are not worth the delay of building the graph later
_LARGE_BYTES = 1 << 14
_CODES = set(map(dtypes._to_code, TYPE_NAMES))


def withhold_constants(blueprint: Blueprint) -> tuple[Blueprint, dict[str, Constant]] | None:
    """Return a blueprint without the large constants, and those, unless it would be in vain."""
    graph, signatures = blueprint.graph, blueprint.signatures.values()
    if blueprint.restore or blueprint.initialize or not signatures:
        return None
    outputs = [
        name for s in signatures for info in s.outputs.values() for name in tensor_names(info)
    ]
    used = upstream(map(graph.node, outputs))
    large = [
        node
        for node in used
        if node.op == "Const"
        and node.attr("dtype").type in _CODES
        and node.constant.nbytes >= _LARGE_BYTES
    ]
    if sum(node.constant.nbytes for node in large) < LEAST_BYTES:
        return None
    if not may_be_covered(graph.with_bodies(used)):
        return None
    slim = graph.pruned(graph.nodes)
    constants = {}
    for node in large:
        constants[node.name] = constant = Constant.from_array(node.constant.read())
        constant.key = node.name
        stand_in = slim.node(node.name)
        stand_in.become("Placeholder", dtype=node.attr("dtype").type)
        specs.shape_to_proto(constant.shape, stand_in.edit_attr("shape").shape)
    return replace(blueprint, graph=slim), constants


class WholeSession:
    """Makes, on first use, the session on the whole graph that a slim session stands for."""

    def __init__(
        self, slim: Session, constants: dict[str, Constant], make: Callable[[Graph], Session]
    ) -> None:
        self._slim_graph, self._constants, self._make = slim.graph, constants, make
        self._slim_backends = weakref.ref(slim._backends)
        self._lock = threading.RLock()
        self._session: Session | None = None
        self._is_closed = False
        slim._whole = self
        slim._backends.withheld, slim._backends.run_elsewhere = constants, self._on_tensorflow

    def as_ir(self) -> ir.Graph:
        graph = ir.Graph(self._slim_graph.as_graph_def())
        for name, constant in self._constants.items():
            graph.node(name).become_constant(constant)
        return graph

    def session(self) -> Session:
        with self._lock:
            if self._session is None:
                graph = Graph()
                graph.import_graph_def(self.as_ir().to_proto())
                session = self._make(graph)
                session._backends.closes_too = self._slim_backends
                if self._is_closed:
                    session.close()
                self._session = session
            return self._session

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._session is not None:
            self._session.close()

    def _on_tensorflow(self, part: Subgraph, options: object, timeout: float | None) -> Executable:
        session = self.session()

        def find(ports: list[Port]) -> list[Port]:
            return [(session.graph._find(node.name), index) for node, index in ports]

        feeds, fetches = find(part.feeds), find(part.fetches)
        targets = [session.graph._find(node.name) for node in part.targets]
        traits = session._analyser.traits(feeds, fetches, targets)
        whole = Subgraph(feeds, fetches, part.echoes, targets, traits)
        return session._backends.on_tensorflow(whole, options, timeout)
