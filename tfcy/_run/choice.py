"""Chooses what computes a plan's results."""

from __future__ import annotations

from typing import NamedTuple

from tfcy._backends.executable import Executable
from tfcy._backends.tensorflow.session_run import SessionRun
from tfcy._ir.analysis import Port, Traits
from tfcy._ir.op_effects import Effect
from tfcy._libtf.graph import Node
from tfcy._run.executors import Router


class Subgraph(NamedTuple):
    """What one kind of run feeds and needs. `echoes` are the feeds that are also fetched."""

    feeds: list[Port]
    fetches: list[Port]
    echoes: list[int]
    targets: list[Node]
    traits: Traits

    @property
    def writes(self) -> bool:
        return bool(self.traits.effects & (Effect.WRITES | Effect.KEEPS_INPUT))


class Choice:
    """The executable for a subgraph, and others for runs with options of their own."""

    def __init__(
        self, router: Router, subgraph: Subgraph, options: object, timeout: float | None
    ) -> None:
        self._router, self._subgraph = router, subgraph
        self.executable = self.for_run(options, timeout, False)

    def for_run(self, options: object, timeout: float | None, wants_metadata: bool) -> Executable:
        feeds, fetches, echoes, targets, traits = self._subgraph
        sharing = "mutable" if Effect.REFERENCE in traits.effects else "shared"
        if Effect.MAPPED in traits.effects:
            sharing = "read-only"
        route = self._router.route(traits, options, timeout)
        return SessionRun(route, feeds, fetches, echoes, targets, sharing, self._subgraph.writes)
