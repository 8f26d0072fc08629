"""Reads the text file that fills a table, as `InitializeTableFromTextFile` does."""

from __future__ import annotations

import math
import os
import re
import struct
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfcy import dtypes
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.table import expect
from tfcy._cpu.tables import TableType
from tfcy._ir.constant import Array
from tfcy.errors import InvalidArgumentError, NotFoundError, OutOfRangeError

_LINE_NUMBER, _WHOLE_LINE = -1, -2
_INTEGER = re.compile(rb"\s*[-+]?0*\d{1,19}\s*")
_DECIMAL = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")
_MAX_DECIMAL_LENGTH = 31


class TextFile(NamedTuple):
    """A file's path, and the attributes of the op that reads it."""

    path: bytes
    key_index: int
    value_index: int
    vocab_size: int
    delimiter: bytes
    offset: int

    def read(self, table: TableType) -> tuple[Array, Array]:
        """Return the keys and the values. Raise `Unsupported` where only TensorFlow can tell."""
        columns = (self.key_index, table.key_dtype), (self.value_index, table.value_dtype)
        for index, dtype in columns:
            kinds = "iO" if index == _WHOLE_LINE else "iOf"
            fits = dtype == np.int64 if index == _LINE_NUMBER else dtype.kind in kinds
            expect(fits and index >= _WHOLE_LINE, f"it reads {dtypes._name(dtype)} from a file")
        expect(len(self.delimiter) == 1, "its delimiter is not one character")
        lines = self._lines()
        keys, values = (self._column(lines, index, dtype) for index, dtype in columns)
        return keys, values

    @property
    def _name(self) -> str:
        return repr(os.fsdecode(self.path))

    def _lines(self) -> list[bytes]:
        expect(b"://" not in self.path and b"\0" not in self.path, f"{self._name} is no local file")
        try:
            data = Path(os.fsdecode(self.path)).read_bytes()
        except FileNotFoundError:
            raise NotFoundError(f"{self._name} is missing") from None
        except OSError as error:
            raise Unsupported(f"{self._name} cannot be read ({error.strerror})") from None
        lines = data.replace(b"\r\n", b"\n").removesuffix(b"\r").split(b"\n")
        if not lines[-1]:
            lines.pop()
        expect(self.vocab_size == -1 or self.vocab_size > 0, "its vocab_size is not positive")
        if len(lines) < self.vocab_size:
            raise InvalidArgumentError(
                f"{self._name} has {len(lines)} lines, but vocab_size is {self.vocab_size}"
            )
        if not lines:
            raise OutOfRangeError(f"{self._name} is empty")
        lines = lines[: self.vocab_size] if self.vocab_size > 0 else lines
        if not all(lines):
            raise InvalidArgumentError(f"line {lines.index(b'') + 1} of {self._name} is empty")
        return lines

    def _column(self, lines: list[bytes], index: int, dtype: np.dtype[Any]) -> Array:
        if index == _LINE_NUMBER:
            return np.arange(len(lines), dtype=np.int64) + self.offset
        fields = lines
        if index != _WHOLE_LINE:
            try:
                fields = [line.split(self.delimiter)[index] for line in lines]
            except IndexError:
                raise InvalidArgumentError(
                    f"a line of {self._name} has fewer than {index + 1} columns"
                ) from None
        if dtype.hasobject:
            return np.array(fields, object)
        # TensorFlow parses a number only as far as the first NUL.
        fields = [field.partition(b"\0")[0] for field in fields]
        if dtype.kind == "f":
            return _floats(fields, dtype)
        limits = np.iinfo(dtype)
        for field in fields:
            expect(len(field) < 1000, "a number in its file is very long")
            if not (_INTEGER.fullmatch(field) and limits.min <= int(field) <= limits.max):
                raise InvalidArgumentError(f"{field[:100]!r} in {self._name} is no valid {dtype}")
        numbers = np.array(list(map(int, fields)), np.int64)
        # Of the numbers in the file, TensorFlow adds the offset to those of int32 alone.
        return (numbers + self.offset).astype(dtype) if dtype == np.int32 else numbers


def _floats(fields: list[bytes], dtype: np.dtype[Any]) -> Array:
    for field in fields:
        is_plain = len(field) <= _MAX_DECIMAL_LENGTH and _DECIMAL.fullmatch(field)
        expect(is_plain, f"{field[:100]!r} in its file is no plain decimal number")
    numbers = np.array(list(map(float if dtype == np.float64 else _for_float32, fields)))
    sizes, limits = np.abs(numbers[numbers != 0]), np.finfo(dtype)
    expect(((limits.tiny <= sizes) & (sizes <= limits.max)).all(), "a number is out of range")
    return numbers.astype(dtype)


def _for_float32(field: bytes) -> float:
    """Return a double that rounds to the float32 nearest a decimal, though it is rounded twice."""
    number = float(field)
    if struct.unpack("Q", struct.pack("d", number))[0] % 2**29 != 2**28:
        return number
    exact = Decimal(field.decode())
    if exact == Decimal.from_float(number):
        return number
    return math.nextafter(number, math.inf if exact > Decimal.from_float(number) else -math.inf)
