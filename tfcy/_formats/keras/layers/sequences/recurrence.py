"""Runs a cell along a sequence, with the arguments that all recurrent layers have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfcy._formats.keras import graph, ops
from tfcy._formats.keras.graph import Tensor, Variable
from tfcy._formats.keras.layer import Layer, tensors_in
from tfcy._formats.keras.layers.feedforward.arguments import foreign_backend
from tfcy._formats.keras.layers.sequences import masks
from tfcy._formats.keras.layers.sequences.cells import Step
from tfcy._formats.keras.layers.sequences.scanning import reverse, scan
from tfcy._formats.keras.nodes import leaves
from tfcy._messages import format_shape


class Call(NamedTuple):
    """What a recurrent layer is called with."""

    sequence: Tensor
    states: list[Any]
    """Those to begin with, nested as they are given, if there are any."""
    mask: Tensor | None
    result_mask: Tensor | None


class Cell(NamedTuple):
    step: Callable[[Tensor, list[Tensor]], Step]
    state_shapes: Sequence[Sequence[ops.Size]]
    """Without the batch."""
    output: int = 0
    """Which of the new states a step's output equals."""


def read_call(layer: Layer, inputs: Any, initial_state: Any, mask: Any) -> Call:
    """Sort out the arguments of a call. Keras 2 records the states as further inputs."""
    sequence, *states = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not states and initial_state is not None:
        states = [*initial_state] if isinstance(initial_state, list | tuple) else [initial_state]
    if not all(isinstance(state, Tensor) for state in leaves(states)):
        layer.refuse("its initial state is a constant")
    found = masks.first_mask(mask, sequence)
    # Keras 3 hands a layer its input's mask only if the call has no other tensor.
    is_overlooked = layer.version >= (3,) and mask is None and states
    keeps = masks.passes_masks_on(layer)
    return Call(sequence, states, None if is_overlooked else found, found if keeps else None)


def can_zero_masked_outputs(layer: Layer) -> bool:
    """Tell whether `zero_output_for_mask` has an effect on a layer."""
    if layer.kind.startswith(("ConvLSTM", "CuDNN")):
        return layer.version >= (3,)
    return layer.origin.is_tensorflows and layer.version >= (2, 2, 4)


def time_axis(layer: Layer) -> int:
    return 0 if layer.get("time_major") else 1


def run(layer: Layer, cell: Cell, call: Call) -> list[Tensor]:
    """Return a layer's output, and then its states if it returns those."""
    layer.ignore("unroll", "use_cudnn", "input_dim", "input_length")
    axis, returns_sequences = time_axis(layer), layer.get("return_sequences")
    sequences = [ops.cast(call.sequence, layer.dtype), *([call.mask] if call.mask else [])]
    sequences = [ops.move_axis(x, axis, 0) for x in sequences]
    if layer.get("go_backwards"):
        sequences = [reverse(x, 0) for x in sequences]
    shapes = [[ops.size(call.sequence, 1 - axis), *shape] for shape in cell.state_shapes]
    variables = _variables(layer, shapes) if layer.get("stateful") else []
    states = _first_states(layer, shapes, list(tensors_in(call.states)), variables)
    zeroes = layer.get("zero_output_for_mask") and can_zero_masked_outputs(layer)
    # A masked step repeats the output before it. That begins as zeros, though the states may not.
    carries_output = call.mask and (zeroes or call.states or variables)
    repeats_state = _repeats_first_state(layer)
    zeros = ops.fill(shapes[cell.output], 0, layer.dtype)

    def body(items: list[Tensor], carried: list[Tensor]) -> Step:
        old = carried[: len(states)]
        new = [ops.cast(state, layer.dtype) for state in cell.step(items[0], old)[1]]
        output = new[cell.output]
        if call.mask:
            new = [_select(items[1], *pair) for pair in zip(new, old, strict=True)]
        if not carries_output:
            return new[cell.output], new
        output = _select(
            items[1], output, 0 if zeroes else old[0] if repeats_state else carried[-1]
        )
        return output, [*new, output]

    carried = [*states, zeros] if carries_output else states
    outputs, last = scan(body, sequences, carried, zeros if returns_sequences else None)
    for variable, state in zip(variables, last, strict=False):
        graph.assign(variable, state)
    if outputs:
        result = ops.move_axis(outputs, 0, axis).with_mask(call.result_mask)
    else:
        result = last[-1 if carries_output else cell.output]
    return [result, *last[: len(states)]] if layer.get("return_state") else [result]


def _repeats_first_state(layer: Layer) -> bool:
    """Tell whether a masked step gives the first state, and not the output before it."""
    mended = (2, 2, 4) if layer.origin.is_tensorflows else (2, 2, 5)
    return layer.version < mended and not (layer.get("unroll") or foreign_backend(layer))


def _select(mask: Tensor, new: Tensor, old: Tensor | int) -> Tensor:
    while mask.rank < new.rank:
        mask = ops.expand_dims(mask, -1)
    return ops.where(mask, new, old)


def _variables(layer: Layer, shapes: Sequence[Sequence[ops.Size]]) -> list[Variable]:
    fixed = [[n for n in shape if isinstance(n, int)] for shape in shapes]
    if list(map(len, fixed)) != list(map(len, shapes)):
        layer.refuse("it is stateful, and the size of its batch is not fixed")
    return [layer.state(f"state_{i}", shape) for i, shape in enumerate(fixed)]


def _first_states(
    layer: Layer,
    shapes: Sequence[Sequence[ops.Size]],
    given: list[Tensor],
    variables: Sequence[Variable],
) -> list[Tensor]:
    kept = [variable.value for variable in variables]
    if not given:
        return kept or [ops.fill(shape, 0, layer.dtype) for shape in shapes]
    if len(given) != len(shapes):
        raise ops.ShapeError(f"it has {len(shapes)} states, and gets {len(given)}")
    given = [
        _fitted(ops.cast(x, layer.dtype), shape) for x, shape in zip(given, shapes, strict=True)
    ]
    is_tf_keras = layer.origin.is_tensorflows and (2, 2) <= layer.version < (3,)
    if not kept or not is_tf_keras or layer.kind.startswith("CuDNN"):
        return given
    if layer.version < (2, 3):
        layer.refuse("it is stateful and gets a state, which its version does not settle")
    # tf.keras takes the states that it is given only while all of its own are zeros.
    flags = [ops.reduce("All", ops.apply("Equal", x, 0), range(x.rank)) for x in kept]
    is_fresh = masks.both(*flags)
    assert is_fresh is not None
    return [ops.where(is_fresh, *pair) for pair in zip(given, kept, strict=True)]


def _fitted(state: Tensor, shape: Sequence[ops.Size]) -> Tensor:
    """Return a given state with the shape that the loop keeps."""
    wanted = ops.static(shape)
    pairs = zip(state.shape, wanted, strict=False)
    if state.rank != len(wanted) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        found = format_shape(state.shape)
        raise ops.ShapeError(f"it needs a state of {format_shape(wanted)}, and gets {found}")
    return state if state.shape == wanted else ops.reshape(state, shape)
