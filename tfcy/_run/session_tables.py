"""Gives programs copies of a session's tables. Only those that can never change are copied."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial

from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.tables.lookups import KEPT_MARK, table_type
from tfcy._cpu.tables import BLOCK_DTYPE, BLOCK_SHAPE
from tfcy._ir.constant import Array, Constant
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.node import Node
from tfcy._ir.resources import TABLE, identity
from tfcy._run.executors import Router
from tfcy._tensorflow import reading
from tfcy._tensorflow.analysis import Analyser, Port
from tfcy._tensorflow.graph import Node as LiveNode
from tfcy._tensorflow.session_run import SessionRun

_MAX_ENTRIES = 1 << 20  # A copy of a larger table costs more time and memory than it is worth.


class SessionTables:
    """The tables of one session. With `copies_all`, none is too large."""

    def __init__(self, router: Router, analyser: Analyser, copies_all: bool) -> None:
        self._router, self._analyser, self._copies_all = router, analyser, copies_all

    def mark_those_kept(self, excerpt: Excerpt) -> None:
        """Note on each table that stays with TensorFlow why it does, so that its rule refuses."""
        for node in excerpt.graph.with_bodies(excerpt.graph):
            if TABLE.fullmatch(node.op) and (reason := self._why_kept(node)):
                node.set_attr(KEPT_MARK, s=reason.encode())

    def blocks(self, excerpt: Excerpt) -> dict[Hashable, Constant]:
        """Return the other tables by their identities. Each is exported only when it is read."""
        return {
            identity(node): Constant(BLOCK_DTYPE, BLOCK_SHAPE, partial(self._copy, node))
            for node in excerpt.graph
            if TABLE.fullmatch(node.op) and not node.has_attr(KEPT_MARK)
        }

    def _why_kept(self, node: Node) -> str:
        if node.op.startswith("Mutable"):
            return "the session may change the table"
        if not isinstance(node.key, str) or node.controls:
            return "a function, a branch or a loop opens the table"
        live = self._live(node)
        if any(user.type == "DestroyResourceOp" for user in live.consumers(0)):
            return "the session may destroy the table"
        op_type = "LookupTableSizeV2" if node.op.endswith("V2") else "LookupTableSize"
        with live.graph.lock:
            counter = reading.hidden_op(op_type, "size", live, {})
        if not any(sizes := self._fetch([(counter, 0)])):
            return "the table is not filled yet"
        return "the table is large" if sizes[0] > _MAX_ENTRIES and not self._copies_all else ""

    def _copy(self, node: Node) -> Array:
        if not (contents := self._fetch(reading.read_ports(self._live(node)))):
            raise Unsupported(f"the table {node.name!r} cannot be exported")
        keys, values = contents
        return table_type(node).build(keys, values)

    def _live(self, node: Node) -> LiveNode:
        live = self._router.engine.graph.find(str(node.key))
        assert live is not None
        return live

    def _fetch(self, ports: list[Port]) -> list[Array]:
        route = self._router.route(self._analyser.traits([], ports, []), None, math.inf)
        return SessionRun(route, [], ports, [], [], "shared", [], []).fetch()
