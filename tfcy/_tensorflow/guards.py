"""Refuses the inputs and attributes of an op on which TensorFlow would end the process.

Its shape inference trusts some of them, so they are checked before an op joins a graph.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfcy import protos
from tfcy._ir.registry import registrar
from tfcy._messages import format_shape
from tfcy.errors import InvalidArgumentError
from tfcy.specs import Shape

_Attr = Callable[[str], Any]
_GUARDS: dict[str, Callable[..., None]] = {}


def check_op(op_type: str, ports: Sequence[Any], attrs: Mapping[str, Any]) -> None:
    """Raise `InvalidArgumentError` if adding this op would abort the process.

    `attrs` are serialized. One that is missing reads as empty.
    """
    if guard := _GUARDS.get(op_type):
        shapes = (node.output_shape(index) for node, index in ports)
        guard(lambda name: protos.AttrValue.FromString(attrs.get(name, b"")), *shapes)


def check_explicit_padding(attrs: Mapping[str, Any]) -> None:
    """Refuse the `explicit_paddings` that TensorFlow's own kernels and shape functions refuse.

    An eager op has no shape function, and oneDNN's kernels would read past the end of a short list.
    """
    if "padding" not in attrs:
        return
    padding, widths, strides, data_format = (
        protos.AttrValue.FromString(attrs.get(name, b""))
        for name in ("padding", "explicit_paddings", "strides", "data_format")
    )
    if padding.s != b"EXPLICIT" or not strides.list.i:
        return
    numbers, rank = list(widths.list.i), len(strides.list.i)
    if len(numbers) != 2 * rank or min(numbers) < 0:
        raise InvalidArgumentError(
            f"explicit padding needs two numbers, none below 0, for each of {rank} dimensions, "
            f"got {numbers}"
        )
    has_channels_first = data_format.s.startswith(b"NC") or data_format.s == b"CHANNELS_FIRST"
    channels = numbers[2:4] if has_channels_first else numbers[-2:]
    if any(numbers[:2]) or any(channels):
        raise InvalidArgumentError(
            f"explicit padding must be 0 for the batch and the channels, got {numbers}"
        )


_guard = registrar(_GUARDS)


def _require_rank(label: str, shape: Shape, rank: int) -> None:
    if shape is not None and len(shape) != rank:
        raise InvalidArgumentError(
            f"{label} must have rank {rank}, got shape {format_shape(shape)}"
        )


@_guard("GatherV2 ResourceGather")
def _gather(attr: _Attr, params: Shape, indices: Shape, *axis: Shape) -> None:
    count = attr("batch_dims").i
    if indices is not None and abs(count) > len(indices):
        raise InvalidArgumentError(
            f"batch_dims is {count}, but the indices have shape {format_shape(indices)}"
        )


@_guard("Conv2D")
def _convolution(attr: _Attr, images: Shape, filters: Shape) -> None:
    """Joined with a bias, its kernel divides by the size of the window."""
    if filters is not None and 0 in filters[:2]:
        raise InvalidArgumentError(
            f"the filters must have a height and a width, got shape {format_shape(filters)}"
        )


@_guard("SplitV")
def _split(attr: _Attr, value: Shape, sizes: Shape, axis: Shape) -> None:
    _require_rank("the sizes", sizes, 1)


@_guard("Transpose ConjugateTranspose")
def _transpose(attr: _Attr, x: Shape, perm: Shape) -> None:
    _require_rank("perm", perm, 1)
