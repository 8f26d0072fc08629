"""Layers that make one tensor of several."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, is_float, layer_type
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.layers.feedforward.normalization import unit_length

# Until this version, a merged step is valid if it is so in all inputs. From then on, one suffices,
# and the values at invalid steps take no part in a product, a maximum or a minimum.
_MASKS_CHANGED = (3, 4)


def _operands(inputs: Sequence[Tensor], count: int | None = None) -> list[Tensor]:
    """Return a layer's inputs in one dtype."""
    if not isinstance(inputs, list | tuple) or not inputs or len(inputs) != (count or len(inputs)):
        raise ops.ShapeError(f"it needs a list of {count or 'several'} inputs")
    dtypes = [x.dtype for x in inputs]
    dtype = next(filter(is_float, dtypes), None) or np.result_type(*dtypes)
    return [ops.cast(x, dtype) for x in inputs]


def _aligned(inputs: Sequence[Tensor], count: int | None = None) -> list[Tensor]:
    """Return a layer's inputs in one rank. New axes follow that of the batch."""
    aligned = _operands(inputs, count)
    rank = max(x.rank for x in aligned)
    for i in range(len(aligned)):
        while aligned[i].rank < rank:
            aligned[i] = ops.expand_dims(aligned[i], min(1, aligned[i].rank))
    return aligned


def _fold(op: str, operands: Sequence[Tensor]) -> Tensor:
    return functools.reduce(functools.partial(ops.apply, op), operands)


def _merged_mask(layer: Layer, inputs: Sequence[Tensor]) -> Tensor | None:
    masks = [x.mask for x in inputs if x.mask]
    if layer.version >= _MASKS_CHANGED:
        return _fold("LogicalOr", masks) if len(masks) == len(inputs) else None
    return _fold("LogicalAnd", masks) if masks else None


@layer_type("Add")
def _add(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    return _fold("AddV2", _aligned(inputs)).with_mask(_merged_mask(layer, inputs))


@layer_type("Subtract")
def _subtract(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    return _fold("Sub", _aligned(inputs, 2)).with_mask(_merged_mask(layer, inputs))


@layer_type("Average")
def _average(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    total = _fold("AddV2", _aligned(inputs))
    if not is_float(total.dtype):  # This is what TensorFlow divides integers in.
        total = ops.cast(total, "float64" if total.dtype.itemsize > 2 else "float32")
    return ops.divide(total, len(inputs)).with_mask(_merged_mask(layer, inputs))


@layer_type("Multiply")
def _multiply(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    factors, mask = _aligned(inputs), _merged_mask(layer, inputs)
    if layer.version < _MASKS_CHANGED:
        return _fold("Mul", factors).with_mask(mask)
    kept = [ops.where(ops.expand_dims(x.mask, -1), x, 1) if x.mask else x for x in factors]
    product = _fold("Mul", kept)
    if mask and all(x.mask for x in factors):
        product = ops.where(ops.expand_dims(mask, -1), product, 0)
    return product.with_mask(mask)


@layer_type("Maximum Minimum")
def _extreme(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    result, *others = _aligned(inputs)
    for x in others:
        pair = result, x
        if layer.version >= _MASKS_CHANGED:
            x = ops.where(ops.expand_dims(x.mask, -1), x, result) if x.mask else x
            result = (
                ops.where(ops.expand_dims(result.mask, -1), result, x) if result.mask else result
            )
        result = ops.apply(layer.kind, result, x).with_mask(_merged_mask(layer, pair))
    return result.with_mask(_merged_mask(layer, inputs))


@layer_type("Concatenate")
def _concatenate(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    parts = _operands(inputs)
    [axis] = arguments.axes(layer, parts[0])
    result = ops.concat(parts, axis)
    if not any(x.mask for x in parts):
        return result
    is_new = layer.version >= _MASKS_CHANGED
    masks = [_mask_of_vectors(x, "Any" if is_new else "All") for x in parts]
    if axis < result.rank - 1:
        return result.with_mask(ops.concat(masks, axis))
    return result.with_mask(_fold("LogicalOr" if is_new else "LogicalAnd", masks))


def _mask_of_vectors(x: Tensor, reduction: str) -> Tensor:
    """Return a mask over all axes but the last, even if `x` has none."""
    if x.mask is None:
        return ops.fill(ops.sizes(x)[:-1], True, "bool")
    return ops.reduce(reduction, x.mask, [-1]) if x.mask.rank == x.rank else x.mask


@layer_type("Dot")
def _dot(layer: Layer, inputs: Sequence[Tensor]) -> Tensor:
    a, b = _operands(inputs, 2)
    if max(a.rank, b.rank) > 3 and layer.version < (2, 2, 5):
        layer.refuse("the versions that write such a file differ on inputs of over three axes")
    first, second = arguments.for_each_axis(layer, "axes", layer["axes"], 2)
    if 0 in (ops.axis_of(a, first), ops.axis_of(b, second)):
        raise ops.ShapeError("it cannot sum along the batch")
    if layer.get("normalize"):
        floor = 1e-14 if layer.version >= (3,) else 1e-12
        a, b = unit_length(a, [first], floor), unit_length(b, [second], floor)
    a, b = ops.move_axis(a, first, -1), ops.move_axis(b, second, -1)
    product = ops.matmul(_as_matrices(a), _as_matrices(b), transpose_b=True)
    if a.rank == b.rank == 3:
        return product
    shape = [*ops.sizes(a)[1:-1], *ops.sizes(b)[1:-1]] or [1]
    return ops.reshape(product, [ops.size(product, 0), *shape])


def _as_matrices(x: Tensor) -> Tensor:
    if x.rank == 3:
        return x
    batch, *middle, depth = ops.sizes(x)
    rows: ops.Size = 1
    for size in middle:
        rows = ops.compute("Mul", rows, size)
    return ops.reshape(x, [batch, rows, depth])
