"""Turns an operation's arguments into tensors, axes and sizes, and follows sizes through ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tfcy import dtypes
from tfcy._formats.keras import graph, ops
from tfcy._formats.keras.graph import DType, Tensor
from tfcy._formats.keras.layer import Layer, is_float, map_tensors, tensors_in
from tfcy._formats.keras.ops import INT32, Size

BOOL, INT64, FLOAT32 = map(np.dtype, ("bool", "int64", "float32"))
_MOST_SIZES = 64
# What tensors of sizes hold, by their scope and name. Later layers need it to know their widths.
# A free size is noted by its tensor's name, since the tensor would keep the graph alive.
_held: WeakKeyDictionary[object, dict[str, list[int | str]]] = WeakKeyDictionary()


class UnsupportedError(ValueError):
    """An operation is used in a way that tfcy cannot match. Its layer is refused."""


def run(layer: Layer, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Write an operation. Unlike a layer, it passes on no mask."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        layer.refuse(f"tfcy does not know how it is called ({error})")
    arguments, keywords = map_tensors(lambda x: x.with_mask(None), (arguments, keywords))
    try:
        return function(*arguments, **keywords)
    except UnsupportedError as error:
        layer.refuse(str(error))


def require(condition: object, what: str) -> None:
    if not condition:
        raise UnsupportedError(f"tfcy does not support {what:.200}")


def tensor(value: Any, dtype: Any = None) -> Tensor:
    """Return a tensor as it is, and make one of anything else, in `dtype` if that is given."""
    if isinstance(value, Tensor):
        return value
    if (first := next(tensors_in(value), None)) is not None:
        return pack([tensor(item, first.dtype) for item in value], 0)
    array = np.asarray(value)
    if array.dtype.kind in "USO":
        words = np.asarray(value, object)
        require(all(isinstance(word, str | bytes) for word in words.flat), f"{value!r}")
        return strings(list(words.flat), words.shape)
    if dtype is None and not isinstance(value, np.ndarray | np.generic):
        dtype = {"i": INT32, "f": FLOAT32}.get(array.dtype.kind)
    x = graph.constant(array, array.dtype if dtype is None else dtype)
    if x.dtype in (INT32, INT64) and array.size <= _MOST_SIZES:
        items = array.astype(x.dtype).ravel().tolist()
        return holding(x, items) if all(abs(item) < 2**31 for item in items) else x
    return x


def strings(words: Sequence[str | bytes], shape: Sequence[int] = (-1,)) -> Tensor:
    encoded = [word if isinstance(word, bytes) else str.encode(word) for word in words]
    return graph.constant(np.array(encoded, object).reshape(shape), object)


def alike(*values: Any) -> list[Tensor]:
    """Convert as TensorFlow does: constants take the dtype of the tensors beside them."""
    dtype = (next(tensors_in(values), None) or tensor(values[0])).dtype
    return [tensor(value, dtype) for value in values]


def promoted(*values: Any, to_float: bool = False) -> list[Tensor]:
    """Convert as Keras 3 does: to a dtype that fits all, in which Python's numbers are weak."""
    numbers = [value for value in values if isinstance(value, int | float)]
    given = [value if isinstance(value, int | float) else tensor(value) for value in values]
    dtype = reduce(_wider, (x.dtype for x in tensors_in(given)), BOOL)
    if not is_float(dtype) and (to_float or any(isinstance(n, float) for n in numbers)):
        dtype = np.dtype("float64") if to_float and dtype.itemsize == 8 else FLOAT32
    elif dtype == BOOL and not all(isinstance(number, bool) for number in numbers):
        dtype = INT32
    return [cast(tensor(value, dtype), dtype) for value in given]


def _wider(a: DType, b: DType) -> DType:
    if a in (b, BOOL):
        return b
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if is_float(a):
        return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda t: t.itemsize)
    return np.promote_types(a, b)


def floats(x: Any) -> Tensor:
    return promoted(x, to_float=True)[0]


def cast(x: Any, dtype: Any) -> Tensor:
    x = tensor(x)
    result = ops.cast(x, dtypes.as_dtype(dtype))
    items = held(x)
    return holding(result, items) if items and result.dtype in (INT32, INT64) else result


def pack(parts: Sequence[Tensor], axis: int) -> Tensor:
    require(len({(x.dtype, x.rank) for x in parts}) == 1, "a stack of unlike tensors")
    first = parts[0]
    require(-first.rank - 1 <= axis <= first.rank, f"the axis {axis}")
    shape = [
        next((dim for dim in dims if dim is not None), None)
        for dims in zip(*(x.shape for x in parts), strict=True)
    ]
    shape.insert(axis % (first.rank + 1), len(parts))
    result = graph.emit("Pack", parts, shape=shape, axis=axis)
    if first.rank == 0 and first.dtype in (INT32, INT64):
        return holding(result, [size(x) for x in parts])
    return result


def holding(x: Tensor, items: Sequence[Size]) -> Tensor:
    """Note the sizes that a small tensor holds, in the order of its elements."""
    if all(n.scope is x.scope for n in tensors_in(list(items))):
        noted = [n.name if isinstance(n, Tensor) else n for n in items]
        _held.setdefault(x.scope, {})[x.name] = noted
    return x


def held(x: Tensor) -> list[Size] | None:
    if (noted := _held.get(x.scope, {}).get(x.name)) is None:
        return None
    return [Tensor(n, INT32, (), x.scope) if isinstance(n, str) else n for n in noted]


def size(value: Any) -> Size:
    """Return a number if it is known now, and else a scalar of int32."""
    if not isinstance(value, Tensor):
        return whole(value)
    require(value.rank == 0 and value.dtype.kind in "iu", "a size that is not one integer")
    return (held(value) or [ops.cast(value, INT32)])[0]


def sizes(value: Any) -> list[Size]:
    """Return the items of a list or a vector of sizes. One size alone counts as a list."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [size(item) for item in value]
    if not isinstance(value, Tensor) or value.rank == 0:
        return [size(value)]
    count = ops.fixed_size(value, 0)
    require(value.rank == 1 and count <= _MOST_SIZES, f"sizes of the shape {value.shape}")
    return held(value) or [size(ops.sliced(value, i)) for i in range(count)]


def whole(value: Any) -> int:
    """Return an integer that must be known now."""
    if isinstance(value, Tensor):
        value = size(value)
    require(not isinstance(value, Tensor), "a computed value where it needs a fixed one")
    require(np.ndim(value) == 0 and int(value) == value, f"{value!r} as an integer")
    require(abs(int(value)) < 2**31, f"the size {value}")
    return int(value)


def wholes(value: Any) -> list[int]:
    return [whole(item) for item in sizes(value)]


def axes_of(x: Tensor, axis: Any) -> list[int]:
    """Return the axes that an argument names, counted from the start. None names all."""
    return [ops.axis_of(x, at) for at in (range(x.rank) if axis is None else wholes(axis))]
