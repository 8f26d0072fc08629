"""Measures how far the outputs of a lower precision are from those of float32."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import click
import numpy as np

import tfcy
from tfcy._ir.constant import Array
from tfcy._messages import list_names
from tfcy._values.composite import spread_parts
from tfcy._values.convert import _kind
from tfcy.cli.output import echo_table, printable
from tfcy.cli.samples import count_rows, sample_inputs

_MAX_ROWS = 4096


class _Difference:
    """The difference in one output, summed over batches."""

    def __init__(self) -> None:
        self._has_other_shape = self._is_float = False
        self._values = self._unequal = 0  # Of floats, only a NaN or an infinity counts as unequal.
        self._products = np.zeros(3)  # exact by exact, exact by lowered, and lowered by lowered
        self._error = self._largest = 0.0

    def add(self, lowered: Array, exact: Array) -> None:
        if lowered.shape != exact.shape:
            self._has_other_shape = True
            return
        self._values += exact.size
        self._is_float = _kind(exact.dtype) in ("f", "c")
        if not self._is_float:
            self._unequal += int(np.count_nonzero(lowered != exact))
            return
        a, b = _as_float64(exact), _as_float64(lowered)
        are_finite = np.isfinite(a) & np.isfinite(b)
        are_same = (a == b) | (np.isnan(a) & np.isnan(b))
        self._unequal += int(np.count_nonzero(~are_finite & ~are_same))
        a, b = a[are_finite], b[are_finite]
        self._products += a @ a, a @ b, b @ b
        self._error = max(self._error, float(np.abs(a - b).max(initial=0)))
        self._largest = max(self._largest, float(np.abs(a).max(initial=0)))

    def describe(self) -> dict[str, Any]:
        if self._has_other_shape:
            return {"shapes_differ": True}
        if not self._is_float:
            return {"agreement": 1 - self._unequal / max(self._values, 1)}
        exact, both, lowered = map(float, self._products)
        norms = math.sqrt(exact) * math.sqrt(lowered)
        return {
            "cosine": min(both / norms, 1.0) if norms else float(not self._error),
            "max_absolute_error": self._error,
            "max_relative_error": self._error / self._largest if self._largest else None,
            "non_finite_differences": self._unequal,
        }


def _as_float64(array: Array) -> Array:
    wide = np.complex128 if array.dtype.kind == "c" else np.float64
    return array.astype(wide).reshape(-1).view(np.float64)


def measure(
    lowered: tfcy.Signature,
    exact: tfcy.Signature,
    given: Mapping[str, Any],
    shapes: Mapping[str, tuple[int, ...]],
    batch_size: int,
) -> dict[str, Any]:
    """Compare two signatures on the first rows of the `given` inputs, and generate the others."""
    own_rows = min(count_rows(lowered, given), _MAX_ROWS)
    rows = own_rows or batch_size
    differences: dict[str, _Difference] = defaultdict(_Difference)
    for start in range(0, rows, batch_size):
        inputs = sample_inputs(lowered, given, shapes, min(batch_size, rows - start), start)
        expected = spread_parts(exact(inputs))
        for name, array in spread_parts(lowered(inputs)).items():
            differences[name].add(array, expected[name])
    return {
        "given_inputs": [name for name in inputs if name in given],
        "given_rows": own_rows or None,
        "generated_inputs": [name for name in inputs if name not in given],
        "outputs": {name: item.describe() for name, item in differences.items()},
    }


def print_errors(errors: Mapping[str, Any], precision: str) -> None:
    source = "your inputs" if errors["given_inputs"] else "generated inputs"
    if errors["given_rows"]:
        source = f"{errors['given_rows']:,} row(s) of {source}"
    click.echo(f"\nError of {precision} against float32, on {source}:")
    header = ["output", "cosine", "max absolute", "max relative", "agreement", ""]
    echo_table([header, *([name, *_cells(item)] for name, item in errors["outputs"].items())], 2)
    if errors["generated_inputs"]:
        click.echo(
            f"The input {printable(list_names(errors['generated_inputs']))} holds random floats, "
            "zeros or empty strings. Give files of real inputs to see the error that matters."
        )


def _cells(item: Mapping[str, Any]) -> list[str]:
    if "shapes_differ" in item:
        return ["", "", "", "", "the shapes differ"]
    if "agreement" in item:
        return ["", "", "", f"{item['agreement']:.2%}", ""]
    relative, count = item["max_relative_error"], item["non_finite_differences"]
    return [
        f"{item['cosine']:.6f}",
        f"{item['max_absolute_error']:.3g}",
        "" if relative is None else f"{relative:.3g}",
        "",
        f"{count:,} NaNs or infinities differ" if count else "",
    ]
