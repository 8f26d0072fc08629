"""The layers that apply another one in both directions, or to each step of a sequence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type, map_tensors, tensors_in
from tfcy._formats.keras.layers.sequences import masks, recurrence
from tfcy._formats.keras.layers.sequences.scanning import reverse

_MERGES: dict[str | None, Callable[[Tensor, Tensor], list[Tensor]]] = {
    "concat": lambda a, b: [ops.concat([a, b], -1)],
    "sum": lambda a, b: [ops.add(a, b)],
    "mul": lambda a, b: [ops.multiply(a, b)],
    "ave": lambda a, b: [ops.multiply(ops.add(a, b), 0.5)],
    None: lambda a, b: [a, b],
}


@layer_type("Bidirectional")
def _bidirectional(
    layer: Layer, sequences: Any, initial_state: Any = None, mask: Any = None
) -> Tensor | list[Tensor]:
    call = recurrence.read_call(layer, sequences, initial_state, mask)
    forward, backward = _directions(layer)
    x, half = call.sequence.with_mask(None), len(call.states) // 2
    (first, *first_states), (second, *second_states) = (
        tensors_in(part(x, initial_state=states or None, mask=call.mask))
        for part, states in ((forward, call.states[:half]), (backward, call.states[half:]))
    )
    returns_sequences = forward.get("return_sequences")
    if returns_sequences:
        second = reverse(second, recurrence.time_axis(forward))
    merge = _MERGES[layer.choice("merge_mode", *_MERGES)]
    merged = merge(ops.cast(first, layer.dtype), ops.cast(second, layer.dtype))
    results = [y.with_mask(call.result_mask if returns_sequences else None) for y in merged]
    results += first_states + second_states
    return results if len(results) > 1 else results[0]


def _directions(layer: Layer) -> list[Layer]:
    forward = layer["layer"]
    is_reversed = forward["config"].get("go_backwards")
    backward = layer.get("backward_layer") or _changed(forward, go_backwards=not is_reversed)
    # Where Keras can zero the outputs of masked steps, it does so in a sequence and only there.
    return [
        layer.part(
            key, _changed(given, zero_output_for_mask=given["config"].get("return_sequences"))
        )
        for key, given in (("forward_layer", forward), ("backward_layer", backward))
    ]


def _changed(description: Any, **arguments: Any) -> Any:
    return {**description, "config": {**description["config"], **arguments}}


@layer_type("TimeDistributed")
def _time_distributed(layer: Layer, inputs: Any, mask: Any = None) -> Any:
    inner, first = layer.part("layer", layer["layer"]), next(tensors_in(inputs))
    found = masks.first_mask(mask, first)
    # The Keras with several back ends loops over a batch of a fixed size, and then masks nothing.
    sees_masks = layer.origin.is_tensorflows or (layer.version >= (2, 2) and not first.shape[0])
    is_handed_on = sees_masks and found and found.rank > 2 and isinstance(inputs, Tensor)
    results = each_step(
        inner, map_tensors(lambda x: x.with_mask(found if is_handed_on else None), inputs)
    )
    if _is_stateful(inner):
        layer.refuse("the layer inside it is stateful")
    if not sees_masks or layer.version >= (3,):
        kept = found if masks.passes_masks_on(layer) else None
        return map_tensors(lambda y: y.with_mask(kept), results)
    of_steps = found and ops.reduce("Any", found, range(2, found.rank))
    return map_tensors(lambda y: y.with_mask(y.mask or of_steps), results)


def _is_stateful(layer: Layer) -> bool:
    has_state = any(weight.is_state for weight in layer.weights.values())
    return has_state or any(map(_is_stateful, layer.parts.values()))


def each_step(function: Callable[[Any], Any], inputs: Any) -> Any:
    """Apply a function to all steps of all sequences, and to their masks, as one batch."""
    first = next(tensors_in(inputs))
    if first.rank < 2:
        raise ops.ShapeError("it needs a batch of sequences")
    batch, length = ops.sizes(first)[:2]
    rows = ops.compute("Mul", batch, length)

    def joined(x: Tensor) -> Tensor:
        return ops.reshape(x, [rows, *ops.sizes(x)[2:]]).with_mask(x.mask and joined(x.mask))

    def parted(x: Tensor) -> Tensor:
        shape = [batch, length, *ops.sizes(x)[1:]]
        return ops.reshape(x, shape).with_mask(x.mask and parted(x.mask))

    return map_tensors(parted, function(map_tensors(joined, inputs)))
