"""The present graph, name scope, device and control dependencies of this thread or task."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from tfcy._ir import names
from tfcy._tensor import Tensor
from tfcy._tensorflow import threads
from tfcy._tensorflow.eager import Context
from tfcy._values.operators import Operand
from tfcy.errors import InvalidArgumentError
from tfcy.graph import Graph, Operation, Output, _default_graph

_T = TypeVar("_T")
_MAX_DEPTH = 64
HOLDS_OPERANDS = (Operand, list, tuple)


class Scope(NamedTuple):
    """What the enclosing `with` blocks add to each new op."""

    prefix: str = ""
    device: str = ""
    controls: tuple[Operation | Output, ...] = ()


current: ContextVar[Scope] = ContextVar("scope", default=Scope())  # noqa: B039 (it is immutable)

_lock = threading.Lock()
_context: Context | None = None


def eager_context() -> Context:
    """Return the process's one eager context. The first use makes it."""
    global _context
    with _lock:
        if _context is None:
            threads.note_default_pool()
            _context = Context()
        return _context


@contextmanager
def setting(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    """Give a context variable a value for the length of a block."""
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
    """Return the graph of the first value that has one, also inside lists and tuples."""
    for value in values:
        if type(value) is Tensor or not isinstance(value, HOLDS_OPERANDS):
            continue
        if isinstance(value, Operand):
            graph = value._graph  # type: ignore[attr-defined]
        elif holds_operands(value, depth):
            graph = _first_graph(value, depth + 1)
        else:
            continue
        if graph is not None:
            return graph
    return None


def holds_operands(items: Any, depth: int = 0) -> bool:
    """Tell whether a list or a tuple has a tensor, an output or a variable at any depth."""
    kinds = set(map(type, items))
    if depth > _MAX_DEPTH or not any(issubclass(kind, HOLDS_OPERANDS) for kind in kinds):
        return False
    return any(issubclass(kind, Operand) for kind in kinds) or any(
        holds_operands(item, depth + 1) for item in items if isinstance(item, list | tuple)
    )


def executing_eagerly() -> bool:
    """Tell whether an op on arrays runs at once here.

    Returns
    -------
    bool
        False under `graph.as_default()` and while a function is traced, and otherwise True.

    Examples
    --------
    >>> tfcy.ops.executing_eagerly()
    True
    >>> with tfcy.Graph().as_default():
    ...     tfcy.ops.executing_eagerly()
    False
    """
    return _default_graph.get() is None


def get_default_graph() -> Graph:
    """Return the graph that ops join here.

    Returns
    -------
    Graph
        The graph of the enclosing `as_default` block, or of the function that is being traced.

    Raises
    ------
    InvalidArgumentError
        In eager mode. There is no global default graph.

    Examples
    --------
    >>> with tfcy.Graph().as_default() as graph:
    ...     tfcy.ops.get_default_graph() is graph
    True
    """
    if (graph := _default_graph.get()) is None:
        raise InvalidArgumentError("this needs a graph; use `with graph.as_default():`")
    return graph


@contextmanager
def name_scope(name: str) -> Iterator[str]:
    """Begin the names of the ops in a `with` block with `name` and a slash.

    Parameters
    ----------
    name : str
        The scope's name. It is added to those of the enclosing scopes.

    Yields
    ------
    str
        The whole prefix.

    Raises
    ------
    InvalidArgumentError
        If `name` is not valid as the name of an op.

    Examples
    --------
    >>> with tfcy.Graph().as_default(), tfcy.ops.name_scope("layer"):
    ...     tfcy.ops.constant(1, name="bias").name
    'layer/bias:0'
    """
    names.check_op_name(name)
    scope = current.get()
    prefix = f"{scope.prefix}{name.rstrip('/')}/"
    with setting(current, scope._replace(prefix=prefix)):
        yield prefix


def device(name: str | None) -> AbstractContextManager[None]:
    """Place the ops in a `with` block on a device.

    Parameters
    ----------
    name : str or None
        A device such as '/device:CPU:0' or 'CPU:0'. None lets TensorFlow choose.

    Returns
    -------
    context manager
        It sets the device for this thread or task.

    Raises
    ------
    InvalidArgumentError
        If `name` is not valid as the name of a device.

    Examples
    --------
    >>> with tfcy.Graph().as_default(), tfcy.ops.device("/device:CPU:0"):
    ...     tfcy.ops.add(1, 2).op.device
    '/device:CPU:0'
    """
    name = name or ""
    if isinstance(name, str) and name and not name.startswith("/"):
        name = f"/{name}"
    names.check_device(name)
    return setting(current, current.get()._replace(device=name))


def control_dependencies(inputs: Iterable[Any] | None) -> AbstractContextManager[None]:
    """Make the ops in a `with` block wait for other ops.

    Parameters
    ----------
    inputs : list of Operation or Output, or None
        What to wait for, besides what the enclosing blocks name. The results of eager ops are
        ignored, since those have run. None cancels the enclosing blocks.

    Returns
    -------
    context manager
        It sets the dependencies for this thread or task.

    Raises
    ------
    InvalidArgumentError
        If `inputs` is a single op or value, or holds something else.

    Examples
    --------
    >>> with tfcy.Graph().as_default():
    ...     first = tfcy.ops.constant(1, name="first")
    ...     with tfcy.ops.control_dependencies([first]):
    ...         second = tfcy.ops.add(2, 3)
    >>> [op.name for op in second.op.control_inputs]
    ['first']
    """
    scope = current.get()
    controls = []
    if isinstance(inputs, Operand | Operation):
        raise InvalidArgumentError("control_dependencies takes a list, even of one op")
    for item in inputs or ():
        if isinstance(item, Operation | Output):
            controls.append(item)
        elif item is not None and not isinstance(item, Operand):  # eager results are ignored
            raise InvalidArgumentError(
                f"control_dependencies: expected an op or an output, got {type(item).__name__}"
            )
    kept = () if inputs is None else (*scope.controls, *controls)
    return setting(current, scope._replace(controls=kept))
