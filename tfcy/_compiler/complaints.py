"""The messages of the checks that fail on a call's values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfcy._ir.constant import Array
from tfcy._ir.node import Value
from tfcy._ir.symbols import Dim


class Complaint(NamedTuple):
    """What to say if a check fails. `word` takes what each item of `data` is in that call."""

    word: Callable[..., str]
    data: Sequence[Value | Dim | None]


def first_where(name: str, values: Array, is_bad: Array) -> str:
    """Describe the first bad element, as in 'indices[0,3] = 500'. Bad ones may be whole rows."""
    place = np.unravel_index(np.argmax(is_bad), is_bad.shape)
    subscript = f"[{','.join(map(str, place))}]" if place else ""
    return f"{name}{subscript} = {values[place].tolist()}"


def bad_coordinates(indices: Array, *shape: int) -> str:
    is_outside = (indices < 0) | (indices >= np.array(shape[: indices.shape[-1]]))
    is_bad = np.asarray(is_outside.any(-1))
    return f"{first_where('indices', indices, is_bad)} does not index into param shape {[*shape]}"


def bad_slice_index(index: Array | int, axis: int, length: int) -> str:
    return (
        f"slice index {np.asarray(index).item()} of dimension {axis} out of bounds: "
        f"it is not in [{-length}, {length})"
    )


def bad_lengths(lengths: Array, most: int) -> str:
    is_bad = (lengths < 0) | (lengths > most)
    return f"{first_where('seq_lens', lengths, is_bad)} is not in [0, {most}]"


def not_finite(message: str, tells_signs: bool, x: Array) -> str:
    kinds = {"-Inf": x == -np.inf, "+Inf": x == np.inf} if tells_signs else {"Inf": np.isinf(x)}
    found = [name for name, where in {**kinds, "NaN": np.isnan(x)}.items() if where.any()]
    listed = " and ".join(found) if len(found) < 3 else "-Inf, +Inf, and NaN"
    return f"{message} : Tensor had {listed} values: {first_where('x', x, ~np.isfinite(x))}"


def failed_assertion(most: int, *data: Array | None) -> str:
    """Show up to `most` elements of each tensor, or a question mark if it cannot be computed."""
    shown = ("?" if x is None else _summary(x, most) for x in data)
    return "assertion failed: " + " ".join(f"[{text}]" for text in shown)


def _summary(x: Array, most: int) -> str:
    count = x.size if most < 0 else min(most, x.size)
    return " ".join(map(_spelled, x.flat[:count])) + ("..." if count < x.size else "")


def _spelled(element: Any) -> str:
    if isinstance(element, bytes):
        return element.decode(errors="backslashreplace")
    return str(int(element)) if isinstance(element, np.bool_) else str(element).removesuffix(".0")
