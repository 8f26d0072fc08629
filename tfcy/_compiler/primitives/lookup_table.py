"""`LookupTable`: the block that holds a table's keys and values."""

from __future__ import annotations

from collections.abc import Hashable

from tfcy._compiler.primitives.ends import Stored
from tfcy._compiler.primitives.interfaces import Call
from tfcy._ir.constant import Array
from tfcy._ir.node import Node


class LookupTable(Stored):
    """A table: the name of its op, and the identity that all of its ops share.

    Only routines may read it, since its shape says nothing about its size.
    """

    name: str
    identity: Hashable

    def evaluate(self, call: Call, node: Node) -> Array:
        return call.read_variable(self.identity)
