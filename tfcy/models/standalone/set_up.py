"""Reads the ops that restore and initialize a model, to learn where its resources' values are."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tfcy import dtypes, specs
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.tables.lookups import has_shared_name, table_type
from tfcy._cpu.tables import DENSE, IMMUTABLE, TableType
from tfcy._formats import tensor_slices
from tfcy._formats.bundle_index import Index
from tfcy._ir.constant import Constant
from tfcy._ir.graph import Graph
from tfcy._ir.names import full_name
from tfcy._ir.node import VARIABLE_OPS, Node, Value, in_order, upstream
from tfcy._ir.op_effects import Effect, effects_of_type
from tfcy._ir.passes.inlining import inline_calls
from tfcy._ir.resources import TABLE, identity, is_in_function, is_resource, resource_behind
from tfcy._messages import format_shape
from tfcy.errors import InvalidArgumentError, NotFoundError, OpError, _in_context
from tfcy.models.definition import ModelDefinition
from tfcy.models.evaluation import compute_alone
from tfcy.models.standalone.blueprint import Contents, InGraph, Stored
from tfcy.models.standalone.vocabularies import TextFile
from tfcy.models.standalone.weights import CANNOT_INITIALIZE

_HARMLESS = Effect.STATE | Effect.REFERENCE
_PASS_ON = ("Identity", "PlaceholderWithDefault")
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")
_FILLS_TABLE = re.compile("(LookupTableImport|InitializeTable(FromTextFile)?)(V2)?")


class _FromFile(NamedTuple):
    type: TableType
    file: TextFile
    op: str


class SetUp:
    """What a set-up assigns: a tensor of the checkpoint with this `index`, a constant, or a file.

    Any other work, such as starting an iterator, is TensorFlow's. `needs` then names its first op.
    """

    def __init__(self, definition: ModelDefinition, index: Index | None) -> None:
        self.variables: dict[Hashable, Stored | Constant] = {}
        self.tables: dict[Hashable, Contents | _FromFile] = {}
        self.needs = ""
        self.misfit = ""
        """Describes a tensor of the checkpoint that has another shape than its variable."""
        self._index, self._hidden = index, definition.hidden
        self._strings: dict[Node, list[bytes]] = {}
        self._feeds = {full_name(name): value for name, value in definition.restore_feeds.items()}
        self._unknown: set[Hashable] = set()  # the resources that such other work may change
        self._conditional: set[Node] = set()  # the ops that a TensorFlow 1 branch may leave out
        self._reads: dict[Node, Stored | Constant] = {}  # what each read of a variable gives
        for roots in (definition.restore, definition.initialize):
            graph = definition.graph.pruned(roots)
            inline_calls(graph)
            for node in in_order(map(graph.node, roots)):
                self._follow(graph, node)
        for node in definition.graph:
            if node.op.startswith("MutableHash") and identity(node) not in self.tables:
                self._start_empty(node)
        for resource in self._unknown:
            self.variables.pop(resource, None)
            self.tables.pop(resource, None)

    def read_tables(self) -> dict[Hashable, Contents]:
        """Read the tables' files. Raise `Unsupported` if one is for TensorFlow to read."""
        tables = {}
        for key, source in self.tables.items():
            if isinstance(source, _FromFile):
                try:
                    keys, values = map(Constant.from_array, source.file.read(source.type))
                except Unsupported as reason:
                    raise reason.about(source.op) from None
                except OpError as error:
                    raise _in_context(error, CANNOT_INITIALIZE) from None
                source = Contents(source.type, keys, values)
            tables[key] = source
        return tables

    def _follow(self, graph: Graph, node: Node) -> None:
        effects = effects_of_type(node.op)
        if Effect.SWITCH in effects or not self._conditional.isdisjoint(node.predecessors()):
            self._conditional.add(node)
        if is_resource(node):
            return
        if node.op in ("AssignVariableOp", "Assign") and len(node.inputs) == 2:
            variable = resource_behind(node.inputs[0])
            is_plain = variable.op in VARIABLE_OPS and node not in self._conditional
            if is_plain and (source := self._source(graph, node.inputs[1], variable)):
                self.variables[identity(variable)] = source
                return
        elif _FILLS_TABLE.fullmatch(node.op) and node not in self._conditional:
            if self._fill(graph, node):
                return
        elif not (effects & ~_HARMLESS or graph.callees(node) or node.op in _CHECKS):
            if node.op == "ReadVariableOp" and node.inputs:
                self._note_read(node, resource_behind(node.inputs[0]))
            return
        self.needs = self.needs or f"{node.op} ({node.name!r}) sets the model up"
        reached = [*map(resource_behind, node.inputs), *graph.with_bodies([node])]
        self._unknown.update(map(identity, filter(is_resource, reached)))

    def _note_read(self, node: Node, variable: Node) -> None:
        key = identity(variable) if variable.op in VARIABLE_OPS else None
        if key in self.variables and key not in self._unknown:
            self._reads[node] = self.variables[key]

    def _fill(self, graph: Graph, node: Node) -> bool:
        """Note what an op puts into a table. Return False if only TensorFlow can tell."""
        reads_file = "TextFile" in node.op
        if len(node.inputs) != (2 if reads_file else 3):
            return False
        table = resource_behind(node.inputs[0])
        kind = _type_of(table)
        if kind is None or (kind.kind != IMMUTABLE and node.op.startswith("Initialize")):
            return False
        source = self._file(graph, node, kind) if reads_file else self._contents(graph, node, kind)
        if source is None:
            return False
        earlier = self.tables.setdefault(identity(table), source)
        if kind.kind != IMMUTABLE:
            self.tables[identity(table)] = source
            return True
        # TensorFlow keeps what such a table has, and compares only the sizes.
        if isinstance(source, _FromFile) or isinstance(earlier, _FromFile):
            return earlier[:2] == source[:2]
        return bool(earlier.keys and source.keys and earlier.keys.shape == source.keys.shape)

    def _file(self, graph: Graph, node: Node, kind: TableType) -> _FromFile | None:
        path = self._value(graph, node.inputs[1], np.dtype(object))
        if not isinstance(path, Constant) or path.shape:
            return None
        numbers = (node.attr(name).i for name in ("key_index", "value_index", "vocab_size"))
        options = *numbers, node.attr("delimiter").s, node.attr("offset").i
        return _FromFile(kind, TextFile(path.read().item(), *options), f"{node.op} ({node.name!r})")

    def _contents(self, graph: Graph, node: Node, kind: TableType) -> Contents | None:
        keys = self._column(graph, node.inputs[1], kind.key_dtype)
        values = self._column(graph, node.inputs[2], kind.value_dtype)
        if keys is None or values is None or not keys.shape:
            return None
        if (keys.shape, values.shape) != kind.exported_shapes(keys.shape[0]):
            return None
        if kind.kind == IMMUTABLE and 0 in keys.shape:  # which TensorFlow refuses
            return None
        if kind.kind != DENSE:
            return Contents(kind, keys, values)
        marks = self._marks(graph, resource_behind(node.inputs[0]), kind)
        return Contents(kind, keys, values, marks) if len(marks) == 2 else None

    def _column(
        self, graph: Graph, value: Value, dtype: np.dtype[Any]
    ) -> Stored | InGraph | Constant | None:
        """Return where keys or values come from, if possible as something that can be cached."""
        source, origin = self._value(graph, value, dtype), self._behind(value)
        is_own = origin.producer.op == "Const" and origin.name not in self._feeds
        if source is None or not is_own or origin.producer.name in self._hidden:
            return source
        return InGraph(origin.producer.key or origin.producer.name, source.shape)

    def _marks(self, graph: Graph, table: Node, kind: TableType) -> tuple[Any, ...]:
        """Return those of a dense table's empty and deleted keys that are fixed scalars."""
        found = [self._value(graph, x, kind.key_dtype) for x in table.inputs]
        marks = (x.read().item() for x in found if isinstance(x, Constant) and not x.shape)
        return () if is_in_function(table) else tuple(marks)

    def _start_empty(self, table: Node) -> None:
        if kind := _type_of(table):
            self.tables[identity(table)] = Contents(kind, None, None)

    def _value(self, graph: Graph, value: Value, dtype: np.dtype[Any]) -> Stored | Constant | None:
        """Return where a tensor of this dtype comes from, or None if only TensorFlow can tell."""
        value = self._behind(value)
        if value.producer.op == "RestoreV2":
            return self._stored(value, dtype)
        if value.producer.op in VARIABLE_OPS:  # which reads a reference variable when it is used
            self._note_read(value.producer, value.producer)
        if isinstance(read := self._reads.get(value.producer), Stored):
            return read if value.dtype == dtype == self._stored_dtype(read.key) else None
        source = read or self._constant(graph, value)
        return source if source and source.dtype == dtype else None

    def _source(self, graph: Graph, value: Value, variable: Node) -> Stored | Constant | None:
        """Return where a variable's value comes from, or None if only TensorFlow can tell."""
        dtype = dtypes._from_code(variable.attr("dtype").type)
        if dtype in (dtypes.variant, dtypes.resource):
            return None
        if (source := self._value(graph, value, dtype)) is None:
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
        while value.name not in self._feeds and value.producer.op in _PASS_ON:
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
        _, shape, _ = self._index["tensors"][key]
        if self._stored_dtype(key) != dtype:
            stored = dtypes._name(self._stored_dtype(key))
            raise InvalidArgumentError(f"{key!r} is {stored}, and not {dtypes._name(dtype)}")
        return Stored(key, part, tensor_slices.shape_of(tensor_slices.parse(part, shape)))

    def _stored_dtype(self, key: str) -> np.dtype[Any]:
        assert self._index is not None
        return dtypes._from_code(self._index["tensors"][key][0])

    def _string(self, node: Node, position: int) -> str:
        if node not in self._strings:
            self._strings[node] = node.constant.read().ravel().tolist()
        return self._strings[node][position].decode("utf-8", "surrogateescape")


def _type_of(table: Node) -> TableType | None:
    """Return the type of a table that programs can read, and that any function can find."""
    if not TABLE.fullmatch(table.op) or (is_in_function(table) and not has_shared_name(table)):
        return None
    try:
        return table_type(table)
    except Unsupported:
        return None
