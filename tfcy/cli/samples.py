"""Makes inputs of a given batch size, for timing a signature."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

import tfcy
from tfcy import dtypes
from tfcy._values.composite import RaggedSpec, SparseSpec
from tfcy._values.convert import _kind


def sample_inputs(
    signature: tfcy.Signature,
    given: Mapping[str, Any],
    shapes: Mapping[str, tuple[int, ...]],
    rows: int,
    start: int = 0,
) -> dict[str, Any]:
    """Repeat or cut the `given` inputs to `rows` rows from `start` on, and generate the others."""
    inputs = dict(given)
    # Beside inputs of known rank, one without is usually a setting, such as a dropout rate.
    any_rank = () if any(spec.shape for spec in signature.inputs.values()) else (None,)
    for key, spec in signature.inputs.items():
        if key in given:
            inputs[key] = _resized(given[key], spec, range(start, start + rows))
        elif key in shapes or key not in signature.defaults:
            if key in shapes:
                dims = [rows, *shapes[key]]
            else:
                dims = _known_dims(any_rank if spec.shape is None else spec.shape, rows)
            inputs[key] = _generated(spec, dims)
    return inputs


def _known_dims(shape: tuple[int | None, ...], rows: int) -> list[int]:
    """Replace an unknown first dimension by `rows`, and any other unknown one by 1."""
    dims = [1 if size is None else size for size in shape]
    if shape[:1] == (None,):
        dims[0] = rows
    return dims


def has_rows(spec: tfcy.TensorSpec) -> bool:
    return spec.shape is None or spec.shape[:1] == (None,)


def count_rows(signature: tfcy.Signature, given: Mapping[str, Any]) -> int:
    """Return the most rows in any of the given inputs that can be cut, or 0."""
    specs = signature.inputs
    return max((len(given[k]) for k in specs if _can_cut(given.get(k), specs[k])), default=0)


def _can_cut(value: Any, spec: tfcy.TensorSpec) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0 and len(value) > 0 and has_rows(spec)


def _resized(value: Any, spec: tfcy.TensorSpec, rows: range) -> Any:
    if not _can_cut(value, spec):
        return value
    return np.asarray(value[np.arange(rows.start, rows.stop) % len(value)])


def _generated(spec: tfcy.TensorSpec, dims: list[int]) -> Any:
    rows = dims[0] if dims else 1
    if isinstance(spec, SparseSpec):  # Each row gets one value.
        indices = np.zeros((rows, len(dims)), np.int64)
        indices[:, 0] = np.arange(rows)
        return tfcy.SparseValue(indices, _filled([rows], spec.dtype), np.array(dims, np.int64))
    if isinstance(spec, RaggedSpec):
        value = _filled([rows, *dims[spec.ragged_rank + 1 :]], spec.dtype)
        for _ in range(spec.ragged_rank):
            value = tfcy.RaggedValue(value, np.arange(rows + 1))
        return value
    return _filled(dims, spec.dtype)


def _filled(dims: list[int], dtype: np.dtype[Any]) -> Any:
    """Return random floats, or zeros or empty strings, which are valid indices and Examples."""
    if _kind(dtype) == "f":
        return np.asarray(np.random.default_rng(0).random(dims), dtype)
    return np.full(dims, b"", object) if dtype == dtypes.string else np.zeros(dims, dtype)
