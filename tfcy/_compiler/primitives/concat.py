"""`Concat`: tensors side by side along one axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfcy._compiler.primitives.base import Call, Primitive, inputs_of
from tfcy._ir.node import Node


class Concat(Primitive):
    def evaluate(self, call: Call, node: Node) -> Any:
        return np.concatenate(inputs_of(call, node), node.params)
