"""`gradients`, with the gradient functions that TensorFlow's C API has."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tfcy import _attrs, dtypes
from tfcy._analysis import Port, upstream
from tfcy._graph import Node
from tfcy._messages import format_shape
from tfcy._op_effects import CALL_OPS
from tfcy.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from tfcy.graph import Graph, Output
from tfcy.specs import compatible

# TensorFlow's gradient builder crashes on loops that it did not build itself.
_CONTROL_FLOW = re.compile("(Ref)?(Enter|Exit|NextIteration|Switch|Merge)")


def gradients(
    ys: Output | Sequence[Output], xs: Output | Sequence[Output], grad_ys: Any = None
) -> list[Output | None]:
    """Add the derivatives of the sum of `ys` to their graph, and return one for each of `xs`.

    It is None for an `x` that the `ys` do not depend on, or only through ops like `Floor`.
    `grad_ys` weighs each of `ys`, by default with ones.
    """
    single = not isinstance(ys, list | tuple)
    outputs, inputs = _as_list(ys), _as_list(xs)
    weights = [None] * len(outputs) if grad_ys is None else _as_list(grad_ys)
    if single and len(weights) != 1:  # one y, and its weights as a plain list of numbers
        weights = [grad_ys]
    if len(weights) != len(outputs):
        raise InvalidArgumentError(f"expected {len(outputs)} grad_ys, got {len(weights)}")
    if not outputs or not isinstance(outputs[0], Output):
        raise InvalidArgumentError("ys must be a tfcy.Output or a list of them")
    graph = outputs[0].graph
    y_ports = [graph._own(y, Output, "each of ys")._port for y in outputs]
    x_ports = [graph._own(x, Output, "each of xs")._port for x in inputs]

    behind = upstream((node for node, _ in y_ports), control=False)
    used = {port for node in behind for port in node.inputs()}.union(y_ports)
    connected = [port for port in dict.fromkeys(x_ports) if port in used]
    if not connected:
        return [None] * len(inputs)
    _check_path(connected, behind)
    initial = [_initial(graph, y, weight) for y, weight in zip(outputs, weights, strict=True)]
    try:
        ports = graph._handle.add_gradients(y_ports, connected, initial)
    except NotFoundError as error:
        op_type = re.search(r"No gradient defined for op: (\w+)", error.message)
        if op_type is None:
            raise
        raise NotFoundError(f"TensorFlow's C API has no gradient for {op_type[1]!r}") from None
    found = {x: graph._output(*port) for x, port in zip(connected, ports, strict=True) if port}
    return [found.get(port) for port in x_ports]


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _initial(graph: Graph, y: Output, weight: Any) -> Port:
    if weight is None:
        return graph.add_op("OnesLike", [y], name="gradients/grad_ys").outputs[0]._port
    if not isinstance(weight, Output):
        attrs = {"value": weight, "dtype": y.dtype}
        weight = graph.add_op("Const", [], attrs, "gradients/grad_ys").outputs[0]
    given: Output = graph._own(weight, Output, "each of grad_ys")
    if given.dtype != y.dtype or not compatible(given.shape, y.shape):
        raise InvalidArgumentError(
            f"the grad_ys for {y.name!r} must have shape {format_shape(y.shape)} and dtype "
            f"{dtypes._name(y.dtype)}, got {given!r}"
        )
    return given._port


def _has_wrong_gradient(node: Node) -> bool:
    if node.type == "Conv2D":
        return set(_attrs.decode(node, "dilations")) != {1}
    return node.type == "LRN" or (
        node.type == "LogSoftmax" and len(node.output_shape(0) or ()) != 2
    )


def _check_path(xs: list[Port], behind: set[Node]) -> None:
    seen: set[Node] = set()
    pending = list(xs)
    while pending:
        producer, index = pending.pop()
        for node in behind.intersection(producer.consumers(index)) - seen:
            if _CONTROL_FLOW.fullmatch(node.type):
                raise UnimplementedError(
                    f"there is no gradient through TensorFlow 1 control flow, as at {node.name!r}"
                )
            if node.type in CALL_OPS:
                raise UnimplementedError(
                    f"there is no gradient through the function call {node.name!r}. Load the "
                    "model with freeze=True, or join models with tfcy.compose; both inline calls."
                )
            if _has_wrong_gradient(node):
                raise UnimplementedError(
                    f"TensorFlow's C API gives a wrong gradient for {node.type} as {node.name!r} "
                    "uses it"
                )
            seen.add(node)
            if node.type != "StopGradient":
                pending += [(node, i) for i in range(node.output_count)]
