"""One step of each recurrent layer. A cell returns its output and its new states."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type, tensors_in
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.layers.feedforward.activations import activation

Step = tuple[Tensor, list[Tensor]]
Weights = tuple[Tensor, Tensor, Tensor | None]
"""The kernel, the recurrent kernel and the bias."""

ARGUMENTS = ("units", "activation", "recurrent_activation", "use_bias", "reset_after")
WITHOUT_EFFECT = ("dropout", "recurrent_dropout", "implementation", "unit_forget_bias")
# What a .keras file calls each type of cell in a stack, and how many states that has.
_KINDS = {
    "SimpleRNNCell": ("simple_rnn_cell", 1),
    "GRUCell": ("gru_cell", 1),
    "LSTMCell": ("lstm_cell", 2),
    "StackedRNNCells": ("stacked_rnn_cells", 0),
}


def state_sizes(cell: Layer) -> list[int]:
    if cell.kind == "StackedRNNCells":
        return [size for inner in stacked(cell) for size in state_sizes(inner)]
    return [arguments.size(cell, "units")] * _kind_of(cell, cell.kind)[1]


def _kind_of(layer: Layer, kind: str) -> tuple[str, int]:
    if kind not in _KINDS:
        layer.refuse(f"{kind!r:.100} is a custom cell, or one that tfcy does not know")
    return _KINDS[kind]


def stacked(layer: Layer) -> list[Layer]:
    found, seen = [], Counter[str]()
    for description in layer["cells"]:
        name, _ = _kind_of(layer, description["class_name"])
        key = f"{name}_{seen[name]}" if seen[name] else name
        found.append(layer.part(f"cells/{key}", description))
        seen[name] += 1
    return found


@layer_type("StackedRNNCells", differs_in_training=True)
def _stacked_cells(layer: Layer, inputs: Tensor, states: Any) -> Step:
    old, new = list(tensors_in(states)), list[Tensor]()
    for cell in stacked(layer):
        inputs, own = cell(inputs, old[len(new) : len(new) + len(state_sizes(cell))])
        new += own
    return inputs, new


@layer_type("SimpleRNNCell", differs_in_training=True)
def _simple_cell(layer: Layer, sequence: Tensor, states: Any) -> Step:
    [h] = tensors_in(states)
    kernel, recurrent_kernel, bias = _weights(layer, sequence, gates=1)
    total = ops.add(_affine(sequence, kernel, bias), ops.matmul(h, recurrent_kernel))
    h = _activate(layer, total)
    return h, [h]


@layer_type("LSTMCell", differs_in_training=True)
def _lstm_cell(layer: Layer, inputs: Tensor, states: Any) -> Step:
    return lstm_step(layer, _weights(layer, inputs, gates=4), inputs, list(tensors_in(states)))


@layer_type("GRUCell", differs_in_training=True)
def _gru_cell(layer: Layer, inputs: Tensor, states: Any) -> Step:
    resets_after = layer.get("reset_after", layer.origin.is_tensorflows and layer.version >= (2, 3))
    weights = _weights(layer, inputs, gates=3, bias_rows=[2] if resets_after else [])
    step = gru_step if resets_after else _gru_step_with_early_reset
    return step(layer, weights, inputs, list(tensors_in(states)))


def _weights(layer: Layer, x: Tensor, gates: int, bias_rows: Sequence[int] = ()) -> Weights:
    layer.ignore(*WITHOUT_EFFECT, "enable_caching_device")
    units = arguments.size(layer, "units")
    return (
        layer.weight("kernel", [ops.fixed_size(x, -1), gates * units]),
        layer.weight("recurrent_kernel", [units, gates * units]),
        layer.weight("bias", [*bias_rows, gates * units]) if layer.get("use_bias", True) else None,
    )


def _affine(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    product = ops.matmul(x, kernel)
    return product if bias is None else ops.add(product, bias)


def _activate(layer: Layer, x: Tensor) -> Tensor:
    return activation(layer, layer.get("activation", "tanh"), x)


def _gate(layer: Layer, x: Tensor) -> Tensor:
    is_hard = layer.version < (2, 3) and not layer.kind.startswith("CuDNN")
    default = "hard_sigmoid" if is_hard else "sigmoid"
    return activation(layer, layer.get("recurrent_activation", default), x)


def lstm_step(layer: Layer, weights: Weights, x: Tensor, states: Sequence[Tensor]) -> Step:
    (kernel, recurrent_kernel, bias), (h, c) = weights, states
    total = ops.add(ops.matmul(x, kernel), ops.matmul(h, recurrent_kernel))
    return lstm_update(layer, total if bias is None else ops.add(total, bias), c)


def lstm_update(layer: Layer, gates: Tensor, c: Tensor) -> Step:
    """Finish a step, given what goes into the four gates, side by side."""
    write, keep, candidate, show = ops.split(gates, 4, -1)
    kept = ops.multiply(_gate(layer, keep), c)
    c = ops.add(kept, ops.multiply(_gate(layer, write), _activate(layer, candidate)))
    h = ops.multiply(_gate(layer, show), _activate(layer, c))
    return h, [h, c]


def gru_step(layer: Layer, weights: Weights, x: Tensor, states: Sequence[Tensor]) -> Step:
    """Take a step that resets after the recurrent product. The bias has a row for each product."""
    (kernel, recurrent_kernel, bias), [h] = weights, states
    x_update, x_reset, x_new = ops.split(_affine(x, kernel, bias and ops.sliced(bias, 0)), 3, -1)
    recurrent = _affine(h, recurrent_kernel, bias and ops.sliced(bias, 1))
    h_update, h_reset, h_new = ops.split(recurrent, 3, -1)
    h_new = ops.multiply(_gate(layer, ops.add(x_reset, h_reset)), h_new)
    return _gru_update(layer, h, ops.add(x_update, h_update), ops.add(x_new, h_new))


def _gru_step_with_early_reset(
    layer: Layer, weights: Weights, x: Tensor, states: Sequence[Tensor]
) -> Step:
    (kernel, recurrent_kernel, bias), [h] = weights, states
    x_update, x_reset, x_new = ops.split(_affine(x, kernel, bias), 3, -1)
    *for_gates, for_new = ops.split(recurrent_kernel, 3, -1)
    h_update, h_reset = ops.split(ops.matmul(h, ops.concat(for_gates, -1)), 2, -1)
    h_new = ops.matmul(ops.multiply(_gate(layer, ops.add(x_reset, h_reset)), h), for_new)
    return _gru_update(layer, h, ops.add(x_update, h_update), ops.add(x_new, h_new))


def _gru_update(layer: Layer, h: Tensor, update: Tensor, candidate: Tensor) -> Step:
    keep = _gate(layer, update)
    new = ops.multiply(ops.subtract(1, keep), _activate(layer, candidate))
    h = ops.add(ops.multiply(keep, h), new)
    return h, [h]
