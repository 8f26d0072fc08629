"""Rules for constants, variables, checks, and the ops that only pass values on."""

from __future__ import annotations

from functools import partial

from tfcy import specs
from tfcy._compiler import complaints
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import Variable
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.table import dtype_attr, expect, rule, verify
from tfcy._compiler.values import BOOL, STRING
from tfcy._ir.node import Node, Value
from tfcy._ir.resources import identity

READ_HANDLES = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")


@rule("Identity IdentityN RefIdentity StopGradient PreventGradient Snapshot GuaranteeConst")
@rule("PlaceholderWithDefault NoOp")
def _pass_on(b: Builder, node: Node, *inputs: Value) -> tuple[Value, ...]:
    return inputs


@rule("Const")
def _constant(b: Builder, node: Node) -> Value:
    return b.constant(node.constant)


@rule("VarHandleOp VariableV2 Variable")
def _variable(b: Builder, node: Node) -> Value:
    """Represent a handle by its variable's value, which no covered op can change."""
    shape = specs.shape_from_proto(node.attr("shape").shape)
    expect(isinstance(node.key, str), "the variable is declared inside a function")
    if shape is None or None in shape or 0 in shape:
        raise Unsupported("the variable has no fixed shape, or is empty")
    expect(dtype_attr(node, "dtype") != STRING, "the variable holds strings")
    dims = tuple(size or 0 for size in shape)
    value = b.add(Variable(str(node.key), identity(node)), (), dtype_attr(node, "dtype"), dims)
    b.variables.append(value.producer)
    return value


@rule("ReadVariableOp")
def read_variable(b: Builder, node: Node, variable: Value) -> Value:
    expect(variable.dtype == dtype_attr(node, "dtype"), "it reads its variable as another dtype")
    return variable


@rule("Assert")
def _assert(b: Builder, node: Node, condition: Value, *data: object) -> tuple[()]:
    expect(condition.dtype == BOOL, "its condition is no bool")
    verify(not condition.shape, "In[0] should be a scalar: {}", condition.shape)
    word = partial(complaints.failed_assertion, node.attr("summarize").i)
    with b.complaining(word, *(x if isinstance(x, Value) else None for x in data)):
        b.map("check", condition)
    return ()


@rule("CheckNumerics CheckNumericsV2")
def _check_numerics(b: Builder, node: Node, x: Value) -> Value:
    message = node.attr("message").s.decode(errors="replace")
    with b.complaining(partial(complaints.not_finite, message, node.op.endswith("V2")), x):
        b.map("check", b.map("less", b.map("abs", x), float("inf")))
    return x


@rule("EnsureShape")
def _ensure_shape(b: Builder, node: Node, x: Value) -> Value:
    if (shape := specs.shape_from_proto(node.attr("shape").shape)) is None:
        return x
    pairs = list(zip(x.shape, shape, strict=False))
    differ = any(isinstance(dim, int) and size not in (None, dim) for dim, size in pairs)
    reason = "Shape of tensor {} is not compatible with expected shape {}"
    verify(len(shape) == len(x.shape) and not differ, reason, x.shape, shape)
    return b.reshape(x, [dim if size is None else b.unify(dim, size) for dim, size in pairs])
