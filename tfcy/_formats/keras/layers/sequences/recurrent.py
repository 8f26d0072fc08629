"""The recurrent layers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments, convolutions, windows
from tfcy._formats.keras.layers.sequences import cells, recurrence
from tfcy._formats.keras.layers.sequences.recurrence import Call, Cell
from tfcy._formats.keras.layers.sequences.wrappers import each_step

_Function = Callable[[Layer, Call], list[Tensor]]


def _recurrent_type(class_names: str) -> Callable[[_Function], _Function]:
    """Return a decorator like `layer_type`'s, for a function that takes a `Call`."""

    def register(function: _Function) -> _Function:
        @layer_type(class_names, differs_in_training=True)
        def write(layer: Layer, sequences: Any, initial_state: Any = None, mask: Any = None) -> Any:
            call = recurrence.read_call(layer, sequences, initial_state, mask)
            rank = arguments.spatial_rank(layer) + 3 if layer.kind.startswith("Conv") else 3
            if call.sequence.rank != rank:
                raise ops.ShapeError(f"it needs {rank} axes, and gets {call.sequence.rank}")
            results = function(layer, call)
            return results if len(results) > 1 else results[0]

        return function

    return register


@_recurrent_type("SimpleRNN GRU LSTM")
def _with_own_cell(layer: Layer, call: Call) -> list[Tensor]:
    layer.ignore(*cells.WITHOUT_EFFECT, "enable_caching_device")
    config = {key: layer[key] for key in ("name", *cells.ARGUMENTS) if key in layer.config}
    cell = layer.part("cell", {"class_name": f"{layer.kind}Cell", "config": config})
    return recurrence.run(layer, _cell_of(cell), call)


@_recurrent_type("RNN")
def _rnn(layer: Layer, call: Call) -> list[Tensor]:
    part = layer.part("cell", layer["cell"])
    cell = _cell_of(part)
    if part.kind == "StackedRNNCells" and layer.version < (2, 2, 3):
        if layer.origin.is_tensorflows and (call.states or layer.get("return_state")):
            layer.refuse("its version does not settle the order of its cells' states")
        cell = _with_last_cell_first(part, cell)
    return recurrence.run(layer, cell, call)


def _cell_of(part: Layer) -> Cell:
    sizes = cells.state_sizes(part)
    last = part
    while last.kind == "StackedRNNCells":
        last = cells.stacked(last)[-1]
    return Cell(part, [[size] for size in sizes], len(sizes) - len(cells.state_sizes(last)))


def _with_last_cell_first(stack: Layer, cell: Cell) -> Cell:
    """Return a stack of cells whose states are in the order of early versions."""
    order: list[int] = []
    for inner in cells.stacked(stack):
        order[:0] = range(len(order), len(order) + len(cells.state_sizes(inner)))

    def step(x: Tensor, states: list[Tensor]) -> cells.Step:
        output, new = cell.step(x, [states[order.index(i)] for i in range(len(order))])
        return output, [new[i] for i in order]

    return Cell(step, [cell.state_shapes[i] for i in order])


@_recurrent_type("CuDNNLSTM CuDNNGRU")
def _cudnn(layer: Layer, call: Call) -> list[Tensor]:
    layer.ignore("unit_forget_bias")
    if call.mask or (layer.get("time_major") and layer.get("go_backwards")):
        layer.refuse("it takes no mask, and does not go backwards with time_major")
    units, is_lstm = arguments.size(layer, "units"), layer.kind == "CuDNNLSTM"
    gates = 4 if is_lstm else 3

    def kernel(name: str, depth: int) -> Tensor:
        # Each gate's block holds the elements of the transposed matrix, row by row.
        stored = ops.reshape(layer.weight(name, [depth, gates * units]), [depth, gates, units])
        blocks = ops.reshape(ops.transpose(stored, [1, 0, 2]), [gates * units, depth])
        return ops.transpose(blocks, [1, 0])

    kernels = kernel("kernel", ops.fixed_size(call.sequence, -1)), kernel("recurrent_kernel", units)
    biases = ops.reshape(layer.weight("bias", [2 * gates * units]), [2, gates * units])
    if is_lstm:
        weights = *kernels, ops.reduce("Sum", biases, [0])
        cell = Cell(partial(cells.lstm_step, layer, weights), [[units], [units]])
    else:
        cell = Cell(partial(cells.gru_step, layer, (*kernels, biases)), [[units]])
    return recurrence.run(layer, cell, call)


@_recurrent_type("ConvLSTM1D ConvLSTM2D ConvLSTM3D")
def _conv_lstm(layer: Layer, call: Call) -> list[Tensor]:
    layer.ignore(*cells.WITHOUT_EFFECT)
    layer.choice("time_major", False)
    if not arguments.has_channels_first(layer):
        return _conv_lstm_with_channels_last(layer, call)
    if (call.mask and call.mask.rank > 2) or "softmax" in layer.config.values():
        layer.refuse("its channels come first, and its mask or its softmax is along the pixels")
    axis = -arguments.spatial_rank(layer) - 1
    sequence, *states = (ops.move_axis(x, axis, -1) for x in (call.sequence, *call.states))
    results = _conv_lstm_with_channels_last(layer, call._replace(sequence=sequence, states=states))
    return [ops.move_axis(x, -1, axis).with_mask(x.mask) for x in results]


def _conv_lstm_with_channels_last(layer: Layer, call: Call) -> list[Tensor]:
    window, strides, padding, dilations = convolutions.geometry_of(layer)
    filters, ones = arguments.size(layer, "filters"), [1] * len(window)
    if arguments.foreign_backend(layer) and not all(size % 2 for size in window):
        layer.refuse("its back end pads a window of an even size in its own way")
    part = layer.part("cell", {"class_name": "ConvLSTMCell", "config": {"name": layer.name}})
    kernel, recurrent_kernel = (
        convolutions.as_correlation(layer, part.weight(name, [*window, depth, 4 * filters]))
        for name, depth in (
            ("kernel", ops.fixed_size(call.sequence, -1)),
            ("recurrent_kernel", filters),
        )
    )
    bias = part.weight("bias", [4 * filters]) if layer.get("use_bias", True) else None

    def project(frames: Tensor) -> Tensor:
        result = windows.convolve(
            ops.cast(frames, layer.dtype), kernel, strides, padding, dilations
        )
        return result if bias is None else ops.add(result, bias)

    def step(x: Tensor, states: list[Tensor]) -> cells.Step:
        h, c = states
        recurrent = windows.convolve(h, recurrent_kernel, ones, "same", ones)
        return cells.lstm_update(layer, ops.add(x, recurrent), c)

    projected = each_step(project, call.sequence.with_mask(None))
    shape = [*ops.sizes(projected)[2:-1], filters]
    return recurrence.run(layer, Cell(step, [shape, shape]), call._replace(sequence=projected))
