"""Writes a recipe for each weight: how to get it from constants, variables and other weights."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Hashable
from typing import Any

from tfcy import dtypes
from tfcy._compiler.encoding import encode
from tfcy._compiler.lowering import Lowering
from tfcy._compiler.primitives import ends
from tfcy._compiler.primitives.lookup_table import LookupTable
from tfcy._compiler.primitives.products.pack import NarrowPack, Pack
from tfcy._compiler.primitives.products.words import Narrow
from tfcy._compiler.primitives.views import Reshape, Transpose, views_behind
from tfcy._cpu.compiled import (
    Code,
    Computed,
    LargeConstant,
    Literal,
    Packing,
    Recipe,
    Table,
    Variable,
)
from tfcy._cpu.program import Kernels
from tfcy._ir.constant import LARGE_BYTES, Constant
from tfcy._ir.node import Node, in_order


class RecipeWriter:
    """Writes the recipes of weights, and collects the large `constants` that they name."""

    def __init__(self, kernels: Kernels, threads: int) -> None:
        self.constants: dict[Hashable, Constant] = {}
        self._kernels, self._threads = kernels, threads
        # Layers of equal shapes compute their weights with the same code.
        self._by_form: dict[Hashable, tuple[Code, list[int]]] = {}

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
    ) -> Variable | Table | LargeConstant | Literal | Computed:
        primitive = node.primitive
        if isinstance(primitive, ends.Variable):
            return Variable(primitive.name, primitive.identity)
        if isinstance(primitive, LookupTable):
            return Table(primitive.name, primitive.identity)
        if not isinstance(primitive, ends.ConstantValue):
            code, sources = self._compile(node, keys)
            is_lossy = isinstance(primitive, Narrow | NarrowPack)
            return Computed(code, [keys[x] for x in sources], _packing(node), is_lossy)
        constant = primitive.constant
        if constant.key is None or constant.nbytes < LARGE_BYTES:
            array = constant.read()
            return Literal(array.ravel().tolist() if array.dtype.hasobject else array.tobytes())
        self.constants[constant.key] = constant
        return LargeConstant(constant.key)

    def _compile(self, node: Node, weights: Container[Node]) -> tuple[Code, list[Node]]:
        """Return the code that computes one weight from others, and those that it reads."""
        nodes = in_order([node], weights)
        numbers = {each: number for number, each in enumerate(nodes)}
        form = tuple(
            (
                each.output().dtype,
                each.output().shape,
                None if each in weights else _operation(each, numbers),
            )
            for each in nodes
        )
        if form not in self._by_form:
            lowering = Lowering(self._kernels, self._threads, nodes, weights, {node: [node]})
            lowering.add_result(0, node.output())
            encoded = encode(self._kernels, lowering)
            self._by_form[form] = encoded.code, [numbers[x] for x in encoded.weights]
        code, read = self._by_form[form]
        return code, [nodes[number] for number in read]


def _operation(node: Node, numbers: dict[Node, int]) -> Hashable:
    return node.primitive, *(numbers[x.producer] for x in node.inputs)


def _packing(node: Node) -> Packing | None:
    if not isinstance(node.primitive, Pack):
        return None
    matrices: Any = node.inputs[0]
    views: list[Any] = []
    for view in views_behind(matrices):
        if not isinstance(view.primitive, Reshape | Transpose):
            return None
        order = view.primitive.order if isinstance(view.primitive, Transpose) else None
        views.append((order, view.inputs[0].shape))
    return Packing(matrices.shape, views)
