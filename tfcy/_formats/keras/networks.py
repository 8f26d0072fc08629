"""Sequential and Functional models, each of which is a layer that calls others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tfcy import dtypes
from tfcy._formats.keras import nodes, ops
from tfcy._formats.keras.graph import DType, Tensor
from tfcy._formats.keras.layer import LAYER_TYPES, Layer, layer_type
from tfcy._formats.keras.nodes import Call, Reference
from tfcy.errors import DataLossError

NETWORKS = ("Sequential", "Functional", "Model")
_CallKey = tuple[str, int]


def members(network: Layer) -> list[Layer]:
    """Return a model's layers. Those of the models inside it are listed in their `parts` too."""
    if not network.parts:
        if "layers" not in network.config:
            network.refuse("it is a subclass of Model, whose code is not in the file")
        for position, description in enumerate(network["layers"]):
            member = network.part(str(position), description)
            if member.kind in NETWORKS:
                members(member)
            elif network.kind != "Sequential" and _is_operation(member):
                member.kind = f"ops.{member.kind}"
    return list(network.parts.values())


def _is_operation(member: Layer) -> bool:
    """Tell an operation of Keras 3 from the layer with the same name, such as Add."""
    if module := member.description.get("module"):
        return bool(module.startswith(("keras.src.ops", "keras.ops", "keras.src.activations")))
    is_known = f"ops.{member.kind}" in LAYER_TYPES
    return member.version >= (3,) and is_known and "trainable" not in member.config


def input_dtype(layer: Layer) -> DType:
    """Return the dtype of an `InputLayer`, or of the input that a first layer declares."""
    name = layer.config.get("input_dtype") or layer.config.get("dtype") or "float32"
    is_plain = isinstance(name, str) and not name.startswith("mixed_")
    return dtypes.as_dtype(name if is_plain else "float32")


def declared_shape(layer: Layer) -> list[int | None] | None:
    shape: list[int | None] | None = layer.get("batch_shape") or layer.get("batch_input_shape")
    return shape


@layer_type("InputLayer", casts_inputs=False)
def input_layer(layer: Layer, x: Tensor) -> Tensor:
    """Fit what a model is given to the input that it declares."""
    layer.ignore("optional", "input_dtype")
    for kind in ("sparse", "ragged"):
        if layer.get(kind):
            layer.refuse(f"it takes a {kind} tensor")
    shape = declared_shape(layer) or x.shape
    if not layer.origin.is_tensorflows:
        return x
    if x.rank == len(shape) + 1 and x.shape[-1] == 1:
        x = ops.squeeze(x, -1).with_mask(x.mask)
    elif x.rank == len(shape) - 1 and shape[-1] == 1:
        x = ops.expand_dims(x, -1).with_mask(x.mask)
    dtype = input_dtype(layer)
    return x if dtype.hasobject or x.dtype.hasobject else ops.cast(x, dtype)


@layer_type("Sequential", casts_inputs=False)
def sequential(layer: Layer, inputs: Any, mask: Any = None) -> Any:
    layer.ignore("build_input_shape")
    if isinstance(inputs, Tensor) and isinstance(mask, Tensor):
        inputs = inputs.with_mask(mask)
    for member in members(layer):
        inputs = member(inputs)
    return inputs


@layer_type("Functional Model", casts_inputs=False)
def functional(layer: Layer, inputs: Any, mask: Any = None) -> Any:
    named = members_by_name(layer)
    calls = {name: nodes.read_calls(member, named) for name, member in named.items()}
    calls, outputs = _renumbered(layer, named, calls, nodes.read_ends(layer["output_layers"]))
    ends = nodes.read_ends(layer["input_layers"])
    given = _in_order(layer, ends, inputs)
    for position, own_mask in enumerate(nodes.leaves(mask)):
        if own_mask is not None:
            given[position] = given[position].with_mask(own_mask)
    results = {
        (end.layer, 0): [named[end.layer](x)]
        for end, x in zip(nodes.leaves(ends), given, strict=True)
    }

    def find(reference: Reference) -> Any:
        return results[reference.layer, reference.call][reference.result]

    for name, index in _by_depth(_schedule(layer, calls, outputs, set(results)), calls):
        arguments, keywords = nodes.resolve(calls[name][index], find)
        results[name, index] = list(nodes.leaves(named[name](*arguments, **keywords)))
    result = nodes.resolve(outputs, find)
    return result[0] if isinstance(result, list) and len(result) == 1 else result


def members_by_name(network: Layer) -> dict[str, Layer]:
    named = {member.description.get("name", member.name): member for member in members(network)}
    if len(named) < len(network.parts):
        raise DataLossError(f"{network} has two layers with the same name")
    return named


def _in_order(layer: Layer, ends: Any, inputs: Any) -> list[Any]:
    """Return what a model is given, in the order of its inputs."""
    wanted = list(nodes.leaves(ends))
    if isinstance(inputs, dict):
        keys = sorted(ends) if isinstance(ends, dict) else [end.layer for end in wanted]
        if inputs.keys() >= set(keys):
            inputs = [inputs[key] for key in keys]
    given = list(nodes.leaves(inputs))
    if len(given) != len(wanted):
        raise DataLossError(f"{layer} has {len(wanted)} inputs, but is given {len(given)}")
    return given


def _renumbered(
    layer: Layer, named: dict[str, Layer], calls: dict[str, list[Call]], outputs: Any
) -> tuple[dict[str, Any], Any]:
    """Count every layer's calls from 0.

    Keras 2 counts those of a nested model from 1, if it was built before it was called. Keras 3
    does so only among the outputs, and only for a Functional model.
    """
    from_one = {name for name, member in named.items() if member.kind in NETWORKS}

    def shifted(x: Reference) -> Reference:
        return replace(x, call=max(x.call - 1, 0)) if x.layer in from_one else x

    def only_call(x: Reference) -> Reference:
        return replace(x, call=0) if len(calls.get(x.layer, ())) <= 1 else x

    if layer.version >= (3,):
        from_one = {name for name in from_one if named[name].kind != "Sequential"}
        if layer.version < (3, 2):  # These count a layer's calls in other models too.
            calls = nodes.resolve(calls, only_call)
    elif from_one:
        from_one -= {x.layer for x in nodes.references_in([calls, outputs]) if x.call == 0}
        calls = nodes.resolve(calls, shifted)
    return calls, nodes.resolve(outputs, shifted)


def _by_depth(order: list[_CallKey], calls: dict[str, list[Call]]) -> list[_CallKey]:
    """Put calls in the order in which Keras makes them, since one may take a mask from another."""
    depths: dict[_CallKey, int] = {}
    of_layers: dict[str, int] = {}
    for name, index in reversed(order):
        depth = max(depths.get((name, index), 0), of_layers.get(name, 0))
        depths[name, index] = of_layers[name] = depth
        for x in nodes.references_in(calls[name][index]):
            depths[x.layer, x.call] = max(depth + 1, depths.get((x.layer, x.call), 0))
    return sorted(filter(set(order).__contains__, depths), key=lambda key: -depths[key])


def _schedule(
    layer: Layer, calls: dict[str, list[Call]], outputs: Any, done: set[_CallKey]
) -> list[_CallKey]:
    """Order the calls that the outputs need. A model may record others, for its losses."""
    order: list[_CallKey] = []
    begun: set[_CallKey] = set()
    stack = [(x.layer, x.call) for x in reversed(list(nodes.leaves(outputs)))]
    while stack:
        name, index = key = stack[-1]
        if key in done:
            stack.pop()
            continue
        if not 0 <= index < len(calls.get(name, ())):
            raise DataLossError(f"{layer} uses a call of {name!r:.200} that it does not have")
        needed = ((x.layer, x.call) for x in nodes.references_in(calls[name][index]))
        if not (waiting := [other for other in needed if other not in done]):
            done.add(key)
            order.append(key)
        elif key in begun:
            raise DataLossError(f"in {layer}, {name!r:.200} depends on its own result")
        begun.add(key)
        stack += reversed(waiting)
    # Keras 3 records no others. Version 3.2 gives every use of a shared layer the number of its
    # first call.
    for name, own in calls.items() if layer.version >= (3,) else ():
        if any((name, index) not in done for index in range(len(own))):
            raise DataLossError(
                f"in {layer}, nothing uses one of the calls of {name!r:.200}, so the file does "
                "not tell how the layers were connected"
            )
    return order
