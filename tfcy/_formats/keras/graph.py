"""Writes a model's graph. Each function adds to the graph, or the loop, that is being written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfcy import dtypes, protos, specs
from tfcy._ir.registry import registered_op
from tfcy._values import tensor_protos

DType = np.dtype[Any]
Shape = tuple[int | None, ...]
_GRAPH_VERSION = 1882  # that of TensorFlow 2.17, which is older than any library that tfcy takes


@dataclass(frozen=True, eq=False)
class Tensor:
    """An output of an op, with what is known of its shape."""

    name: str
    dtype: DType
    shape: Shape
    scope: _Scope
    mask: Tensor | None = None
    """Keras's mask: a bool for each element of all axes but the last, or of the first few."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_mask(self, mask: Tensor | None) -> Tensor:
        return replace(self, mask=mask)

    def lose_mask(self) -> None:
        """Take the mask away for all later users too, as some of Keras's layers do."""
        object.__setattr__(self, "mask", None)


@dataclass(eq=False)
class Variable:
    """A variable. `value` is what it holds at this point of a call."""

    name: str
    handle: Tensor
    value: Tensor


class _Scope:
    """The ops of the graph, or of one function with the tensors that it takes from outside."""

    def __init__(self, nodes: Any, outer: _Scope | None = None) -> None:
        self.nodes, self.outer = nodes, outer
        self.captured: dict[str, tuple[Tensor, Tensor]] = {}
        """Each as it is outside and inside, by its name outside."""
        self.constants: dict[object, Tensor] = {}

    def own(self, x: Tensor) -> Tensor:
        """Return what stands for a tensor here."""
        if x.scope is self:
            return x
        assert self.outer is not None, "the tensor belongs to a loop that has ended"
        x = self.outer.own(x)
        if x.name not in self.captured:
            inside = Tensor(f"captured_{len(self.captured)}", x.dtype, x.shape, self)
            self.captured[x.name] = x, inside
        return self.captured[x.name][1]


class Writer:
    """One model's graph, while it is written."""

    def __init__(self) -> None:
        self.graph_def = protos.GraphDef(versions={"producer": _GRAPH_VERSION})
        self.scope = self.top = _Scope(self.graph_def.node)
        self.prefix = ""
        self.initializers: list[str] = []  # the ops that fill tables
        self.written: dict[Variable, None] = {}
        self._names: Counter[str] = Counter()

    def new_name(self, wanted: str) -> str:
        """Return a name that TensorFlow takes, and that no other op has."""
        name = "".join(c if c.isascii() and (c.isalnum() or c in "_/.") else "_" for c in wanted)
        base = name = name if name[:1].isalnum() else f"x{name}"
        while self._names[name]:
            name = f"{base}_{self._names[base]}"
            self._names[base] += 1
        self._names[name] += 1
        return name


_writer: ContextVar[Writer] = ContextVar("writer")


@contextmanager
def writing() -> Iterator[Writer]:
    token = _writer.set(Writer())
    try:
        yield _writer.get()
    finally:
        _writer.reset(token)


@contextmanager
def named(name: str) -> Iterator[None]:
    """Put a name in front of those of the ops that a block adds."""
    writer = _writer.get()
    outer, writer.prefix = writer.prefix, f"{writer.prefix}{name}/"
    try:
        yield
    finally:
        writer.prefix = outer


def emit(
    op: str, *inputs: Tensor | Sequence[Tensor], shape: Sequence[int | None], **attrs: Any
) -> Tensor:
    """Add an op, and return its first output, which has this shape."""
    return emit_all(op, *inputs, shapes=[shape], **attrs)[0]


def emit_all(
    op: str,
    *inputs: Tensor | Sequence[Tensor],
    shapes: Sequence[Sequence[int | None]],
    name: str = "",
    after: Sequence[str] = (),
    **attrs: Any,
) -> list[Tensor]:
    """Add an op, and return as many of its outputs as there are `shapes`.

    Each of `inputs` is one argument of the op. The attributes that follow from those are set here,
    and the others are given as Python's values, with dtypes for types.
    """
    writer, op_def = _writer.get(), registered_op(op)
    scope = writer.scope
    node = scope.nodes.add(name=writer.new_name(name or writer.prefix + op), op=op)
    for argument, given in zip(op_def.input_arg, inputs, strict=True):
        tensors = [given] if isinstance(given, Tensor) else list(given)
        node.input.extend(scope.own(x).name for x in tensors)
        if argument.number_attr:
            attrs[argument.number_attr] = len(tensors)
        if argument.type_list_attr:
            attrs[argument.type_list_attr] = [x.dtype for x in tensors]
        elif argument.type_attr and tensors:
            attrs.setdefault(argument.type_attr, tensors[0].dtype)
    node.input.extend(f"^{other}" for other in after)
    for attr in op_def.attr:
        if attr.name in attrs:
            _set_attr(node.attr[attr.name], attr.type, attrs.pop(attr.name))
        else:
            assert attr.HasField("default_value"), f"{op} needs the attribute {attr.name}"
            node.attr[attr.name].CopyFrom(attr.default_value)
    assert not attrs, f"{op} lacks the attributes {[*attrs]}"
    outputs = zip(_outputs(node, op_def), shapes, strict=False)
    return [
        Tensor(f"{node.name}:{place if scope.outer else index}", dtype, tuple(shape), scope)
        for index, ((place, dtype), shape) in enumerate(outputs)
    ]


def _outputs(node: Any, op_def: Any) -> Iterator[tuple[str, DType]]:
    """Yield the dtype of each output, and what a function calls it after the op's name."""
    for argument in op_def.output_arg:
        codes = [node.attr[argument.type_attr].type if argument.type_attr else argument.type]
        if argument.type_list_attr:
            codes = list(node.attr[argument.type_list_attr].list.type)
        elif argument.number_attr:
            codes *= node.attr[argument.number_attr].i
        for i, code in enumerate(codes):
            yield f"{argument.name}:{i}", dtypes._from_code(code)


def _set_attr(attr: Any, kind: str, value: Any) -> None:
    is_list = kind.startswith("list(")
    kind = kind.removeprefix("list(").removesuffix(")")
    items = list(value) if is_list else [value]
    if is_list:
        attr.list.SetInParent()
    if kind == "tensor":
        tensor_protos.encode(value, attr.tensor)
    elif kind == "func":
        attr.func.name = value
    elif kind == "shape":
        for item in items:
            specs.shape_to_proto(item, attr.list.shape.add() if is_list else attr.shape)
    else:
        field, convert = _ATTR_FIELDS[kind]
        if is_list:
            getattr(attr.list, field).extend(map(convert, items))
        else:
            setattr(attr, field, convert(value))


_ATTR_FIELDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "int": ("i", int),
    "float": ("f", float),
    "bool": ("b", bool),
    "string": ("s", lambda text: text.encode() if isinstance(text, str) else text),
    "type": ("type", lambda dtype: dtypes._to_code(dtypes.as_dtype(dtype))),
}


def constant(value: Any, dtype: Any) -> Tensor:
    """Add a constant. Strings must be given as bytes."""
    array, scope = np.asarray(value, dtypes.as_dtype(dtype)), _writer.get().scope
    content = tuple(array.flat) if array.dtype.hasobject else array.tobytes()
    key = array.dtype, array.shape, content
    if key not in scope.constants:
        scope.constants[key] = emit("Const", shape=array.shape, value=array, dtype=array.dtype)
    return scope.constants[key]


def placeholder(name: str, dtype: DType, shape: Shape) -> Tensor:
    with at_top_level():
        [x] = emit_all("Placeholder", shapes=[shape], name=name, dtype=dtype, shape=shape)
    return x


@contextmanager
def at_top_level() -> Iterator[None]:
    """Add a block's ops outside all loops, as variables and tables must be."""
    writer = _writer.get()
    inner, writer.scope = writer.scope, writer.top
    try:
        yield
    finally:
        writer.scope = inner


def variable(name: str, dtype: DType, shape: tuple[int, ...]) -> Variable:
    writer = _writer.get()
    shared = writer.new_name(f"{writer.prefix}{name}/variable")
    with at_top_level():
        attrs = {"dtype": dtype, "shape": shape, "shared_name": shared}
        [handle] = emit_all("VarHandleOp", shapes=[()], name=writer.prefix + name, **attrs)  # type: ignore[arg-type]
        value = emit("ReadVariableOp", handle, shape=shape, dtype=dtype)
    return Variable(handle.name.removesuffix(":0"), handle, value)


def assign(target: Variable, value: Tensor) -> None:
    """Give a variable a new value, which is stored at the end of the call."""
    target.value = value
    _writer.get().written[target] = None


def run_at_load(op: str, *inputs: Tensor, **attrs: Any) -> None:
    """Add an op that runs once, when the model is loaded, such as one that fills a table."""
    emit_all(op, *inputs, shapes=[], **attrs)
    writer = _writer.get()
    writer.initializers.append(writer.top.nodes[-1].name)


def finish(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Store the variables' new values, and return outputs that wait for that."""
    writer, stores = _writer.get(), []
    for target in writer.written:
        emit_all("AssignVariableOp", target.handle, target.value, shapes=[])
        stores.append(writer.top.nodes[-1].name)
    return {
        key: emit_all("Identity", x, shapes=[x.shape], name=key, after=stores)[0]
        for key, x in outputs.items()
    }


def while_loop(
    condition: Callable[..., Tensor],
    body: Callable[..., Sequence[Tensor]],
    values: Sequence[Tensor],
) -> list[Tensor]:
    """Add a loop whose values keep their shapes. Its functions may use any tensor from outside."""
    writer = _writer.get()
    outer, captured = writer.scope, dict[str, tuple[Tensor, Tensor]]()
    functions = []
    for role, build in (("condition", lambda *given: [condition(*given)]), ("body", body)):
        function = protos.FunctionDef()
        function.signature.name = writer.new_name(f"{writer.prefix}{role}").replace("/", "_")
        function.signature.name += f"_{len(writer.graph_def.library.function)}"
        writer.scope = scope = _Scope(function.node_def, outer)
        for known, _ in captured.values():
            scope.own(known)
        try:
            given = [Tensor(f"value_{i}", x.dtype, x.shape, scope) for i, x in enumerate(values)]
            functions.append((function, list(map(scope.own, build(*given)))))
        finally:
            writer.scope = outer
        captured = scope.captured
    outside, inside = ([pair[side] for pair in captured.values()] for side in (0, 1))
    functions[1][1].extend(inside)
    for function, results in functions:
        for x in (*given, *inside):
            function.signature.input_arg.add(name=x.name, type=dtypes._to_code(x.dtype))
        for i, x in enumerate(results):
            function.signature.output_arg.add(name=f"result_{i}", type=dtypes._to_code(x.dtype))
            function.ret[f"result_{i}"] = x.name
        writer.graph_def.library.function.append(function)
    shapes = [x.shape for x in (*values, *outside)]
    names = {
        key: function.signature.name
        for key, (function, _) in zip(("cond", "body"), functions, strict=True)
    }
    results = emit_all("While", [*values, *outside], shapes=shapes, output_shapes=shapes, **names)
    return results[: len(values)]
