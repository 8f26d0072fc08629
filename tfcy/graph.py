"""`Graph`, and the `Operation` and `Output` objects in it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from tfcy import dtypes, protos
from tfcy._formats import content, sources
from tfcy._ir import graph as ir
from tfcy._ir import names as _names
from tfcy._ir.registry import registered_op
from tfcy._messages import format_shape, list_names
from tfcy._tensorflow import attrs as _attrs
from tfcy._tensorflow import graph_text, guards, op_libraries, reading, runtime
from tfcy._tensorflow.graph import GraphHandle, Node
from tfcy._values import nest
from tfcy._values.operators import Operand
from tfcy.errors import (
    Explainer,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    UnknownNameError,
    _in_context,
)
from tfcy.specs import Shape

_default_graph: ContextVar[Graph | None] = ContextVar("default_graph", default=None)


class Operation:
    """A node of a graph.

    Get one from its `Graph`. There is one object for each op, so they can be compared with `is`.

    Examples
    --------
    >>> graph = tfcy.Graph()
    >>> x = graph.add_op("Placeholder", [], {"dtype": "float32", "shape": [2]}, "x")
    >>> y = graph.add_op("Square", x.outputs, name="y")
    >>> y
    <tfcy.Operation 'y' type=Square>
    >>> y.inputs
    [<tfcy.Output 'x:0' shape=(2,) dtype=float32>]
    """

    __slots__ = ("__weakref__", "_graph", "_node")

    def __init__(self, graph: Graph, node: Node) -> None:
        self._graph = graph
        self._node = node

    @property
    def graph(self) -> Graph:
        """The graph that the op belongs to."""
        return self._graph

    @property
    def name(self) -> str:
        """The op's name, which is unique in its graph."""
        return self._node.name

    @property
    def type(self) -> str:
        """The op's type, such as 'MatMul'."""
        return self._node.type

    @property
    def device(self) -> str:
        """The device that the op asks for, or '' for any."""
        return self._node.device

    @property
    def inputs(self) -> list[Output]:
        """The `Output` objects that the op takes, as a list."""
        return [self._graph._output(node, index) for node, index in self._node.inputs()]

    @property
    def outputs(self) -> list[Output]:
        """The `Output` objects that the op computes, as a list."""
        return [self._graph._output(self._node, i) for i in range(self._node.output_count)]

    @property
    def control_inputs(self) -> list[Operation]:
        """The ops that must run before this one, as a list."""
        return [self._graph._operation(node) for node in self._node.control_inputs()]

    @property
    def node_def(self) -> Any:
        """A copy of the op as a `tfcy.protos.NodeDef`."""
        return protos.NodeDef.FromString(self._node.node_def())

    @property
    def op_def(self) -> Any:
        """The definition of the op's type, as a `tfcy.protos.OpDef`."""
        return protos.OpDef.FromString(self._graph._handle.op_def(self.type))

    def get_attr(self, name: str) -> Any:
        """Return the value of one of the op's attributes.

        Parameters
        ----------
        name : str
            The attribute's name.

        Returns
        -------
        object
            Bytes, a number, a dtype, a shape, an array or a list of those.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If the op has no such attribute.

        Examples
        --------
        >>> op = tfcy.Graph().add_op("Placeholder", [], {"dtype": "int32", "shape": [None, 3]})
        >>> op.get_attr("dtype"), op.get_attr("shape")
        (dtype('int32'), (None, 3))
        """
        return _attrs.decode(self._node, name)

    def __repr__(self) -> str:
        return f"<tfcy.Operation {self.name!r} type={self.type}>"


class Output(Operand):
    """A tensor of a graph: one result of an op, which has a value only when a session runs it.

    Get one from its `Graph` or its `Operation`. Python's operators on an output add ops to the
    graph. Outputs are hashable, so that they can be the keys of a `feed_dict`. For that reason,
    `==` between two outputs compares their identities, except inside `tfcy.function`.

    Examples
    --------
    >>> graph = tfcy.Graph()
    >>> [x] = graph.add_op("Placeholder", [], {"dtype": "float32", "shape": [None]}, "x").outputs
    >>> x
    <tfcy.Output 'x:0' shape=(None,) dtype=float32>
    >>> y = x * 2
    >>> y.op.type, x.consumers() == [y.op]
    ('Mul', True)
    """

    __slots__ = ("__weakref__", "_graph", "_port")

    def __init__(self, graph: Graph, node: Node, index: int) -> None:
        self._graph = graph
        self._port = node, index

    @property
    def graph(self) -> Graph:
        """The graph that the tensor belongs to."""
        return self._graph

    @property
    def op(self) -> Operation:
        """The `Operation` that computes it."""
        return self._graph._operation(self._port[0])

    @property
    def value_index(self) -> int:
        """Its position among the outputs of its op."""
        return self._port[1]

    @property
    def name(self) -> str:
        """The op's name and the output's position, such as 'x:0'."""
        return f"{self._port[0].name}:{self._port[1]}"

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the elements."""
        return dtypes._from_code(self._port[0].output_type(self._port[1]))

    @property
    def shape(self) -> Shape:
        """The shape as a tuple with None for each unknown size, or None if the rank is unknown."""
        return self._port[0].output_shape(self._port[1])

    def consumers(self) -> list[Operation]:
        """List the ops that take this tensor as an input.

        Returns
        -------
        list of Operation
            The ops that are in the graph now.
        """
        return [self._graph._operation(node) for node in self._port[0].consumers(self._port[1])]

    def __eq__(self, other: object) -> Any:
        """Compare elements, or identities where `other` may be another key of the same dict."""
        return self is other if self._compares_by_identity(other) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return self is not other if self._compares_by_identity(other) else super().__ne__(other)

    __hash__ = Operand.__hash__

    def _compares_by_identity(self, other: object) -> bool:
        is_traced = (_default_graph.get() or self._graph)._is_traced
        return isinstance(other, Output | Operation | str | type) and not is_traced

    def __bool__(self) -> NoReturn:
        raise InvalidArgumentError(
            f"the graph output {self.name!r} has no value yet, so Python cannot branch on it; use "
            "tfcy.ops.cond, where or while_loop"
        )

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise InvalidArgumentError(
            f"the graph output {self.name!r} has no value until it is run. To connect it to "
            "another graph or model, use import_graph_def(input_map=...) or tfcy.compose"
        )

    def __repr__(self) -> str:
        return (
            f"<tfcy.Output {self.name!r} shape={format_shape(self.shape)} "
            f"dtype={dtypes._name(self.dtype)}>"
        )


nest.register_leaf(Operation)
nest.register_leaf(Output)


class Graph:
    """A dataflow graph of TensorFlow's ops, which a `Session` runs.

    A new graph is empty. It only grows, and may do so while sessions run it. `print(graph)` lists
    its ops.

    Examples
    --------
    >>> graph = tfcy.Graph()
    >>> with graph.as_default():
    ...     x = tfcy.ops.placeholder(np.float32, [None], name="x")
    ...     y = tfcy.ops.square(x, name="y")
    >>> graph.get_operations()
    [<tfcy.Operation 'x' type=Placeholder>, <tfcy.Operation 'y' type=Square>]
    """

    _is_traced = False

    def __init__(self) -> None:
        runtime.load_for("tfcy.Graph")
        self._handle = GraphHandle()
        self._collections: dict[str, list[Any]] = {}
        self._setups: dict[str, Any] = {}  # The set-up of each model that the graph calls.
        self._explainers: list[Explainer] = []  # Each may add detail to an error from a run.
        # The references are weak, so that freeing a graph needs no garbage collection.
        self._elements: WeakValueDictionary[object, Any] = WeakValueDictionary()
        self._name_counts: dict[str, int] = {}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Graph:
        """Read the graph of a model file. Unlike `tfcy.load`, this restores no variables.

        Parameters
        ----------
        path : str or path-like
            A SavedModel, a GraphDef or a `.meta` file, as for `tfcy.load`.

        Returns
        -------
        Graph
            A new graph with the file's ops.

        Raises
        ------
        tfcy.errors.NotFoundError
            If the file is missing, or one of its ops is not registered.
        tfcy.errors.InvalidArgumentError
            If the path holds something else.
        tfcy.errors.DataLossError
            If the file is truncated or corrupt.

        Examples
        --------
        >>> graph = tfcy.Graph.load("examples/digits/model")
        >>> graph.get_tensor_by_name("serving_default_image:0").shape
        (None, 8, 8)
        """
        graph = cls()
        graph.import_graph_def(sources.recognise(path).read().select(None).graph_def)
        return graph

    @contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Add the ops that are called in a `with` block to this graph, instead of running them.

        This affects only the current thread or asyncio task.

        Yields
        ------
        Graph
            This graph.

        Examples
        --------
        >>> with tfcy.Graph().as_default() as graph:
        ...     total = tfcy.ops.add(1, 2, name="total")
        >>> total
        <tfcy.Output 'total:0' shape=() dtype=int32>
        """
        token = _default_graph.set(self)
        try:
            yield self
        finally:
            _default_graph.reset(token)

    def add_to_collection(self, name: str, value: object) -> None:
        """Append a value to one of the graph's named lists.

        Parameters
        ----------
        name : str
            The collection's name. The first value creates it.
        value : object
            What to append.

        Examples
        --------
        >>> graph = tfcy.Graph()
        >>> graph.add_to_collection("steps", graph.add_op("NoOp", name="step"))
        >>> graph.get_collection("steps")
        [<tfcy.Operation 'step' type=NoOp>]
        """
        self._collections.setdefault(name, []).append(value)

    def get_collection(self, name: str) -> list[Any]:
        """Return the values of a collection.

        Parameters
        ----------
        name : str
            The collection's name.

        Returns
        -------
        list
            A new list, which is empty if there is no such collection.
        """
        return list(self._collections.get(name, ()))

    def get_operations(self) -> list[Operation]:
        """List the graph's ops.

        Returns
        -------
        list of Operation
            The ops, in the order in which they were added.
        """
        return [self._operation(node) for node in self._handle.nodes()]

    def get_operation_by_name(self, name: str) -> Operation:
        """Look up an op.

        Parameters
        ----------
        name : str
            The op's name, such as 'x'.

        Returns
        -------
        Operation
            The op.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If `name` is a tensor's, or there is no such op. In that case it is also a `KeyError`.
        """
        op_name, index = _names.split_tensor_name(name)
        if index is not None:
            raise InvalidArgumentError(f"{name!r} names a tensor; its op is {op_name!r}")
        return self._operation(self._find(name))

    def get_tensor_by_name(self, name: str) -> Output:
        """Look up a tensor.

        Parameters
        ----------
        name : str
            The op's name and the output's position, such as 'x:0'.

        Returns
        -------
        Output
            The tensor.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If `name` is an op's, or there is no such tensor. In that case it is also a `KeyError`.
        """
        op_name, index = _names.split_tensor_name(name)
        node = self._find(op_name)
        if index is None:
            raise InvalidArgumentError(f"{name!r} names an op; its first output is '{name}:0'")
        return self._output(node, index)

    def as_graph_def(self) -> Any:
        """Return a copy of the graph as a protobuf message.

        Returns
        -------
        tfcy.protos.GraphDef
            The graph's ops and functions.
        """
        return reading.read_graph_def(self._handle)

    def import_graph_def(
        self,
        graph_def: object,
        input_map: Mapping[str, Output | Operation] | None = None,
        return_elements: Iterable[str] | None = None,
        name: str | None = None,
    ) -> list[Any] | None:
        """Add the ops of a GraphDef to this graph. After an error, the graph has no new ops.

        Parameters
        ----------
        graph_def : tfcy.protos.GraphDef or bytes
            The ops to add. TensorFlow's own message class works too.
        input_map : mapping of str to Output or Operation, optional
            Replaces tensors of `graph_def`, by name, with outputs of this graph. A key of the
            form '^name' replaces a control input with an op.
        return_elements : iterable of str, optional
            The names in `graph_def` of the ops and tensors to return.
        name : str, optional
            A prefix for the new ops. By default there is none. A name that is taken gets a suffix.

        Returns
        -------
        list or None
            An `Operation` or an `Output` for each of `return_elements`, if that was given.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If `graph_def` is invalid, or `input_map` or `return_elements` does not fit it.
        tfcy.errors.NotFoundError
            If one of its ops is not registered.

        Examples
        --------
        >>> with tfcy.Graph().as_default() as other:
        ...     y = tfcy.ops.square(tfcy.ops.placeholder(np.float32, name="x"), name="y")
        >>> with tfcy.Graph().as_default() as graph:
        ...     value = tfcy.ops.constant([3.0])
        >>> [y] = graph.import_graph_def(other.as_graph_def(), {"x:0": value}, ["y:0"], "other")
        >>> with tfcy.Session(graph) as session:
        ...     y.name, session.run(y)
        ('other/y:0', array([9.], dtype=float32))
        """
        data = protos._serialize(graph_def, "GraphDef")
        if isinstance(return_elements, str):
            raise InvalidArgumentError("return_elements must be a list of names, not one name")
        wanted = [_names.split_tensor_name(element) for element in return_elements or ()]
        tensors, controls = self._split_input_map(input_map or {})
        if not data:
            raise content.not_a_graph_def(data)
        if input_map:
            _check_mapped_names(data, input_map)
        try:
            elements = self._handle.import_graph_def(data, name or "", tensors, controls, wanted)
        except InvalidArgumentError as error:
            if error.message == "Invalid GraphDef":
                raise content.not_a_graph_def(data) from None
            raise
        except NotFoundError:
            op_libraries.check_registered(ir.Graph(protos._parse(data, "GraphDef")))
            raise
        if return_elements is None:
            return None
        return [
            self._operation(node) if index is None else self._output(node, index)
            for node, index in elements
        ]

    def add_op(
        self,
        op_type: str,
        inputs: Iterable[Output | Sequence[Output]] = (),
        attrs: Mapping[str, object] | None = None,
        name: str | None = None,
        *,
        control_inputs: Iterable[Operation] = (),
        device: str = "",
    ) -> Operation:
        """Add one op of any type. `tfcy.ops` and `tfcy.raw_ops` are more convenient ways to do so.

        Parameters
        ----------
        op_type : str
            A registered type, such as 'MatMul', or the name of a function in this graph.
        inputs : iterable, default ()
            An `Output`, or a list of them, for each argument of the op.
        attrs : mapping of str to object, optional
            The attributes. Those that have a default or follow from the inputs may be left out.
        name : str, optional
            The op's name, by default its type. A name that is taken gets a suffix.
        control_inputs : iterable of Operation, default ()
            Ops that must run before this one.
        device : str, default ''
            The device to run the op on. The default allows any.

        Returns
        -------
        Operation
            The new op.

        Raises
        ------
        tfcy.errors.NotFoundError
            If the type is not registered.
        tfcy.errors.InvalidArgumentError
            If an input, an attribute, the name or the device is invalid.

        Examples
        --------
        >>> graph = tfcy.Graph()
        >>> [x] = graph.add_op("Placeholder", [], {"dtype": "float32", "shape": [2, 3]}).outputs
        >>> graph.add_op("MatMul", [x, x], {"transpose_b": True}, "gram").outputs
        [<tfcy.Output 'gram:0' shape=(2, 2) dtype=float32>]
        """
        try:
            op_def = self._op_def(op_type)
            _names.check_op_name(name or op_type.lstrip("_"))
            _names.check_device(device)
            ports = self._input_ports(op_def, inputs)
            controls = [
                self._check_member(op, Operation, "a control input")._node for op in control_inputs
            ]
            encoded = _attrs.encode_all(op_def, attrs or {})
            node = self._add_node(op_type, name, ports, controls, encoded, device)
        except OpError as error:
            raise _in_context(error, f"cannot add op {op_type!r}") from None
        return self._operation(node)

    def __repr__(self) -> str:
        return f"<tfcy.Graph with {len(self._handle.nodes())} ops>"

    def __str__(self) -> str:
        return graph_text.as_text(self._handle.nodes())

    def _repr_html_(self) -> str:
        return graph_text.as_html(self._handle.nodes())

    def _add_node(
        self,
        op_type: str,
        name: str | None,
        ports: list[Any],
        controls: list[Node],
        attrs: dict[str, Any],
        device: str,
    ) -> Node:
        """Add an op from resolved inputs. An attribute is a serialized AttrValue or a `Tensor`."""
        guards.check_op(op_type, ports, attrs)
        attrs = {key: item if type(item) is bytes else item._lend() for key, item in attrs.items()}
        with self._handle.lock:
            unique = self._unique_name(name or op_type.lstrip("_"))
            return self._handle.add_node(op_type, unique, ports, controls, attrs, device)

    def _adopt(self, output: Output, role: str) -> Output:
        """Return the tensor of this graph to use for `output`. A traced graph overrides this."""
        return self._check_member(output, Output, role)  # type: ignore[no-any-return]

    def _capture(self, handle: Any, role: str) -> Output:
        """Return the tensor for an eager resource or variant. Only a traced graph has one."""
        raise InvalidArgumentError(
            f"{role}: an eager variable or handle cannot be used in a graph. Make it under "
            "graph.as_default(), or use tfcy.function"
        )

    def _find(self, name: str) -> Node:
        node = self._handle.find(name)
        if node is None:
            raise UnknownNameError(f"the graph has no op named {name!r}")
        return node

    def _operation(self, node: Node) -> Operation:
        """Return the one `Operation` for a node."""
        with self._handle.lock:
            return self._elements.setdefault(node, Operation(self, node))  # type: ignore[no-any-return]

    def _output(self, node: Node, index: int) -> Output:
        """Return the one `Output` for a result of a node."""
        if index >= node.output_count:
            raise UnknownNameError(
                f"the op {node.name!r} has {node.output_count} output(s), so there is no "
                f"'{node.name}:{index}'"
            )
        with self._handle.lock:
            return self._elements.setdefault((node, index), Output(self, node, index))  # type: ignore[no-any-return]

    def _element(self, item: object, role: str) -> Operation | Output:
        """Resolve a name, an op or an output in this graph. `role` names the item in errors."""
        if not isinstance(item, str):
            return self._check_member(item, (Output, Operation), role)  # type: ignore[no-any-return]
        op_name, index = _names.split_tensor_name(item)
        node = self._find(op_name)
        return self._operation(node) if index is None else self._output(node, index)

    def _check_member(self, item: Any, kinds: type | tuple[type, ...], role: str) -> Any:
        """Return `item` after checking that it is of one of `kinds`, and belongs to this graph."""
        if not isinstance(item, kinds):
            allowed = kinds if isinstance(kinds, tuple) else (kinds,)
            names = [kind.__name__ for kind in allowed]
            got = f"{type(item).__module__}.{type(item).__name__}".removeprefix("builtins.")
            raise InvalidArgumentError(f"{role} must be a tfcy.{' or '.join(names)}, got {got}")
        element: Any = item
        if element.graph is not self:
            raise InvalidArgumentError(f"{role}, {element.name!r}, belongs to another graph")
        return element

    def _op_def(self, op_type: str) -> Any:
        """Return the OpDef of a registered op, or of a function in this graph."""
        if isinstance(op_type, str) and (registered := registered_op(op_type)) is not None:
            return registered
        try:
            return protos.OpDef.FromString(self._handle.op_def(op_type))
        except NotFoundError:
            raise op_libraries.not_registered([op_type]) from None

    def _unique_name(self, name: str) -> str:
        unique = name
        while self._handle.find(unique) is not None:
            count = self._name_counts.get(name, 0) + 1
            self._name_counts[name] = count
            unique = f"{name}_{count}"
        return unique

    def _input_ports(self, op_def: Any, inputs: Iterable[Any]) -> list[Any]:
        """Check `inputs` against an OpDef, and return a port or a list of ports for each."""
        if not isinstance(inputs, Iterable) or isinstance(inputs, Operand):
            raise InvalidArgumentError(f"inputs must be a list, got {type(inputs).__name__}")
        inputs = list(inputs)
        if len(inputs) != len(op_def.input_arg):
            raise InvalidArgumentError(
                f"expected {len(op_def.input_arg)} input(s) "
                f"({list_names(arg.name for arg in op_def.input_arg)}), got {len(inputs)}"
            )
        ports: list[Any] = []
        for arg, item in zip(op_def.input_arg, inputs, strict=True):
            role = f"input {arg.name!r}"
            if not (arg.number_attr or arg.type_list_attr):
                ports.append(self._check_member(item, Output, role)._port)
            elif isinstance(item, list | tuple):
                ports.append([self._check_member(part, Output, role)._port for part in item])
            else:
                raise InvalidArgumentError(f"{role} must be a list, got {type(item).__name__}")
        return ports

    def _split_input_map(
        self, input_map: Mapping[str, Any]
    ) -> tuple[list[tuple[str, int, tuple[Node, int]]], list[tuple[str, Node]]]:
        """Separate an `input_map` into its tensors and its control inputs."""
        tensors, controls = [], []
        for key, value in input_map.items():
            role = f"input_map[{key!r}]"
            if isinstance(key, str) and key.startswith("^"):
                controls.append((key[1:], self._check_member(value, Operation, role)._node))
            else:
                op_name, index = _names.split_tensor_name(key)
                tensors.append((op_name, index or 0, self._check_member(value, Output, role)._port))
        return tensors, controls


def _check_mapped_names(data: bytes, keys: Iterable[str]) -> None:
    """Refuse the keys of an `input_map` that TensorFlow would silently ignore."""
    nodes = protos._parse(data, "GraphDef").node
    names = {node.name for node in nodes}
    read = {reference for node in nodes for reference in node.input}
    unused = [
        key
        for key in keys
        if _names.producer_name(key) not in names
        or (_names.split_tensor_name(key)[1] and key not in read)
    ]
    if unused:
        raise UnknownNameError(f"input_map has {list_names(unused)}, which graph_def does not use")
