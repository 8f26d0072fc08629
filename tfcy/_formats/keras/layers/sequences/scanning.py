"""A loop over the first axis of tensors, written with tensor lists as the compiler expects."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tfcy._formats.keras import graph, ops
from tfcy._formats.keras.graph import Shape, Tensor

Body = Callable[[list[Tensor], list[Tensor]], tuple[Tensor, list[Tensor]]]


def scan(
    body: Body, sequences: Sequence[Tensor], carried: Sequence[Tensor], like: Tensor | None
) -> tuple[Tensor | None, list[Tensor]]:
    """Return the stack of a body's outputs, and the last of the values that it carries on.

    `body` takes an item of each sequence and those values, and returns an output and their
    successors. Its outputs are stacked only if there is a tensor that they are `like`.
    """
    length = ops.size(sequences[0], 0)
    first, count = ops.as_tensors(graph.constant(0, ops.INT32), length)
    lists = [
        graph.emit("TensorListFromTensor", x, _sizes(x.shape[1:]), shape=()) for x in sequences
    ]

    def iterate(time: Tensor, *values: Tensor) -> list[Tensor]:
        items = [_item(found, time, x) for found, x in zip(lists, sequences, strict=True)]
        output, new = body(items, list(values[: len(carried)]))
        stacks = [
            graph.emit("TensorListSetItem", stack, time, output, shape=())
            for stack in values[len(carried) :]
        ]
        return [ops.add(time, 1), *new, *stacks]

    values = [first, *carried, *([_reserved(count, like)] if like else [])]
    _, *results = graph.while_loop(lambda time, *_: ops.apply("Less", time, count), iterate, values)
    return like and _stack(results.pop(), length, like), results


def _sizes(shape: Shape) -> Tensor:
    return graph.constant([-1 if n is None else n for n in shape], ops.INT32)


def _item(items: Tensor, index: Tensor, source: Tensor) -> Tensor:
    shape, dtype = source.shape[1:], source.dtype
    return graph.emit(
        "TensorListGetItem", items, index, _sizes(shape), shape=shape, element_dtype=dtype
    )


def _reserved(count: Tensor, like: Tensor) -> Tensor:
    sizes = _sizes(like.shape)
    return graph.emit("TensorListReserve", sizes, count, shape=(), element_dtype=like.dtype)


def _stack(items: Tensor, length: ops.Size, like: Tensor) -> Tensor:
    shape = (*ops.static([length]), *like.shape)
    return graph.emit(
        "TensorListStack", items, _sizes(like.shape), shape=shape, element_dtype=like.dtype
    )


def reverse(x: Tensor, axis: int) -> Tensor:
    return graph.emit("ReverseV2", x, graph.constant([axis], ops.INT32), shape=x.shape)
