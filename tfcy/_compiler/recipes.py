"""Sets apart the weights, which no input affects, and writes a recipe for each."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Hashable, Iterator
from typing import Any

from tfcy import dtypes
from tfcy._compiler.builder import VIEWS, base_of, is_static, sizes_in
from tfcy._compiler.encoding import encode
from tfcy._compiler.lowering import Lowering
from tfcy._cpu.compiled import Computed, LargeConstant, Literal, Packing, Recipe, Variable
from tfcy._cpu.program import Kernels
from tfcy._ir.constant import LARGE_BYTES, Constant
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.symbols import is_at_least, product

_MAX_GROWTH = 1 << 16  # elements that a computed weight may have beyond those of its sources


def find_weights(ordered: list[Node], checks: list[Node]) -> set[Node]:
    """Return the nodes that no input affects, and that are worth keeping. Views are not."""
    fixed: set[Node] = set()
    may_fail = set(checks)
    for node in ordered:
        value = node.output()
        if node.op in ("Input", "Integers", "Result", "Iteration") or node in may_fail:
            continue
        if not is_static(value.shape) or any(x.producer not in fixed for x in node.inputs):
            continue
        if not is_static(sizes_in(node.op, node.params)):
            continue
        sources = sum(product(base_of(x).shape) for x in node.inputs)
        is_small = is_at_least(2 * sources + _MAX_GROWTH, product(value.shape))
        if is_small or node.op in ("Constant", "Variable", "Pack", *VIEWS):
            fixed.add(node)
    return {node for node in fixed if node.op not in VIEWS}


def views_behind(value: Value) -> Iterator[Node]:
    while value.producer.op in VIEWS:
        yield value.producer
        value = value.producer.inputs[0]


class RecipeWriter:
    """Writes the recipes of weights, and collects the large `constants` that they name."""

    def __init__(self, kernels: Kernels, threads: int) -> None:
        self.constants: dict[Hashable, Constant] = {}
        self._kernels, self._threads = kernels, threads

    def write(self, weights: list[Node]) -> tuple[dict[bytes, Recipe], dict[Node, bytes]]:
        """Return the recipes of weights that are in order, and the key of each node."""
        recipes: dict[bytes, Recipe] = {}
        keys: dict[Node, bytes] = {}
        for node in weights:
            value: Any = node.output()
            recipe = Recipe(dtypes._to_code(value.dtype), value.shape, self._origin(node, keys))
            keys[node] = hashlib.sha256(repr(recipe).encode()).digest()
            recipes[keys[node]] = recipe
        return recipes, keys

    def _origin(
        self, node: Node, keys: dict[Node, bytes]
    ) -> Variable | LargeConstant | Literal | Computed:
        if node.op == "Variable":
            return Variable(*node.params)
        if node.op != "Constant":
            encoded = encode(self._kernels, self._lower(node, keys))
            return Computed(encoded.code, [keys[x] for x in encoded.weights], _packing(node))
        constant: Constant = node.params
        if constant.key is None or constant.nbytes < LARGE_BYTES:
            return Literal(constant.read().tobytes())
        self.constants[constant.key] = constant
        return LargeConstant(constant.key)

    def _lower(self, node: Node, weights: Container[Node]) -> Lowering:
        """Return the steps that compute one weight from others."""
        lowering = Lowering(self._kernels, self._threads, in_order([node], weights), weights)
        lowering.add_result(0, node.output())
        return lowering


def _packing(node: Node) -> Packing | None:
    if node.op != "Pack":
        return None
    matrices: Any = node.inputs[0]
    views: list[Any] = list(views_behind(matrices))
    if any(view.op not in ("Reshape", "Transpose") for view in views):
        return None
    return Packing(matrices.shape, [(view.params, view.inputs[0].shape) for view in views])
