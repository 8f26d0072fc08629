"""Branches, loops, groups and collections."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfcy import dtypes
from tfcy import raw_ops as raw
from tfcy._values import nest
from tfcy.building import bodies, scopes, tracing
from tfcy.building.bodies import Definition, Trace
from tfcy.building.values import Like, Value, conform, convert_to_tensor, with_shape
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.graph import Graph, Operation, Output
from tfcy.ops import _array, _creation, _shapes
from tfcy.specs import Shape, TensorSpec


def _predicate(value: Like, subject: str) -> Value:
    """Convert a value to a scalar bool. An error names `subject`."""
    try:
        return conform(value, TensorSpec((), "bool"))
    except InvalidArgumentError as error:
        raise _in_context(error, subject) from None


def _common_shape(first: Shape, second: Shape) -> Shape:
    """Return the most specific shape that both shapes fit."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def _with_common_captures(
    traces: Sequence[Trace], loop_body: Trace | None = None
) -> tuple[list[Output], list[Definition]]:
    """Return all values that the traces capture, and each trace as a function that takes them all.

    `If` and `While` give the same arguments to both their functions. `loop_body` returns the
    captured values too, since `While` passes its results to the next iteration.
    """
    sources = list({id(source): source for trace in traces for source in trace.sources}.values())
    definitions = []
    for trace in traces:
        captured = [trace.graph._adopt(source, "a captured value") for source in sources]
        definitions.append(trace.as_function(captured, captured if trace is loop_body else []))
    return sources, definitions


def _result_types(trace: Trace) -> object:
    """Return the structure and dtypes of a trace's results, on which two branches must agree."""
    names = [None if item is None else dtypes._name(item.dtype) for item in trace.results]
    return nest.outline(trace.layout), names


def cond(
    pred: Like, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: str | None = None
) -> Any:
    """Return the results of one of two functions, chosen by a condition.

    A graph traces both functions, and runs only one. In eager mode, or if `pred` is a Python bool,
    only the chosen function is called.

    Parameters
    ----------
    pred : tensor-like
        A scalar bool.
    true_fn, false_fn : callable
        Functions without arguments, which return the same structure and dtypes.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor, Output or a structure of them
        The results of the chosen function.

    Raises
    ------
    InvalidArgumentError
        If `pred` is not a scalar bool, or the traced functions differ in structure or dtypes.

    Notes
    -----
    Unlike in TensorFlow, gradients do not pass through a branch in a graph.

    Examples
    --------
    >>> tfcy.ops.cond(tfcy.ops.less(1, 2), lambda: "yes", lambda: "no").numpy()
    array(b'yes', dtype=object)
    """
    graph = scopes.graph_for([pred])
    if graph is not None and not isinstance(pred, bool):
        return _add_cond(graph, pred, true_fn, false_fn, name or "cond")
    is_true = pred if isinstance(pred, bool) else _predicate(pred, "cond")
    leaves, layout = nest.flatten(true_fn() if is_true else false_fn())
    results = [
        None if leaf is None or isinstance(leaf, Operation) else convert_to_tensor(leaf)
        for leaf in leaves
    ]
    return nest.pack(layout, results)


def _add_cond(
    graph: Graph, pred: Like, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: str
) -> Any:
    """Trace both branches, add an `If` op to the graph, and return its results."""
    with graph.as_default():
        predicate = _predicate(pred, "cond")
        if_true = tracing.trace("cond_true", lambda _: true_fn(), [], graph)
        expected = [None if item is None else item.dtype for item in if_true.results]
        if_false = tracing.trace("cond_false", lambda _: false_fn(), [], graph, expected)
        if _result_types(if_true) != _result_types(if_false):
            first, second = (
                branch.pack(dtypes._name(output.dtype) for output in branch.outputs)
                for branch in (if_true, if_false)
            )
            raise InvalidArgumentError(f"cond: true_fn returns {first}, but false_fn {second}")
        sources, branches = _with_common_captures([if_true, if_false])
        pairs = zip(if_true.outputs, if_false.outputs, strict=True)
        shapes = [_common_shape(a.shape, b.shape) for a, b in pairs]
        op = raw.If if if_true.graph.has_state or if_false.graph.has_state else raw.StatelessIf
        types = [output.dtype for output in if_true.outputs]
        outputs = op(predicate, sources, types, *branches, shapes, name)
    return if_true.pack(outputs)


def while_loop(
    cond: Callable[..., Like],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    *,
    maximum_iterations: Like = None,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` is true.

    Parameters
    ----------
    cond : callable
        Takes the loop variables, and returns a scalar bool.
    body : callable
        Takes the loop variables, and returns their next values, in the same structure and dtypes.
    loop_vars : list or tuple
        The initial values, which may be nested.
    maximum_iterations : int or tensor-like, optional
        Stop after this many iterations, even if `cond` is still true.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    list or tuple
        The final values, in the structure of `loop_vars`.

    Raises
    ------
    InvalidArgumentError
        If `loop_vars` is empty, `cond` returns no scalar bool, or `body` changes the structure or a
        dtype.

    Notes
    -----
    There are no `shape_invariants`, as there are in TensorFlow: in a graph, the sizes that the body
    changes become unknown. Gradients do not pass through a loop.

    Examples
    --------
    >>> [power] = tfcy.ops.while_loop(lambda x: x < 100, lambda x: [x * 2], [1])
    >>> power.numpy()
    array(128, dtype=int32)
    """
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise InvalidArgumentError("while_loop: loop_vars must be a list of at least one value")
    leaves, layout = nest.flatten(loop_vars)
    graph = scopes.graph_for([*leaves, maximum_iterations])

    # In both functions, values[0] counts the iterations and the rest are the loop variables.
    def should_continue(values: list[Any]) -> Value:
        holds = _predicate(cond(*nest.pack(layout, values[1:])), "while_loop's cond")
        if maximum_iterations is None:
            return holds
        is_below_limit = values[0] < _creation.cast(maximum_iterations, "int64")
        return holds & _predicate(is_below_limit, "while_loop's maximum_iterations")

    def step(values: list[Any]) -> list[Value]:
        result = body(*nest.pack(layout, values[1:]))
        new, new_layout = nest.flatten(result)
        if len(loop_vars) == 1 and nest.outline(new_layout) != nest.outline(layout):
            new, new_layout = nest.flatten([result])
        if nest.outline(new_layout) != nest.outline(layout):
            raise InvalidArgumentError("while_loop: the body must return what loop_vars holds")
        try:
            return [
                convert_to_tensor(x, old.dtype)
                for x, old in zip([values[0] + 1, *new], values, strict=True)
            ]
        except InvalidArgumentError as error:
            raise _in_context(error, "while_loop: the body changes a dtype") from None

    with scopes.in_graph(graph):
        values = [convert_to_tensor(0, "int64"), *map(convert_to_tensor, leaves)]
        if graph is None:
            while should_continue(values):
                values = step(values)
        else:
            values = _add_loop(graph, should_continue, step, values, name or "while")
    return nest.pack(layout, values[1:])


def _add_loop(
    graph: Graph, should_continue: Any, step: Any, values: list[Value], name: str
) -> list[Value]:
    """Add a `While` op to the graph, and return the final values."""
    shapes = [value.shape for value in values]
    # Trace until the body keeps the shapes. This ends, since each pass makes one less specific.
    while True:
        parameters = [
            ("carried", TensorSpec(s, v.dtype)) for s, v in zip(shapes, values, strict=True)
        ]
        body = tracing.trace("while_body", step, parameters, graph)
        loosened = [_common_shape(s, o.shape) for s, o in zip(shapes, body.outputs, strict=True)]
        if loosened == shapes:
            break
        shapes = loosened
    test = tracing.trace("while_cond", should_continue, parameters, graph)
    sources, functions = _with_common_captures([test, body], body)
    op = raw.While if test.graph.has_state or body.graph.has_state else raw.StatelessWhile
    outputs = op([*values, *sources], *functions, [*shapes, *(s.shape for s in sources)], name=name)
    return outputs[: len(values)]


def map_fn(fn: Callable[[Any], Like], elems: Like, *, name: str | None = None) -> Value:
    """Call a function on each row of a tensor, and stack the results.

    Parameters
    ----------
    fn : callable
        Takes a row, or a structure of rows like `elems`, and returns one tensor. All its results
        must have the same shape.
    elems : tensor-like, or a structure of tensors
        The tensor, or several with the same number of rows.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        The results, along a new first dimension.

    Raises
    ------
    InvalidArgumentError
        If `elems` has an unknown rank or is a scalar, its tensors differ in length, or `fn` does
        not return one tensor.

    Notes
    -----
    Unlike in TensorFlow, `fn` cannot return a structure, and its dtype is inferred, so there is no
    `fn_output_signature`.

    Examples
    --------
    >>> tfcy.ops.map_fn(tfcy.ops.reduce_sum, [[1, 2], [3, 4]]).numpy()
    array([3, 7], dtype=int32)
    """
    leaves, layout = nest.flatten(elems)
    if not leaves or not all(hasattr(leaf, "dtype") for leaf in leaves):
        leaves, layout = [elems], None
    graph = scopes.graph_for(leaves)
    with scopes.in_graph(graph):
        columns: list[Any] = list(map(convert_to_tensor, leaves))
        if not all(column.shape for column in columns):
            raise InvalidArgumentError("map_fn: elems needs a known rank of at least 1")
        count = _shapes.shape(columns[0])[0]
        checks = [
            raw.Assert(
                raw.Equal(_shapes.shape(column)[0], count), ["map_fn: elems differ in length"]
            )
            for column in columns[1:]
        ]
        with scopes.control_dependencies(checks):
            return _map_rows(
                lambda row: fn(nest.pack(layout, row)), columns, _array.identity(count), name
            )


def _map_rows(
    fn: Callable[[Any], Like], columns: list[Any], count: Value, name: str | None
) -> Value:
    """Stack `fn(row)` for the `count` rows of `columns`.

    Without any rows, eager mode traces `fn` too, to find the dtype and the shape of the result.
    """
    graph = scopes.graph_for(columns)
    length = columns[0].shape[0]
    if graph is None and length:
        return _array.stack([fn(row) for row in zip(*columns, strict=True)])
    parameters = [("row", TensorSpec(column.shape[1:], column.dtype)) for column in columns]
    sample = tracing.trace("sample", fn, parameters, graph)
    if sample.layout is not None or not sample.outputs:
        raise InvalidArgumentError("map_fn: fn must return one tensor")
    dtype, shape = sample.outputs[0].dtype, sample.outputs[0].shape
    # With no rows to take the shape from, each unknown size becomes 0.
    shape_if_empty = _shapes.as_vector([size or 0 for size in shape or ()])

    def map_row(i: Value, done: Value) -> tuple[Value, Value]:
        next_index = i + 1
        result = convert_to_tensor(fn([column[i] for column in columns]))
        return next_index, raw.TensorListSetItem(done, i, result)

    reserved = raw.TensorListReserve(-1, count, dtype)
    _, results = while_loop(lambda i, _: i < count, map_row, (0, reserved))

    def stacked(element_shape: Like) -> Callable[[], Value]:
        return lambda: raw.TensorListStack(results, element_shape, dtype)

    whole = cond(count > 0, stacked(-1), stacked(shape_if_empty), name)
    return with_shape(whole, None if shape is None else (length, *shape))


def group(*inputs: Any, name: str | None = None) -> Any:
    """Make an op that finishes once other ops have.

    Parameters
    ----------
    *inputs : Operation, Output or structures of them
        What to wait for.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Operation or None
        The op, or None in eager mode, where everything has run already.

    Examples
    --------
    >>> with tfcy.Graph().as_default():
    ...     both = tfcy.ops.group(tfcy.ops.constant(1), tfcy.ops.constant(2), name="both")
    >>> both.name, len(both.control_inputs)
    ('both', 2)
    """
    items = nest.flatten(inputs)[0]
    graph = next((item.graph for item in items if hasattr(item, "graph")), None)
    with scopes.in_graph(scopes.graph_for(()) or graph), scopes.control_dependencies(items):
        return raw.NoOp(name)


def add_to_collection(name: str, value: object) -> None:
    """Add a value to one of the default graph's collections.

    Parameters
    ----------
    name : str
        The collection's name.
    value : object
        Anything to keep with the graph.

    Examples
    --------
    >>> with tfcy.Graph().as_default() as graph:
    ...     tfcy.ops.add_to_collection("sizes", 3)
    >>> graph.get_collection("sizes")
    [3]
    """
    scopes.get_default_graph().add_to_collection(name, value)


def get_collection(key: str) -> list[Any]:
    """List one of the default graph's collections.

    Parameters
    ----------
    key : str
        The collection's name, such as 'trainable_variables'.

    Returns
    -------
    list
        Its values. The list is empty if there is no such collection.

    Examples
    --------
    >>> with tfcy.Graph().as_default():
    ...     weight = tfcy.Variable(1.0, name="weight")
    ...     print([variable.name for variable in tfcy.ops.get_collection("trainable_variables")])
    ['weight']
    """
    return scopes.get_default_graph().get_collection(key)


def global_variables_initializer() -> Any:
    """Make an op that gives the default graph's variables their initial values.

    Returns
    -------
    Operation
        The op, which each session runs once. It covers only the variables made so far.

    Examples
    --------
    >>> with tfcy.Graph().as_default() as graph:
    ...     weight = tfcy.Variable(2.0)
    ...     initializer = tfcy.ops.global_variables_initializer()
    >>> with tfcy.Session(graph) as session:
    ...     session.run(initializer)
    ...     print(session.run(weight))
    2.0
    """
    return group([variable.initializer for variable in get_collection("variables")], name="init")


def tables_initializer() -> Any:
    """Make an op that fills the tables of the models that the default graph's functions call.

    Returns
    -------
    Operation
        The op, which each session runs once before it calls those functions.

    Examples
    --------
    >>> with tfcy.Graph().as_default():
    ...     print(tfcy.ops.tables_initializer().name)
    init_all_tables
    """
    return group(get_collection(bodies.SETUP_COLLECTION), name="init_all_tables")
