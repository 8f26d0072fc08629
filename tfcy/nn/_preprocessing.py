"""Helpers of Keras's that NumPy has nothing for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfcy._messages import positive_integer
from tfcy._values.convert import check_cast
from tfcy.errors import InvalidArgumentError, _in_context


def pad_sequences(
    sequences: Iterable[Any],
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0,
) -> np.ndarray[Any, Any]:
    """Stack sequences at one length, `maxlen` or the longest. 'pre' or 'post' says at which end.

    A value that `dtype` cannot hold is an error.
    """
    if {padding, truncating} - {"pre", "post"}:
        raise InvalidArgumentError("padding and truncating must each be 'pre' or 'post'")
    try:
        rows = [
            np.asarray(row, object if np.dtype(dtype).kind == "O" else None) for row in sequences
        ]
        longest = max(map(len, rows), default=0)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"expected a list of sequences: {error}") from None
    length = longest if maxlen is None else positive_integer("maxlen", maxlen)
    item_shapes = {row.shape[1:] for row in rows if len(row)} or {()}
    if len(item_shapes) > 1:
        raise InvalidArgumentError(f"the items have different shapes: {sorted(item_shapes)}")
    dtype = np.dtype(dtype)
    if dtype.kind in "SU":  # wide enough for the longest text
        texts = (np.asarray(item).astype(dtype.kind).dtype for item in (*rows, value))
        dtype = max(texts, key=lambda kind: kind.itemsize)
    _check(np.asarray(value), dtype, "value")
    padded = np.full((len(rows), length, *item_shapes.pop()), value, dtype)
    for i, row in enumerate(rows):
        if len(kept := row[-length:] if truncating == "pre" else row[:length]):
            _check(kept, dtype, f"sequence {i}")
            start = length - len(kept) if padding == "pre" else 0
            padded[i, start : start + len(kept)] = kept
    return padded


def _check(values: np.ndarray[Any, Any], dtype: np.dtype[Any], label: str) -> None:
    if values.dtype.kind == "f" and dtype.kind in "iu" and (np.abs(values) < 2**53).all():
        whole = values.astype(np.int64)
        values = whole if (whole == values).all() else values
    try:
        if dtype.kind not in "OSU" and not (dtype.kind == "b" and np.isin(values, (0, 1)).all()):
            check_cast(values, dtype)
    except InvalidArgumentError as error:
        raise _in_context(error, label) from None


def img_to_array(img: Any, *, dtype: Any = "float32") -> np.ndarray[Any, Any]:
    """Return a PIL image, or an array, as a new array of shape (height, width, channels)."""
    if getattr(img, "mode", None) in ("P", "PA"):  # its numbers are places in a palette
        img = img.convert("RGBA" if img.mode == "PA" or "transparency" in img.info else "RGB")
    try:
        array = np.array(img, dtype)
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"expected an image, got {type(img).__name__}") from None
    if array.ndim not in (2, 3):
        raise InvalidArgumentError(f"expected one image, got the shape {array.shape}")
    return np.atleast_3d(array)
