"""Making, reshaping, joining and picking from tensors."""

from __future__ import annotations

import builtins
import math
import numbers
from collections.abc import Sequence
from typing import Any

from tfcy import dtypes, specs
from tfcy import raw_ops as raw
from tfcy._tensor import Tensor
from tfcy.building import scopes
from tfcy.building.values import Like, Value, alike, convert_to_tensor, is_kind
from tfcy.errors import InvalidArgumentError
from tfcy.graph import Output


def as_vector(sizes: Like) -> Like:
    """Make a shape or a list of axes of one integer, and give an empty list an integer dtype."""
    if isinstance(sizes, numbers.Integral):
        return [int(sizes)]
    if isinstance(sizes, list | tuple) and not sizes:
        return Tensor([], "int32")
    dims = (len(sizes),) if isinstance(sizes, list | tuple) else getattr(sizes, "shape", None)
    if dims and (dims[0] or 0) > specs._MAX_RANK:
        raise InvalidArgumentError(f"a shape has rank {dims[0]}; the limit is {specs._MAX_RANK}")
    return sizes


def constant(
    value: Like, dtype: object = None, shape: Like = None, name: str | None = None
) -> Value:
    """Copy `value`. With `shape`, repeat a single element or rearrange several."""
    if scopes.graph_for([value]) is not scopes.graph_for(()) or isinstance(value, Output):
        raise InvalidArgumentError("constant: the value is symbolic; use convert_to_tensor")
    if isinstance(value, Tensor):
        value = value.numpy()
    if shape is None:
        return convert_to_tensor(value, dtype, name)
    flat = convert_to_tensor(value, dtype)
    if flat.shape is not None and math.prod(size or 0 for size in flat.shape) == 1:
        return fill(shape, reshape(flat, []), name)
    return reshape(flat, shape, name)


def placeholder(
    dtype: object, shape: Sequence[int | None] | None = None, name: str | None = None
) -> Output:
    """Add an input to the default graph."""
    if scopes.executing_eagerly() or scopes.get_default_graph()._is_traced:
        raise InvalidArgumentError(
            "placeholder needs `with graph.as_default():`; a function takes arguments instead"
        )
    return raw.Placeholder(dtype, shape, name)


def cast(x: Like, dtype: object, name: str | None = None) -> Value:
    """Convert to another dtype. Fractions or imaginary parts that do not fit are dropped."""
    value = convert_to_tensor(x)
    return value if value.dtype == dtypes.as_dtype(dtype) else raw.Cast(value, dtype, name=name)


def fill(dims: Like, value: Like, name: str | None = None) -> Value:
    """Repeat a scalar in the shape `dims`."""
    return raw.Fill(as_vector(dims), value, name=name)


def _filled(shape: Like, number: int, dtype: object, name: str | None) -> Value:
    kind = dtypes.as_dtype(dtype)
    if kind == dtypes.string and number == 0:
        return fill(shape, b"", name)
    return fill(shape, Tensor(bool(number) if kind.kind == "b" else number, kind), name)


def zeros(shape: Like, dtype: object = "float32", name: str | None = None) -> Value:
    """Return zeros, False or empty strings."""
    return _filled(shape, 0, dtype, name)


def ones(shape: Like, dtype: object = "float32", name: str | None = None) -> Value:
    """Return ones or True."""
    return _filled(shape, 1, dtype, name)


def zeros_like(input: Like, dtype: object = None, name: str | None = None) -> Value:
    """Return zeros in the shape of `input`, and by default its dtype."""
    return raw.ZerosLike(input, name=name) if dtype is None else zeros(shape(input), dtype, name)


def ones_like(input: Like, dtype: object = None, name: str | None = None) -> Value:
    """Return ones in the shape of `input`, and by default its dtype."""
    return raw.OnesLike(input, name=name) if dtype is None else ones(shape(input), dtype, name)


def range(
    start: Like, limit: Like = None, delta: Like = 1, dtype: object = None, name: str | None = None
) -> Value:
    """Count from `start` to before `limit`, or from 0 to before the only argument."""
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    if dtype is None:
        return raw.Range(*alike(*bounds), name=name)
    typed = [cast(b, dtype) if hasattr(b, "dtype") else convert_to_tensor(b, dtype) for b in bounds]
    return raw.Range(*typed, name=name)


def rank(input: Like, name: str | None = None) -> Value:
    """Return the number of dimensions, as an int32."""
    return raw.Rank(input, name=name)


def shape(input: Like, out_type: object = "int32", name: str | None = None) -> Value:
    """Return the shape that `input` has when it is computed."""
    return raw.Shape(input, out_type, name)


def size(input: Like, out_type: object = "int32", name: str | None = None) -> Value:
    """Return the number of elements."""
    return raw.Size(input, out_type, name)


def ensure_shape(x: Like, shape: specs.Shape, name: str | None = None) -> Value:
    """Check the shape when it is computed, and let the graph rely on it."""
    return raw.EnsureShape(x, shape, name)


def reshape(tensor: Like, shape: Like, name: str | None = None) -> Value:
    """Give the elements another shape, in which one size may be -1."""
    return raw.Reshape(tensor, as_vector(shape), name=name)


def squeeze(input: Like, axis: int | Sequence[int] | None = None, name: str | None = None) -> Value:
    """Remove the dimensions `axis`, or all of size 1."""
    return raw.Squeeze(input, [axis] if isinstance(axis, numbers.Integral) else axis, name)


def expand_dims(input: Like, axis: Like, name: str | None = None) -> Value:
    """Insert a dimension of size 1."""
    return raw.ExpandDims(input, axis, name=name)


def transpose(
    a: Like, perm: Like = None, conjugate: bool = False, name: str | None = None
) -> Value:
    """Reorder the dimensions, by default in reverse."""
    value = convert_to_tensor(a)
    if perm is None and value.shape is None:
        perm = range(rank(value) - 1, -1, -1)
    elif perm is None:
        perm = list(builtins.range(len(value.shape or ())))[::-1]
    op = raw.ConjugateTranspose if conjugate and is_kind(value, "c") else raw.Transpose
    return op(value, as_vector(perm), name=name)


def broadcast_to(input: Like, shape: Like, name: str | None = None) -> Value:
    """Repeat `input` as broadcasting would."""
    return raw.BroadcastTo(input, as_vector(shape), name=name)


def tile(input: Like, multiples: Like, name: str | None = None) -> Value:
    """Repeat `input` along each dimension."""
    return raw.Tile(input, as_vector(multiples), name=name)


def pad(
    tensor: Like,
    paddings: Like,
    mode: str = "CONSTANT",
    constant_values: Like = None,
    name: str | None = None,
) -> Value:
    """Add a pair of margins to each dimension. `mode` may also be 'REFLECT' or 'SYMMETRIC'."""
    if str(mode).upper() != "CONSTANT":
        return raw.MirrorPad(tensor, paddings, str(mode).upper(), name)
    if constant_values is None:
        return raw.Pad(tensor, paddings, name=name)
    return raw.PadV2(tensor, paddings, constant_values, name=name)


def reverse(tensor: Like, axis: Like, name: str | None = None) -> Value:
    """Flip the dimensions `axis`."""
    return raw.ReverseV2(tensor, as_vector(axis), name=name)


def stack(values: Sequence[Like], axis: int = 0, name: str | None = None) -> Value:
    """Join tensors of one shape along a new dimension."""
    return raw.Pack(values, axis, name)


def unstack(
    value: Like, num: int | None = None, axis: int = 0, name: str | None = None
) -> list[Value]:
    """Undo `stack`. `num` is needed if the graph does not know that size."""
    whole = convert_to_tensor(value)
    if num is None:
        dims = whole.shape or ()
        if not -len(dims) <= axis < len(dims) or (num := dims[axis]) is None:
            raise InvalidArgumentError(
                f"unstack: the shape {whole.shape} has no size at axis {axis}"
            )
    return raw.Unpack(whole, num, axis, name)


def concat(values: Sequence[Like], axis: Like, name: str | None = None) -> Value:
    """Join tensors along a dimension that they have."""
    if isinstance(values, list | tuple) and len(values) == 1:
        return identity(values[0], name)
    return raw.ConcatV2(values, axis, name=name)


def split(
    value: Like,
    num_or_size_splits: Any,
    axis: Like = 0,
    num: int | None = None,
    name: str | None = None,
) -> list[Value]:
    """Cut into that many equal parts, or into parts of those sizes, one of which may be -1."""
    if isinstance(num_or_size_splits, numbers.Integral):
        return raw.Split(axis, value, num_or_size_splits, name)
    sizes = convert_to_tensor(num_or_size_splits)
    if num is None and (len(sizes.shape or ()) != 1 or (num := sizes.shape[0]) is None):  # type: ignore[index]
        raise InvalidArgumentError("split: give an int, or sizes of a known number, or `num`")
    return raw.SplitV(value, sizes, axis, num, name)


def slice(input_: Like, begin: Like, size: Like, name: str | None = None) -> Value:
    """Take `size` elements from `begin` in each dimension. A size of -1 takes the rest."""
    return raw.Slice(input_, begin, size, name=name)


def where(condition: Like, x: Like = None, y: Like = None, name: str | None = None) -> Value:
    """Choose from `x` where `condition` holds and else from `y`, or list where it holds."""
    if (x is None) != (y is None):
        raise InvalidArgumentError("where: give both x and y, or neither")
    return (
        raw.Where(condition, name=name) if x is None else raw.SelectV2(condition, x, y, name=name)
    )


def gather(
    params: Like, indices: Like, *, axis: Like = None, batch_dims: int = 0, name: str | None = None
) -> Value:
    """Take the slices at `indices` along `axis`, by default the first after `batch_dims`."""
    return raw.GatherV2(
        params, as_indices(indices), batch_dims if axis is None else axis, batch_dims, name
    )


def as_indices(indices: Like) -> Like:
    return as_vector(indices) if isinstance(indices, list | tuple) and not indices else indices


def gather_nd(params: Like, indices: Like, *, name: str | None = None) -> Value:
    """Take the element or slice that each innermost vector of `indices` points to."""
    return raw.GatherNd(params, indices, name=name)


def one_hot(
    indices: Like,
    depth: Like,
    on_value: Like = None,
    off_value: Like = None,
    axis: int | None = None,
    dtype: object = None,
    name: str | None = None,
) -> Value:
    """Turn each index into a vector of `depth` zeros with a one, by default of float32."""
    given = [value for value in (on_value, off_value) if value is not None]
    if dtype is None:
        dtype = alike(*given)[0].dtype if given else "float32"
    on = ones([], dtype) if on_value is None else on_value
    off = zeros([], dtype) if off_value is None else off_value
    return raw.OneHot(indices, depth, on, off, axis, name, T=dtype)


def identity(input: Like, name: str | None = None) -> Value:
    """Return an equal value, which in a graph has its own name and control dependencies."""
    return raw.Identity(input, name=name)


def stop_gradient(input: Like, name: str | None = None) -> Value:
    """Return `input`, which gradients treat as a constant."""
    return raw.StopGradient(input, name=name)


def prevent_gradient(input: Like, message: str = "", name: str | None = None) -> Value:
    """Return `input`, through which asking for a gradient raises with `message`."""
    return raw.PreventGradient(input, message, name)
