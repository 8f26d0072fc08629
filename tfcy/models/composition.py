"""`compose`: one model that feeds the outputs of a first into a second."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfcy import protos, specs
from tfcy._ir.graph import Graph
from tfcy._ir.node import Node, Value
from tfcy._ir.passes.barriers import mark_preserved
from tfcy._ir.passes.scoping import add_scope
from tfcy._messages import list_names
from tfcy._run.options import with_precision
from tfcy.errors import InvalidArgumentError, UnknownNameError
from tfcy.models.definition import ModelDefinition, tensor_names
from tfcy.models.lowering import check_model_is_lowered
from tfcy.models.model import Model
from tfcy.models.opening import open_definition
from tfcy.models.outline import DEFAULT_SIGNATURE
from tfcy.models.signature import Signature
from tfcy.models.snapshot import snapshot


def compose(
    first: Model | Signature,
    second: Model | Signature,
    connect: Mapping[str, str] | None = None,
    *,
    precision: str | None = None,
    **session_options: Any,
) -> Model:
    """Join two models into one, which feeds outputs of the first into the second.

    The result is a single graph, so a call does not return to Python in between. It has its own
    copy of both models' variables and tables, as they are now.

    Parameters
    ----------
    first, second : Model or Signature
        The two parts. A model stands for its default signature.
    connect : mapping of str to str, optional
        Maps inputs of `second` to the outputs of `first` that feed them. It may be left out if
        `first` has one output, and `second` has one required input.
    precision : {'float32', 'int8', 'bfloat16'}, optional
        The precision of the whole, as for `tfcy.load`. It may be left out if both parts were
        loaded with the same one.
    **session_options
        The arguments of `Session`. If none are given, those of `first` are used.

    Returns
    -------
    Model
        A model with one signature. It takes the inputs of `first` and the unconnected inputs of
        `second`, and gives the outputs of `second`. An input of `second` whose name is taken gets
        the prefix `second_`.

    Raises
    ------
    tfcy.errors.InvalidArgumentError
        If nothing is connected, a name is unknown, or an output's dtype or shape does not fit its
        input. Sizes that are not known yet are checked in each call. Also if `precision` is
        missing or unknown, or would change nothing.
    tfcy.errors.NotFoundError
        If TensorFlow has no kernel for an op that is needed.
    tfcy.errors.UnimplementedError
        If calls have changed state that cannot be copied, such as an iterator's position.

    Examples
    --------
    >>> unflatten = tfcy.function(
    ...     lambda pixels: {"square": tfcy.ops.reshape(pixels, [-1, 8, 8])},
    ...     [tfcy.TensorSpec([None, 64])],
    ... )
    >>> tfcy.save(unflatten, "unflatten")
    >>> first, second = tfcy.load("unflatten"), tfcy.load("examples/digits/model")
    >>> joined = tfcy.compose(first, second, connect={"image": "square"})
    >>> images = np.load("examples/digits/held_out.npz")["images"]
    >>> joined(pixels=images[:3].reshape(3, 64))["digit"]
    array([2, 8, 2])
    """
    head = _signature(first, "first")
    tail = _signature(second, "second")
    connections = _check_connections(head, tail, connect)
    head = head._narrowed(list(head.inputs), list(dict.fromkeys(connections.values())))
    head._check_available()
    tail._check_available()

    if precision is None:
        precision = _common_precision(head, tail)
    options = with_precision(session_options or head._context.options, precision)
    model = open_definition(_join(head, tail, connections), options)
    check_model_is_lowered(model)
    return model


def _common_precision(head: Signature, tail: Signature) -> str:
    first, second = head._context.precision, tail._context.precision
    if first != second:
        raise InvalidArgumentError(
            f"the first model is in {first} and the second in {second}, but the joined one has a "
            "single precision; choose it with `precision`"
        )
    return first


def _join(head: Signature, tail: Signature, connections: dict[str, str]) -> ModelDefinition:
    """Return the definition of one model that has copies of both signatures, connected."""
    first = scoped_snapshot(head, "first")
    second = scoped_snapshot(tail, "second")
    [head_def] = first.signatures.values()
    [tail_def] = second.signatures.values()
    graph = first.graph
    _merge_graphs(graph, second.graph)

    # Compare tensors and not keys, since two keys may name one tensor.
    connected = {tail._inputs[key].names for key in connections}
    open_inputs = [key for key in tail_def.inputs if tail._inputs[key].names not in connected]
    joined = ModelDefinition(
        graph,
        {DEFAULT_SIGNATURE: _joined_signature(head_def, tail_def, open_inputs)},
        first.restore + second.restore,
        first.restore_feeds | second.restore_feeds,
        first.initialize + second.initialize,
    )

    replaced = {}
    for key, output in connections.items():
        binding = tail._inputs[key]
        old_names = tensor_names(tail_def.inputs[key])
        new_names = tensor_names(head_def.outputs[output])
        for old, new, tensor in zip(old_names, new_names, binding.tensors, strict=True):
            shape = binding.spec.shape if binding.is_dense else tensor.shape
            join = _add_join(graph, graph.value(new), tensor.code, shape)
            graph.value(old).replace_with(join.output())
            if graph.value(old).index == 0:
                graph.node(old).hand_dependents_to(join)
            replaced[old] = join.name
    joined.rename_signature_tensors(lambda name: replaced.get(name, name))
    joined.prune()
    return joined


def _merge_graphs(graph: Graph, other: Graph) -> None:
    """Add the nodes and functions of `other` to `graph`, and keep the older producer version."""
    graph.insert_copies(list(other))
    graph.functions |= other.functions
    versions = graph.header.versions
    producer = min(versions.producer, other.header.versions.producer)
    versions.MergeFrom(other.header.versions)
    versions.producer = producer


def _joined_signature(head_def: Any, tail_def: Any, open_inputs: list[str]) -> Any:
    """Return a SignatureDef from the head's inputs and the tail's open ones to its outputs."""
    joined = protos.SignatureDef(inputs=head_def.inputs, outputs=tail_def.outputs)
    joined.defaults.MergeFrom(head_def.defaults)
    for key in open_inputs:
        name = key
        while name in joined.inputs or (name != key and name in tail_def.inputs):
            name = f"second_{name}"
        joined.inputs[name].CopyFrom(tail_def.inputs[key])
        if key in tail_def.defaults:
            joined.defaults[name].CopyFrom(tail_def.defaults[key])
    return joined


def _signature(model: object, role: str) -> Signature:
    if isinstance(model, Model):
        return model.default_signature
    if not isinstance(model, Signature):
        raise InvalidArgumentError(
            f"{role} must be a loaded Model or a Signature, got {type(model).__name__}"
        )
    return model


def _check_connections(
    head: Signature, tail: Signature, connect: Mapping[str, str] | None
) -> dict[str, str]:
    """Return the output of `head` for each connected input of `tail`, once they are seen to fit."""
    required = tail._required_inputs()
    if connect is None and len(required) == len(head.outputs) == 1:
        connect = {required[0]: next(iter(head.outputs))}
    choices = (
        f"connect maps inputs of the second model ({list_names(tail.inputs)}) to outputs of the "
        f"first ({list_names(head.outputs)})"
    )
    if not connect or not isinstance(connect, Mapping):
        raise InvalidArgumentError(f"nothing is connected; {choices}")
    for key, output in connect.items():
        if key not in tail.inputs or not isinstance(output, str) or output not in head.outputs:
            raise UnknownNameError(f"cannot connect {key!r} to {output!r}; {choices}")
        wanted, offered = tail._inputs[key], head._outputs[output]
        if (
            type(wanted.spec) is not type(offered.spec)
            or [t.dtype for t in wanted.tensors] != [t.dtype for t in offered.tensors]
            or not specs.compatible(wanted.spec.shape, offered.spec.shape)
        ):
            raise InvalidArgumentError(
                f"the second model's input {key!r} is {wanted.spec}, but the first's output "
                f"{output!r} is {offered.spec}"
            )
    return dict(connect)


def scoped_snapshot(signature: Signature, scope: str, *, freeze: bool = False) -> ModelDefinition:
    """Take a snapshot in which every name that could clash begins with `scope`."""
    definition = snapshot(signature._context, [signature._outline], freeze=freeze)
    add_scope(definition.graph, scope)

    def scoped(name: str) -> str:
        return f"{scope}/{name}"

    definition.rename_signature_tensors(scoped)
    definition.restore = list(map(scoped, definition.restore))
    definition.initialize = list(map(scoped, definition.initialize))
    definition.restore_feeds = {scoped(k): v for k, v in definition.restore_feeds.items()}
    return definition


def _add_join(graph: Graph, source: Value, code: int, shape: specs.Shape) -> Node:
    """Add a node that passes `source` on after a check of its shape.

    The check is a control input, so that gradients do not flow through it.
    """
    check = graph.add("join/check_shape", "EnsureShape", [source], T=code)
    specs.shape_to_proto(shape, check.edit_attr("shape").shape)
    mark_preserved(check)  # Nothing uses its value, so Grappler might otherwise remove it.

    return graph.add("join/value", "Identity", [source], [check], T=code)
