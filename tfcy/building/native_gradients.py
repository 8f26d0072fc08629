"""The gradient of one op from TensorFlow's C API.

That API walks the whole graph, and stops at the first op that it does not know. So it gets a graph
of the one op, and what it adds there is copied.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from tfcy import dtypes, ops, protos
from tfcy._ir.registry import registered_op
from tfcy._tensorflow.analysis import Port
from tfcy._tensorflow.graph import Node
from tfcy.building import scopes
from tfcy.building.bound_op import _grouped
from tfcy.errors import NotFoundError, OpError, UnimplementedError, _in_context
from tfcy.graph import Graph, Operation, Output

_INT32 = dtypes._CODES["int32"]
_SIZE_TYPES = ("Index", "Tdim", "Tidx", "Tlen", "Tmultiples", "Tpaddings", "Tshape")


def add(op: Operation, grads: list[Output | None], wanted: list[bool]) -> list[Output | None]:
    """Add the gradients of an op's `wanted` inputs, from `grads`, those of its outputs."""
    if registered_op(op.type) is None:  # a function that is used as an op
        raise _no_gradient_error(op)
    if any(x.dtype.kind == "c" for x in (*op.inputs, *op.outputs)):
        raise UnimplementedError(f"{op.type!r} has no gradient for complex numbers")
    scratch = Graph()
    originals: dict[Port, Port] = {}  # the real graph's tensor for each one of `scratch`

    def placeholder_for(output: Output) -> Port:
        attrs = {"dtype": output.dtype, "shape": output.shape}
        port = scratch.add_op("Placeholder", [], attrs).outputs[0]._port
        originals[port] = output._port
        return port

    try:
        narrowed, values = _with_int32_sizes(op)
        inputs = list(map(placeholder_for, values))
        scratch_op = _copy(op._node, scratch, inputs, "op", narrowed)
        originals.update({(scratch_op, i): output._port for i, output in enumerate(op.outputs)})
        given = {
            (scratch_op, i): placeholder_for(grad)
            for i, grad in enumerate(grads)
            if grad is not None
        }
        xs = [port for port, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
        found = iter(scratch._handle.add_gradients(list(given), xs, list(given.values())))
    except OpError as error:
        if re.search("No gradient defined|Unsupported|Op type not registered", error.message):
            raise _no_gradient_error(op) from None
        raise _in_context(error, f"the gradient of {op.type!r} at {op.name!r}") from None

    ports = [next(found) if is_wanted else None for is_wanted in wanted]
    # Each op whose gradient is rightly None has a rule, so here None means that the C API lacks it.
    if ports.count(None) > wanted.count(False):
        raise _no_gradient_error(op)
    return [
        None if port is None else op.graph._output(*_copy_back(port, op.graph, originals))
        for port in ports
    ]


def _with_int32_sizes(op: Operation) -> tuple[list[str], list[Any]]:
    """Return the type attributes to change to int32, and the op's inputs, cast to match.

    The C API assumes that axes and sizes are int32, and may crash on others.
    """
    narrowed = [
        attr.name
        for attr in op.op_def.attr
        if attr.name in _SIZE_TYPES and op.get_attr(attr.name) == "int64"
    ]
    if not narrowed:
        return [], op.inputs
    return narrowed, [ops.cast(x, "int32") if x.dtype == "int64" else x for x in op.inputs]


def _copy_back(port: Port, graph: Graph, originals: dict[Port, Port]) -> Port:
    """Return the tensor of `graph` for one of the scratch graph, copying the ops that it needs."""
    if port not in originals:
        node = port[0]
        inputs = [_copy_back(source, graph, originals) for source in node.inputs()]
        copy = _copy(node, graph, inputs, scopes.current.get().prefix + node.type.lstrip("_"))
        originals.update({(node, i): (copy, i) for i in range(node.output_count)})
    return originals[port]


def _no_gradient_error(op: Operation) -> NotFoundError:
    return NotFoundError(
        f"there is no gradient for {op.type!r}, as at {op.name!r}; give it one with "
        "tfcy.RegisterGradient, or use ops.stop_gradient"
    )


def _list_length(arg: Any, attrs: Any) -> int | None:
    """Return the number of tensors in a list argument, or None if it is a single tensor."""
    if arg.number_attr:
        return attrs[arg.number_attr].i
    if arg.type_list_attr:
        return len(attrs[arg.type_list_attr].list.type)
    return None


def _copy(
    node: Node, graph: Graph, inputs: list[Port], name: str, narrowed: Iterable[str] = ()
) -> Node:
    """Add a copy of `node` to `graph`, with new inputs, and int32 for the attributes `narrowed`."""
    attrs: Any = protos.NodeDef.FromString(node.node_def()).attr
    for key in narrowed:
        attrs[key].type = _INT32
    sizes = [_list_length(arg, attrs) for arg in registered_op(node.type).input_arg]
    encoded = {key: attrs[key].SerializeToString() for key in attrs if not key.startswith("_")}
    return graph._add_node(node.type, name, _grouped(inputs, sizes), [], encoded, "")
