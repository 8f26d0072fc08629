"""`gradients`: walks a graph backwards, with a rule or TensorFlow's own code for each op."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tfcy import dtypes, ops
from tfcy._ir.op_effects import CALL_OPS
from tfcy._messages import format_shape
from tfcy._tensorflow.analysis import Port
from tfcy._tensorflow.graph import Node
from tfcy.building import empty_tensors, gradient_rules, native_gradients, scopes
from tfcy.building.gradient_rules import RegisterGradient
from tfcy.building.values import is_kind, with_shape
from tfcy.building.variables import Variable
from tfcy.errors import InvalidArgumentError, UnimplementedError
from tfcy.graph import Graph, Operation, Output
from tfcy.specs import compatible

__all__ = ["RegisterGradient", "gradients"]

_CONTROL_FLOW = re.compile("(Ref)?(Enter|Exit|NextIteration|Switch|Merge)")
_DIFFERENTIABLE = frozenset(
    code
    for code, name in dtypes._NAMES.items()
    if re.search("float|complex|resource|variant", name)
)


def gradients(
    ys: Output | Sequence[Output],
    xs: Output | Variable | Sequence[Output | Variable],
    grad_ys: Any = None,
) -> list[Output | None]:
    """Add the derivatives of the sum of `ys` to their graph.

    It works in a graph or in a `tfcy.function`, since eager ops keep no history. The results are
    ordinary outputs, so they can be differentiated again.

    Parameters
    ----------
    ys : Output or list of Output
        The values to differentiate.
    xs : Output, Variable or list of them
        The values to differentiate with respect to.
    grad_ys : array_like, Output or list of them, optional
        The weights of the elements of each of `ys`, with its shape and dtype. By default they are
        ones.

    Returns
    -------
    list of Output or None
        A gradient for each of `xs`, with its shape. It is None for an `x` that the `ys` do not
        depend on, or only through integers or ops like `Floor`.

    Raises
    ------
    InvalidArgumentError
        If `ys` are not outputs of one graph, or `grad_ys` do not fit them.
    NotFoundError
        If an op on the way has no gradient, as branches and loops have none. `RegisterGradient` can
        give it one.
    UnimplementedError
        If the way leads through complex numbers, a function call in a loaded graph or TensorFlow 1
        control flow, or out of the branch or loop in which this is called.

    Examples
    --------
    >>> weight = tfcy.Variable(3.0)
    >>> @tfcy.function
    ... def slopes(x):
    ...     return tfcy.gradients(weight * x**2, [x, weight])
    >>> by_x, by_weight = slopes(np.float32([1, 2]))
    >>> by_x.numpy().round(3), round(float(by_weight), 3)
    (array([ 6., 12.], dtype=float32), 5.0)
    """
    is_single = not isinstance(ys, list | tuple)
    outputs = _as_list(ys)
    inputs = _as_list(xs)
    weights = [None] * len(outputs) if grad_ys is None else _as_list(grad_ys)
    if is_single and len(weights) != 1:  # one y, and its weights as a plain list of numbers
        weights = [grad_ys]
    if len(weights) != len(outputs):
        raise InvalidArgumentError(f"expected {len(outputs)} grad_ys, got {len(weights)}")
    if not outputs or not isinstance(outputs[0], Output):
        raise InvalidArgumentError(
            "ys must be a tfcy.Output or a list of them; eager ops keep no history, so call "
            "gradients inside a tfcy.function"
        )
    graph = outputs[0].graph
    for y in outputs:
        graph._check_member(y, Output, "each of ys")
    with graph.as_default(), scopes.name_scope("gradients"):
        wanted = [_as_output(graph, x)._port for x in inputs]
        pending: dict[Port, list[Output]] = defaultdict(list)
        order, reached = _ops_between(wanted, [y._port for y in outputs])
        _check_captures(graph, wanted, [y._port for y in outputs])
        for y, weight in zip(outputs, weights, strict=True):
            if y._port in reached:
                pending[y._port].append(_initial_gradient(graph, y, weight))
        for node in reversed(order):
            _backpropagate(graph._operation(node), pending, reached)
        totals = [_total(pending, port) for port in wanted]
    for total, x in zip(totals, inputs, strict=True):
        if total is not None and compatible(total.shape, x.shape):
            with_shape(total, x.shape)
    return totals


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_output(graph: Graph, x: Any) -> Output:
    """Return the output of `graph` that stands for one of `xs`. For a variable it is the handle."""
    role = "each of xs"
    if isinstance(x, Variable):
        if not isinstance(x.handle, Output):
            return graph._capture(x.handle, role)
        x = x.handle
    if isinstance(x, Output):
        return graph._adopt(x, role)
    return graph._check_member(x, Output, role)  # this raises the error for a wrong type


def _initial_gradient(graph: Graph, y: Output, weight: Any) -> Any:
    if weight is None:
        return ops.ones_like(y)
    if isinstance(weight, Output):
        given: Any = graph._adopt(weight, "each of grad_ys")
    else:
        given = ops.convert_to_tensor(weight, y.dtype)
    if given.dtype != y.dtype or not compatible(given.shape, y.shape):
        raise InvalidArgumentError(
            f"the grad_ys for {y.name!r} must have shape {format_shape(y.shape)} and dtype "
            f"{dtypes._name(y.dtype)}, got {given!r}"
        )
    return given


def _is_differentiable(port: Port) -> bool:
    node, index = port
    code = node.output_type(index) % 100  # a reference type's code is its base type's plus 100
    return code in _DIFFERENTIABLE


def _ops_between(xs: list[Port], ys: list[Port]) -> tuple[list[Node], set[Port]]:
    """Return the ops on a path from `xs` to `ys`, each after its inputs, and the tensors on one."""
    order: list[Node] = []
    seen: set[Node] = set()
    reached = set(filter(_is_differentiable, xs))
    stack = [(port[0], False) for port in ys if _is_differentiable(port)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready and not reached.isdisjoint(node.inputs()):
            order.append(node)
            reached.update(
                filter(_is_differentiable, ((node, i) for i in range(node.output_count)))
            )
        elif not is_ready and node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(port[0], False) for port in node.inputs() if _is_differentiable(port)]
    # A loop's back edge breaks that order, but whatever enters the loop is still found.
    for node in order:
        if node.type in ("Enter", "RefEnter"):
            raise _no_control_flow(node)
    return order, reached


def _check_captures(graph: Any, xs: list[Port], ys: list[Port]) -> None:
    """Raise if a path from `xs` to `ys` leaves this branch or loop, where it would be missed."""
    while getattr(graph, "outer", None) is not None:
        sources = {
            placeholder._port: source._port for source, placeholder in graph.captures.values()
        }
        used = [sources[port] for port in sources if not _ops_between([port], ys)[1].isdisjoint(ys)]
        graph = graph.outer
        xs = [sources[x] for x in xs if x in sources]
        ys = used
        if order := _ops_between(xs, ys)[0]:
            raise UnimplementedError(
                f"the gradient would have to leave its branch or loop, for {order[-1].name!r}; "
                "compute that inside"
            )


def _no_control_flow(node: Node) -> UnimplementedError:
    return UnimplementedError(
        f"there is no gradient through TensorFlow 1 control flow, as at {node.name!r}"
    )


def _total(pending: dict[Port, list[Output]], port: Port) -> Output | None:
    """Return the sum of a tensor's pending gradients, which then replaces them."""
    parts = pending.get(port)
    if parts and len(parts) > 1:
        parts[:] = [ops.add_n(parts)]  # type: ignore[list-item]
    return parts[0] if parts else None


def _backpropagate(op: Operation, pending: dict[Port, list[Output]], reached: set[Port]) -> None:
    """Turn the gradients of an op's outputs into pending gradients of its inputs."""
    grads = [_total(pending, output._port) for output in op.outputs]
    if all(grad is None for grad in grads):
        return
    inputs = op.inputs
    wanted = [x._port in reached for x in inputs]
    if rule := gradient_rules.BY_OP_TYPE.get(op.type):
        results = _apply_rule(rule, op, grads)
    elif _CONTROL_FLOW.fullmatch(op.type):
        raise _no_control_flow(op._node)
    elif op.type in CALL_OPS:
        raise UnimplementedError(
            f"there is no gradient through the function call {op.name!r}. Load the model with "
            "freeze=True, or call it in a tfcy.function; both inline calls."
        )
    elif empty_tensors.is_norm_of_volumes(op) and grads[0] is not None and not any(wanted[3:]):
        results = empty_tensors.gradients_of_volume_norm(op, grads[0])
    else:
        results = native_gradients.add(op, grads, wanted)
        if op.type in empty_tensors.NATIVE_OPS:
            results = empty_tensors.zeros_if_empty(op, grads[0], results)
    for x, result, is_wanted in zip(inputs, results, wanted, strict=True):
        if is_wanted and result is not None:
            pending[x._port].append(result)


def _apply_rule(rule: Any, op: Operation, grads: list[Any]) -> list[Any]:
    """Call a registered rule, with zeros for missing gradients, and check what it returns."""
    for i, output in enumerate(op.outputs):
        if grads[i] is None and is_kind(output, "fc"):
            grads[i] = ops.zeros_like(output)
    results = _as_list(rule(op, *grads))
    if len(results) != len(op.inputs):
        raise InvalidArgumentError(
            f"the gradient of {op.type!r} gave {len(results)} for {len(op.inputs)} input(s)"
        )
    for i, x in enumerate(op.inputs):
        if results[i] is not None and x.dtype not in (dtypes.resource, dtypes.variant):
            results[i] = ops.convert_to_tensor(results[i])
            if results[i].dtype != x.dtype or not compatible(results[i].shape, x.shape):
                raise InvalidArgumentError(
                    f"the gradient of {op.type!r} gave {results[i]!r} for {x!r}"
                )
    return results
