"""`Loop` and its parts. The loop itself sets its `Iteration` and each `Carry`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfcy._compiler.primitives.base import Call, Primitive, inputs_of
from tfcy._ir.constant import Array
from tfcy._ir.node import Node


class Iteration(Primitive):
    def evaluate(self, call: Call, node: Node) -> Any:
        return call.arrays[node.output()]


class Carry(Primitive):
    def evaluate(self, call: Call, node: Node) -> Any:
        return call.arrays[node.output()]


class Item(Primitive):
    def evaluate(self, call: Call, node: Node) -> Any:
        iteration, whole = inputs_of(call, node)
        return whole[int(iteration)]


class Inside(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        return inputs_of(call, node)[1]


class Loop(Primitive):
    """Its result is a list: the last value of each carry, each stack, and the iteration count."""

    def evaluate(self, call: Call, node: Node) -> list[Array]:
        iteration, condition, *rest = node.inputs
        max_iterations, count, lengths = node.params
        carries, nexts, items = rest[:count], rest[count : 2 * count], rest[2 * count :]
        arrays, body = call.arrays, call.body(iteration.producer)
        # The primitives that compute the condition come first.
        test = body.index(condition.producer) + 1 if condition.producer in body else 0
        # A carry without elements has become a constant.
        state = [arrays[x.producer.inputs[1] if x.producer.op == "Carry" else x] for x in carries]
        stacks = [
            np.zeros(list(map(call.size, (length, *item.shape))), item.dtype)
            for length, item in zip(lengths, items, strict=False)
        ]
        done, limit = 0, call.size(max_iterations)
        while done < limit:
            call.check_deadline()
            for inner in body:
                arrays.pop(inner.output(), None)
            arrays[iteration] = np.array(done, np.int64)
            arrays.update(zip(carries, state, strict=True))
            for inner in body[:test]:
                call.compute(inner)
            if not arrays[condition]:
                break
            for inner in body[test:]:
                call.compute(inner)
            for stack, item in zip(stacks, items, strict=False):
                stack[done] = arrays[item]
            state = [arrays[x] for x in nexts]
            done += 1
        for inner in (*body, iteration.producer, *(x.producer for x in carries)):
            if inner.loop is iteration.producer:
                arrays.pop(inner.output(), None)
        return [*state, *stacks, np.array(done, np.int64)]


class Final(Primitive):
    def evaluate(self, call: Call, node: Node) -> Any:
        return call.arrays[node.inputs[0]][node.params]
