"""Reads and checks the arguments that several types of layers have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer
from tfcy.errors import DataLossError

_MAX_SIZE = 2**31 - 1


def checked_size(layer: Layer, key: str, value: Any, least: int = 1) -> int:
    """Return a whole number that is an argument, or a part of one."""
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int or not least <= value <= _MAX_SIZE:
        raise DataLossError(f"{layer} cannot have {value!r:.100} in its argument {key!r}")
    return value


def size(layer: Layer, key: str, default: int | None = None) -> int:
    return checked_size(layer, key, layer.get(key, default))


def for_each_axis(layer: Layer, key: str, value: Any, rank: int) -> list[Any]:
    """Return an item for each axis, where a single one stands for all."""
    if not isinstance(value, list | tuple):
        return [value] * rank
    if len(value) != rank:
        raise DataLossError(f"{layer} needs {rank} items in its {key}={value!r:.100}")
    return list(value)


def sizes(layer: Layer, key: str, rank: int, default: Any = None, least: int = 1) -> list[int]:
    """Return an argument that has a size for each spatial axis."""
    value = default if layer.get(key) is None else layer[key]
    return [checked_size(layer, key, n, least) for n in for_each_axis(layer, key, value, rank)]


def number(layer: Layer, key: str, default: float | None = None) -> float:
    value = layer.get(key, default)
    if isinstance(value, dict):  # Keras serializes NumPy's scalars in two ways.
        value = value.get("config", value).get("value")
    if not isinstance(value, int | float):
        raise DataLossError(f"{layer} needs a number as its {key}, and has {value!r:.100}")
    return float(value)


def axes(layer: Layer, x: Tensor, key: str = "axis", default: Any = -1) -> list[int]:
    """Return one axis or several, counted from the start, in the order given."""
    value = layer.get(key, default)
    listed = value if isinstance(value, list | tuple) else [value]
    found = [ops.axis_of(x, checked_size(layer, key, axis, -_MAX_SIZE)) for axis in listed]
    if len(set(found)) != len(found):
        raise DataLossError(f"{layer} repeats an axis in its {key}={value!r:.100}")
    return found


def spatial_rank(layer: Layer) -> int:
    """Return the digit in a class's name, such as Conv2D."""
    return int(next(filter(str.isdigit, layer.kind)))


def has_channels_first(layer: Layer) -> bool:
    return bool(
        layer.choice("data_format", None, "channels_last", "channels_first") == "channels_first"
    )


def with_channels_last(layer: Layer, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function for channels-last signals to a batch in the layer's `data_format`."""
    if x.rank != (rank := spatial_rank(layer) + 2):
        raise ops.ShapeError(f"it needs {rank} axes, and gets {x.rank}")
    if not has_channels_first(layer):
        return function(x)
    return ops.move_axis(function(ops.move_axis(x, 1, -1)), -1, 1)


def require_version(layer: Layer, *first: int) -> None:
    """Refuse a layer that is older than Keras's own class of its name."""
    if layer.version < first or not layer.origin.is_tensorflows:
        layer.refuse("it is a custom layer, as the Keras that wrote it had none of that name")


def foreign_backend(layer: Layer) -> str | None:
    """Return the back end under an early Keras, unless that was TensorFlow."""
    backend = layer.origin.backend
    return None if layer.origin.is_tensorflows or backend == "tensorflow" else backend
