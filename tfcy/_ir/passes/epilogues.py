"""Lets a product add its bias and apply ReLU before it stores its result."""

from __future__ import annotations

from tfcy._ir.node import Node, Value
from tfcy._ir.primitives import Builder
from tfcy._ir.symbols import product


def fuse_epilogues(builder: Builder) -> None:
    for node in builder.scope:
        if node.op != "Product":
            continue
        value, user = _next_map(node.output())
        if user is not None and user.params == "add":
            [bias] = [other for other in user.inputs if other is not value]
            if bias.producer.op == "Broadcast":
                bias = bias.producer.inputs[0]
            columns = value.shape[-1]
            if bias.shape[-1:] != (columns,) or product(bias.shape) != columns:
                continue
            node.set_inputs([*node.inputs, builder.reshape(bias, (columns,))])
            _skip(user, value)
            value, user = _next_map(value)
        if user is not None and user.params == "relu":
            node.params = True
            _skip(user, value)


def _next_map(value: Value) -> tuple[Value, Node | None]:
    """Follow a value that has one use to the Map that takes it, with the same columns."""
    while len(value.users) == 1:
        [(user, _)] = value.users
        if user.op == "Map":
            return value, user
        if user.op != "Reshape" or user.output().shape[-1:] != value.shape[-1:]:
            break
        value = user.output()
    return value, None


def _skip(node: Node, value: Value) -> None:
    node.output().replace_with(value)
    node.set_inputs(())
