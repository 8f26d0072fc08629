"""Where the ops that are called now go, in this thread or task."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from tfcy._backends.tensorflow.eager import Context
from tfcy._ir import names
from tfcy._libtf import threads
from tfcy._tensor import Tensor
from tfcy._values.operators import Operand
from tfcy.errors import InvalidArgumentError
from tfcy.graph import Graph, Operation, Output, _default_graph

_T = TypeVar("_T")
_MAX_DEPTH = 64
HOLDS_OPERANDS = (Operand, list, tuple)


class Scope(NamedTuple):
    prefix: str = ""
    device: str = ""
    controls: tuple[Operation | Output, ...] = ()


current: ContextVar[Scope] = ContextVar("scope", default=Scope())  # noqa: B039 (it is immutable)

_lock = threading.Lock()
_context: Context | None = None


def eager_context() -> Context:
    global _context
    with _lock:
        if _context is None:
            threads.note_default_pool()
            _context = Context()
        return _context


@contextmanager
def setting(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def in_graph(graph: Graph | None) -> AbstractContextManager[None]:
    """Like `as_default`, but None means eager mode."""
    return setting(_default_graph, graph)


@contextmanager
def lifted(graph: Graph | None = None) -> Iterator[None]:
    """Leave any trace, name scope, device and control dependencies, for `graph` or eager mode."""
    with in_graph(graph), setting(current, Scope()):
        yield


def graph_for(values: Iterable[Any]) -> Graph | None:
    """Return the graph that an op on these values joins, or None if it runs at once."""
    default = _default_graph.get()
    if default is not None and default._is_traced:
        return default
    return _first_graph(values, 0) or default


def _first_graph(values: Iterable[Any], depth: int) -> Graph | None:
    for value in values:
        if type(value) is not Tensor and isinstance(value, HOLDS_OPERANDS):
            if isinstance(value, Operand):
                graph = value._graph  # type: ignore[attr-defined]
            else:
                graph = _first_graph(value, depth + 1) if holds_operands(value, depth) else None
            if graph is not None:
                return graph
    return None


def holds_operands(items: Any, depth: int = 0) -> bool:
    kinds = set(map(type, items))
    if depth > _MAX_DEPTH or not any(issubclass(kind, HOLDS_OPERANDS) for kind in kinds):
        return False
    return any(issubclass(kind, Operand) for kind in kinds) or any(
        holds_operands(item, depth + 1) for item in items if isinstance(item, list | tuple)
    )


def executing_eagerly() -> bool:
    """Tell whether an op on arrays runs at once here."""
    return _default_graph.get() is None


def get_default_graph() -> Graph:
    """Return the graph of the `as_default` block or the trace that this is in."""
    if (graph := _default_graph.get()) is None:
        raise InvalidArgumentError("this needs a graph; use `with graph.as_default():`")
    return graph


@contextmanager
def name_scope(name: str) -> Iterator[str]:
    """Begin the names of the ops in this block with `name` and a slash."""
    names.check_op_name(name)
    scope = current.get()
    prefix = f"{scope.prefix}{name.rstrip('/')}/"
    with setting(current, scope._replace(prefix=prefix)):
        yield prefix


def device(name: str | None) -> AbstractContextManager[None]:
    """Place the ops in this block on a device such as '/device:CPU:0'. None lets TensorFlow."""
    name = f"/{name}" if isinstance(name, str) and name and not name.startswith("/") else name or ""
    names.check_device(name)
    return setting(current, current.get()._replace(device=name))


def control_dependencies(inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
    """Make the ops in this block wait for these ops or outputs. None lifts the outer blocks."""
    scope, controls = current.get(), []
    if isinstance(inputs, Operand | Operation):
        raise InvalidArgumentError("control_dependencies takes a list, even of one op")
    for item in inputs or ():
        if isinstance(item, Operation | Output):
            controls.append(item)
        elif item is not None and not isinstance(item, Operand):  # what an eager op returns
            raise InvalidArgumentError(
                f"control_dependencies: expected an op or an output, got {type(item).__name__}"
            )
    kept = () if inputs is None else (*scope.controls, *controls)
    return setting(current, scope._replace(controls=kept))
