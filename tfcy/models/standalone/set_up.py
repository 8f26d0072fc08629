"""Reads the ops that restore and initialize a model, to learn where its variables' values are."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from tfcy import dtypes, specs
from tfcy._formats import tensor_slices
from tfcy._formats.bundle_index import Index
from tfcy._ir.constant import Constant
from tfcy._ir.graph import Graph
from tfcy._ir.names import full_name
from tfcy._ir.node import VARIABLE_OPS, Node, Value, in_order, upstream
from tfcy._ir.op_effects import Effect, effects_of_type
from tfcy._ir.passes.inlining import inline_calls
from tfcy._ir.resources import identity, is_resource, resource_behind
from tfcy._messages import format_shape
from tfcy.errors import InvalidArgumentError, NotFoundError
from tfcy.models.definition import ModelDefinition
from tfcy.models.evaluation import compute_alone
from tfcy.models.standalone.blueprint import Stored

_HARMLESS = Effect.STATE | Effect.REFERENCE
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")


class SetUp:
    """What a set-up assigns: a tensor of the checkpoint with this `index`, or a fixed value.

    Any other work, such as filling a table, is TensorFlow's. `needs` then names its first op.
    """

    def __init__(self, definition: ModelDefinition, index: Index | None) -> None:
        self.variables: dict[Hashable, Stored | Constant] = {}
        self.needs = ""
        self.misfit = ""
        """Describes a tensor of the checkpoint that has another shape than its variable."""
        self._index = index
        self._strings: dict[Node, list[bytes]] = {}
        self._feeds = {full_name(name): value for name, value in definition.restore_feeds.items()}
        self._unknown: set[Hashable] = set()  # the resources that such other work may change
        self._conditional: set[Node] = set()  # the ops that a TensorFlow 1 branch may leave out
        for roots in (definition.restore, definition.initialize):
            graph = definition.graph.pruned(roots)
            inline_calls(graph)
            for node in in_order(map(graph.node, roots)):
                self._follow(graph, node)
        for resource in self._unknown:
            self.variables.pop(resource, None)

    def _follow(self, graph: Graph, node: Node) -> None:
        effects = effects_of_type(node.op)
        if Effect.SWITCH in effects or not self._conditional.isdisjoint(node.predecessors()):
            self._conditional.add(node)
        if node.op in ("AssignVariableOp", "Assign") and len(node.inputs) == 2:
            variable = resource_behind(node.inputs[0])
            is_plain = variable.op in VARIABLE_OPS and node not in self._conditional
            if is_plain and (source := self._source(graph, node.inputs[1], variable)):
                self.variables[identity(variable)] = source
                return
        elif not (effects & ~_HARMLESS or graph.callees(node) or node.op in _CHECKS):
            return
        self.needs = self.needs or f"{node.op} ({node.name!r}) sets the model up"
        reached = [*map(resource_behind, node.inputs), *graph.with_bodies([node])]
        self._unknown.update(map(identity, filter(is_resource, reached)))

    def _source(self, graph: Graph, value: Value, variable: Node) -> Stored | Constant | None:
        """Return where a variable's value comes from, or None if only TensorFlow can tell."""
        dtype = dtypes._from_code(variable.attr("dtype").type)
        if dtype in (dtypes.variant, dtypes.resource):
            return None
        value = self._behind(value)
        is_stored = value.producer.op == "RestoreV2"
        source = self._stored(value, dtype) if is_stored else self._constant(graph, value)
        if source is None or (isinstance(source, Constant) and source.dtype != dtype):
            return None
        declared = specs.shape_from_proto(variable.attr("shape").shape)
        if specs.compatible(declared, source.shape):
            return source
        if isinstance(source, Stored):
            self.misfit = (
                f"{source.key!r} has the shape {source.shape}, but the variable {variable.name!r} "
                f"has {format_shape(declared)}"
            )
        return None

    def _constant(self, graph: Graph, value: Value) -> Constant | None:
        """Return a value that is fed, or that follows from constants alone."""
        if isinstance(fed := self._feeds.get(value.name), np.ndarray):
            # A copy of what TensorFlow has fetched does not count as a live tensor.
            return Constant.from_array(fed if fed.base is None else fed.copy())
        if value.producer.op == "Const" and value.name not in self._feeds:
            return value.producer.constant
        for node in upstream([value.producer]):
            if effects_of_type(node.op) or graph.callees(node) or node.output().name in self._feeds:
                return None
        computed = compute_alone(graph, value.name)
        return None if computed is None else Constant.from_array(computed)

    def _behind(self, value: Value) -> Value:
        while value.name not in self._feeds and value.producer.op == "Identity":
            if len(value.producer.inputs) != 1:
                break
            value = value.producer.inputs[0]
        return value

    def _stored(self, value: Value, dtype: np.dtype[np.generic]) -> Stored | None:
        """Return what an output of RestoreV2 reads, if that is in the model's own checkpoint."""
        if self._index is None or len(value.producer.inputs) != 3:
            return None
        prefix, *lists = map(self._behind, value.producer.inputs)
        are_known = all(x.producer.op == "Const" and x.name not in self._feeds for x in lists)
        if not are_known or not isinstance(self._feeds.get(prefix.name), bytes):
            return None
        constants = [x.producer.constant for x in lists]
        if not all(x.dtype.hasobject and math.prod(x.shape) > value.index for x in constants):
            return None
        key, part = (self._string(x.producer, value.index) for x in lists)
        if key not in self._index["tensors"]:
            raise NotFoundError(f"it has no tensor {key!r}")
        code, shape, _ = self._index["tensors"][key]
        if dtypes._from_code(code) != dtype:
            stored = dtypes._name(dtypes._from_code(code))
            raise InvalidArgumentError(f"{key!r} is {stored}, and not {dtypes._name(dtype)}")
        return Stored(key, part, tensor_slices.shape_of(tensor_slices.parse(part, shape)))

    def _string(self, node: Node, position: int) -> str:
        if node not in self._strings:
            self._strings[node] = node.constant.read().ravel().tolist()
        return self._strings[node][position].decode("utf-8", "surrogateescape")
