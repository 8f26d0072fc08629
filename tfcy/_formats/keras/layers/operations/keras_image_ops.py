"""The operations of Keras 3 that work on images, or slide a window over other signals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layers.feedforward import windows
from tfcy._formats.keras.layers.operations import images, moving, operands
from tfcy._formats.keras.layers.operations.operands import require, tensor, wholes
from tfcy._formats.keras.ops import apply


def _crop_or_pad(x: Tensor, ending: str, data_format: Any = None, **amounts: int | None) -> Tensor:
    """Of each side's two margins and its target size, any two tell the third."""
    sign = 1 if ending == "padding" else -1

    def change(batch: Tensor) -> Tensor:
        margins = []
        for axis, ends, side in ((1, ("top", "bottom"), "height"), (2, ("left", "right"), "width")):
            first, last = (amounts.pop(f"{end}_{ending}", None) for end in ends)
            target = amounts.pop(f"target_{side}", None)
            if first is None or last is None:
                total = sign * (operands.whole(target) - ops.fixed_size(batch, axis))
                first = total - operands.whole(last) if first is None else first
                last = total - first
            margins.append([first, last])
        require(not amounts and np.min(margins) >= 0, f"these margins and {amounts}")
        if sign > 0:
            return moving.pad(batch, [[0, 0], *margins, [0, 0]])
        return ops.sliced(batch, slice(None), *(slice(m, -n or None) for m, n in margins))

    return images.in_batch(change, x, data_format)


def _patches(
    x: Tensor,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: str = "valid",
    data_format: Any = None,
) -> Tensor:
    options = [wholes(option) for option in (size, strides or size, dilation_rate)]
    require(all(len(option) <= 2 for option in options), "patches of volumes")
    window, steps, rates = ([1, *(option * 2)[:2], 1] for option in options)
    return images.in_batch(
        lambda y: images.patches(y, window, steps, rates, padding), x, data_format
    )


def _regroup(op: str, x: Tensor, block_size: int, data_format: str = "channels_last") -> Tensor:
    require(data_format == "channels_last", f"the format {data_format!r}")
    return moving.regroup_pixels(op, x, block_size, is_channels_first=False)


def _for_each_axis(x: Tensor, value: Any) -> list[int]:
    items, rank = wholes(value), x.rank - 2
    require(len(items) in (1, rank) and 1 <= rank <= 3 and min(items) > 0, f"the sizes {value!r}")
    return (items * rank)[:rank]


def _slide(function: Callable[..., Tensor], x: Tensor, padding: str, data_format: Any) -> Tensor:
    require(padding.lower() in ("valid", "same"), f"the padding {padding!r}")
    channels = {None: -1, "channels_last": -1, "channels_first": 1}[data_format]
    return ops.move_axis(function(ops.move_axis(x, channels, -1), padding.lower()), -1, channels)


def _pool(
    op: str,
    x: Tensor,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: Any = None,
) -> Tensor:
    window, steps = _for_each_axis(x, pool_size), _for_each_axis(x, strides or pool_size)
    return _slide(lambda y, mode: windows.pool(op, y, window, steps, mode), x, padding, data_format)


def _convolve(
    is_depthwise: bool,
    x: Tensor,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Tensor:
    steps, rates = _for_each_axis(x, strides), _for_each_axis(x, dilation_rate)
    weights = operands.cast(tensor(kernel, x.dtype), x.dtype)

    def convolve(y: Tensor, mode: str) -> Tensor:
        if is_depthwise:
            return windows.convolve_depthwise(y, weights, steps, mode, rates)
        groups = ops.fixed_size(y, -1) // ops.fixed_size(weights, -2)
        return windows.convolve(y, weights, steps, mode, rates, groups)

    return _slide(convolve, x, padding, data_format)


OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **{name: partial(_regroup, name) for name in ("DepthToSpace", "SpaceToDepth")},
    "RGBToGrayscale": lambda x, data_format=None: images.in_batch(images.grayscale, x, data_format),
    "RGBToHSV": lambda x, data_format=None: images.in_batch(
        partial(apply, "RGBToHSV"), x, data_format
    ),
    "HSVToRGB": lambda x, data_format=None: images.in_batch(
        partial(apply, "HSVToRGB"), x, data_format
    ),
    "PadImages": lambda x, **options: _crop_or_pad(x, "padding", **options),
    "CropImages": lambda x, **options: _crop_or_pad(x, "cropping", **options),
    "ExtractPatches": _patches,
    "MaxPool": partial(_pool, "MaxPool"),
    "AveragePool": partial(_pool, "AvgPool"),
    "Conv": partial(_convolve, False),
    "DepthwiseConv": partial(_convolve, True),
}
