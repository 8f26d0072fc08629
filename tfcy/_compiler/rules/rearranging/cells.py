"""Rules for TensorFlow 1's fused recurrent cells."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.loop import carry, close_loop, depth_of, open_loop
from tfcy._compiler.rules.arrays import pieces_of
from tfcy._compiler.rules.table import measured_size, rule, static_int, verify
from tfcy._compiler.values import BOOL
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim


def _shaped(b: Builder, x: Value, *shape: Dim) -> Value:
    verify(len(x.shape) == len(shape), "an input has the shape {}, not {}", x.shape, shape)
    return b.reshape(x, list(map(b.unify, x.shape, shape)))


def _layer(b: Builder, x: Value, state: Value, weights: Value, bias: Value, width: Dim) -> Value:
    both = b.concat([x, state], 1)
    product = b.matmul(both, _shaped(b, weights, both.shape[1], width))
    return b.map("add", product, _shaped(b, bias, width))


@rule("GRUBlockCell")
def _gru_cell(b: Builder, node: Node, x: Value, state: Value, *weights: Value) -> list[Value]:
    verify(len(x.shape) == len(state.shape) == 2, "x and h_prev must be matrices")
    gate_weights, new_weights, gate_bias, new_bias = weights
    units = state.shape[1]
    gates = b.map("sigmoid", _layer(b, x, state, gate_weights, gate_bias, 2 * units))
    reset, keep = pieces_of(b, gates, 1, [units] * 2)
    new = b.map("tanh", _layer(b, x, b.map("multiply", state, reset), new_weights, new_bias, units))
    return [
        reset,
        keep,
        new,
        b.map("add", b.map("multiply", keep, b.map("subtract", state, new)), new),
    ]


@rule("LSTMBlockCell")
def _lstm_cell(
    b: Builder, node: Node, x: Value, cell: Value, state: Value, *weights: Value
) -> list[Value]:
    """Return the ops' seven results, of which the second is the new cell and the last the state."""
    verify(len(x.shape) == len(cell.shape) == 2, "x and cs_prev must be matrices")
    matrix, *peepholes, bias = weights
    units = cell.shape[1]
    sums = _layer(b, x, _shaped(b, state, *cell.shape), matrix, bias, 4 * units)
    enter, new, keep, leave = pieces_of(b, sums, 1, [units] * 4)
    if node.op == "BlockLSTMV2":
        new, keep = keep, new
    else:
        keep = b.map("add", keep, node.attr("forget_bias").f)

    def gate(total: Value, seen: Value, peephole: Value) -> Value:
        if node.attr("use_peephole").b:
            total = b.map("add", total, b.map("multiply", seen, _shaped(b, peephole, units)))
        return b.map("sigmoid", total)

    enter, keep = gate(enter, cell, peepholes[0]), gate(keep, cell, peepholes[1])
    new = b.map("tanh", new)
    cell = b.map("add", b.map("multiply", enter, new), b.map("multiply", keep, cell))
    if (limit := node.attr("cell_clip").f) > 0:
        cell = b.map("maximum", b.map("minimum", cell, limit), -limit)
    leave, squashed = gate(leave, cell, peepholes[2]), b.map("tanh", cell)
    return [enter, cell, keep, leave, new, squashed, b.map("multiply", squashed, leave)]


@rule("BlockLSTM BlockLSTMV2")
def _lstm(b: Builder, node: Node, steps: Value, x: Value, *others: Value) -> Sequence[Value]:
    """Run the cell for some steps. The results are 0 for the others."""
    verify(len(x.shape) == 3 and len(others[0].shape) == 2, "x must be 3D, and cs_prev 2D")
    count, shape = measured_size(b, steps), (x.shape[1], others[0].shape[1])
    b.require(count, 0, "seq_len_max must not be negative")
    b.require(x.shape[0], count, "seq_len_max is {1}, but x has only {0} steps")
    cell, state, weights = _shaped(b, others[0], *shape), _shaped(b, others[1], *shape), others[2:]
    for peephole in weights[1:4]:
        _shaped(b, peephole, shape[1])
    if b.for_kernels:
        b.assume(count, 1, "it has no steps")
        return _in_loop(b, node, count, x, cell, state, weights)
    blank = b.fill(0, x.dtype, (x.shape[0] - count, *shape))
    history = []
    for item in pieces_of(b, x, 0, [1] * static_int(count)):
        results = _lstm_cell(b, node, b.reshape(item, x.shape[1:]), cell, state, *weights)
        cell, state = results[1], results[-1]
        history.append([b.reshape(result, (1, *shape)) for result in results])
    return [b.concat(parts, 0) for parts in zip(*history, [blank] * 7, strict=True)]


def _in_loop(
    b: Builder,
    node: Node,
    count: Dim,
    x: Value,
    cell: Value,
    state: Value,
    weights: Sequence[Value],
) -> list[Value]:
    outer = b.iteration
    iteration = open_loop(b, [outer.output()] * depth_of(outer) if outer else [])
    b.iteration = iteration.producer
    try:
        cell, state = carry(b, iteration, cell, 0), carry(b, iteration, state, 1)
        results = _lstm_cell(b, node, b.gather(x, iteration, 0), cell, state, *weights)
    finally:
        b.iteration = outer
    changes = [(cell, results[1]), (state, results[-1])]
    stacks = [(x.shape[0], result) for result in results]
    return close_loop(b, iteration, count, b.scalar(True, BOOL), changes, stacks)[2:-1]
