"""Convolutions and pools of images with TensorFlow's arguments, which cover all four axes."""

from __future__ import annotations

from typing import Any

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layers.feedforward import windows
from tfcy._formats.keras.layers.operations.operands import require, tensor, wholes


def _pair(value: Any) -> list[int]:
    """Return the height and the width from one, two or four sizes."""
    items = wholes(value)
    require(min(items) > 0 and len(items) in (1, 2, 4), f"the sizes {value!r}")
    require(len(items) < 4 or items[0] == items[3] == 1, "windows across images or channels")
    return items[1:3] if len(items) == 4 else (items * 2)[:2]


def _padding(x: Tensor, padding: Any, data_format: str | None) -> str:
    require(x.rank == 4 and data_format in (None, "NHWC"), "windows over anything but NHWC images")
    require(padding in ("SAME", "VALID"), f"the padding {padding!r}")
    return str(padding).lower()


def convolve(
    x: Tensor,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = 1,
) -> Tensor:
    kernel, mode = tensor(filters, x.dtype), _padding(x, padding, data_format)
    groups = ops.fixed_size(x, -1) // ops.fixed_size(kernel, -2)
    return windows.convolve(x, kernel, _pair(strides), mode, _pair(dilations), groups)


def pool(
    op: str, x: Tensor, ksize: Any, strides: Any, padding: Any, data_format: str | None = None
) -> Tensor:
    return windows.pool(op, x, _pair(ksize), _pair(strides), _padding(x, padding, data_format))


def normalize_locally(
    x: Tensor, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    return ops.apply("LRN", x, depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta)
