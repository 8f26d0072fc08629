"""Records what Python code does to symbolic values, as a function that ops can call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tfcy import raw_ops as raw
from tfcy._values import nest
from tfcy.building import scopes
from tfcy.building.bodies import BodyGraph, Trace, op_name
from tfcy.building.model_calls import copying_models
from tfcy.building.values import Value, convert_to_tensor
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.graph import Graph, Operation, Output
from tfcy.specs import TensorSpec


def _as_result(leaf: Any, default_dtype: Any) -> Value | None:
    """Convert what a function returns to an output. An op becomes None."""
    if leaf is None or isinstance(leaf, Operation):
        return None
    return convert_to_tensor(leaf, None if hasattr(leaf, "dtype") else default_dtype)


def trace(
    name: str,
    function: Callable[[list[Output]], Any],
    specs: Iterable[tuple[str, TensorSpec]],
    outer: Graph | None,
    output_dtypes: Sequence[Any] = (),
) -> Trace:
    """Call `function` on a list of placeholders, one for each of `specs`, and record its ops.

    It may use outputs of `outer`. A result that is a plain Python value gets the dtype at its
    position in `output_dtypes`, if there is one.
    """
    graph = BodyGraph(outer)
    inputs = [graph.placeholder(spec.dtype, spec.shape, op_name(key)) for key, spec in specs]
    # Ops join the body free of the caller's name scope and control dependencies.
    scope = scopes.Scope(device=scopes.current.get().device if outer else "")
    with graph.as_default(), scopes.setting(scopes.current, scope), copying_models():
        leaves, layout = nest.flatten(function(inputs))
        values = []
        for i, leaf in enumerate(leaves):
            dtype = output_dtypes[i] if i < len(output_dtypes) else None
            try:
                values.append(_as_result(leaf, dtype))
            except InvalidArgumentError as error:
                raise _in_context(error, f"result {i} of {name!r}") from None
        # Whoever fetches a result also waits for the function's side effects.
        effects = [graph._operation(graph.last_write)] if graph.last_write else []
        with scopes.control_dependencies(effects):
            results = [v if v is None else raw.Identity(v, name="result") for v in values]
    graph.is_finished = True
    return Trace(name, graph, inputs, results, layout)
