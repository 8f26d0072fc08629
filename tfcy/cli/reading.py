"""Reads a call's inputs from .npy, .npz and JSON files, which it tells apart by content."""

from __future__ import annotations

import codecs
import io
import re
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfcy._formats import sources
from tfcy._messages import list_names
from tfcy._tables.formats import exact_json, paths
from tfcy._tables.matching import json_values
from tfcy._tables.matching.column_rule import fold
from tfcy._values import composite
from tfcy.errors import InvalidArgumentError, OpError, _in_context
from tfcy.models.signature import Signature

_DAMAGED = (
    ValueError,
    EOFError,
    OverflowError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)


class Rows(dict[str, list[Any]]):
    """The columns of a JSON document whose rows are objects. The values are not decoded yet."""


def read_inputs(arguments: Iterable[str], signature: Signature) -> dict[str, Any]:
    """Return the inputs of a call. Each argument is FILE, NAME=FILE, or '-' for stdin."""
    return as_arrays(read_files(arguments, signature), signature)


def as_arrays(values: dict[str, Any], signature: Signature) -> dict[str, Any]:
    """Decode `Rows`, or make a column of each vector that is given for an input of (None, 1)."""
    if isinstance(values, Rows):
        return json_values.decode_all(values, signature.inputs)
    for key, spec in signature.inputs.items():
        value = values.get(key)
        if isinstance(value, np.ndarray) and value.ndim == 1 and spec.shape == (None, 1):
            values[key] = value[:, None]
    return values


def read_files(
    arguments: Iterable[str],
    signature: Signature,
    as_table: bool = False,
    output: Path | None = None,
) -> dict[str, Any]:
    """Return `Rows` for a single file of named rows, and otherwise values that a call takes.

    With `as_table`, a key that a row lacks is a null, named lists are `Rows` too, and a number that
    a float would round is a `Decimal`. None of the files may be the `output`.
    """
    inputs: dict[str, Any] = {}
    arguments = list(arguments)
    for argument in arguments:
        name, file = split_name(argument, signature)
        paths.check_not_replaced(
            Path("/dev/stdin") if file == "-" else sources.as_path(file), output
        )
        try:
            found = _read(file, name, signature, as_table)
            if isinstance(found, Rows) and len(arguments) == 1:
                return found
            found = as_arrays(found, signature)
        except OpError as error:
            raise _in_context(error, file) from None
        if twice := found.keys() & inputs.keys():
            raise InvalidArgumentError(f"the input {list_names(sorted(twice))} is given twice")
        inputs.update(found)
    return composite.gather_parts(inputs, signature.inputs)


def split_name(argument: str, signature: Signature) -> tuple[str | None, str]:
    """Split NAME=FILE, in which both parts may hold '='. The name is None if there is none."""
    known = (name for name in signature.inputs if argument.startswith(f"{name}="))
    name = max(known, key=len, default=argument.partition("=")[0])
    if name == argument or Path(argument).exists():
        return None, argument
    return name, argument[len(name) + 1 :]


def _read(file: str, name: str | None, signature: Signature, as_table: bool) -> dict[str, Any]:
    path = sources.as_path(file)
    is_regular_file = file != "-" and path.is_file()
    stream: IO[bytes]
    if is_regular_file:
        stream = path.open("rb")
    else:  # A pipe cannot seek, so it is read whole.
        stream = io.BytesIO(sys.stdin.buffer.read() if file == "-" else path.read_bytes())
    with stream:
        head = stream.read(6)
        stream.seek(0)
        if head.startswith(b"\x80"):
            raise InvalidArgumentError("it is a pickle, which could run code; save it with np.save")
        if head.startswith(b"PK"):
            with _explaining_numpy_errors(), np.load(stream) as archive:
                return _from_archive(archive, name, signature)
        if head.startswith(b"\x93NUMPY"):
            with _explaining_numpy_errors():
                array = np.load(path, mmap_mode="r") if is_regular_file else np.load(stream)
            return {name or _only_input(signature): array}
        data = stream.read()
    by_line = path.suffix.lower() in (".jsonl", ".ndjson") or not data.strip()
    document = _parse_json(data, by_line, exact_json.parse_number if as_table else None)
    if not by_line and b"\n" not in data.strip() and _is_one_row(document, name, signature):
        document = [document]
    return _from_json(document, name, signature, as_table)


@contextmanager
def _explaining_numpy_errors() -> Iterator[None]:
    try:
        yield
    except OpError:
        raise
    except _DAMAGED as error:
        if re.search("[Oo]bject", str(error)):
            raise InvalidArgumentError(
                "it holds Python objects, and unpickling them could run code. Save strings "
                "with dtype 'U' or 'S', or use JSON."
            ) from None
        raise InvalidArgumentError(f"it is truncated or damaged: {error}") from None


def _from_archive(
    archive: Mapping[str, Any], name: str | None, signature: Signature
) -> dict[str, Any]:
    keys = list(archive)
    if name is None:
        return {_only_input(signature): archive["arr_0"]} if keys == ["arr_0"] else dict(archive)
    if len(keys) != 1 and name not in keys:
        raise InvalidArgumentError(f"it has no array {name!r}, but {list_names(keys)}")
    return {name: archive[name if name in keys else keys[0]]}


def _only_input(signature: Signature) -> str:
    required = signature._required_inputs()
    if len(required) != 1:
        raise InvalidArgumentError(
            f"say which input it is, as NAME=FILE; the inputs are {list_names(signature.inputs)}"
        )
    return required[0]


def _is_one_row(document: Any, name: str | None, signature: Signature) -> bool:
    """Tell whether a line of JSON is a single row, whose values lack the batch dimension."""
    if name is not None or not json_values.is_named(document):
        required = signature._required_inputs()
        if not name and len(required) != 1:
            return False
        document = {name or required[0]: document}
    is_given_in_parts = any(
        f"{key}_1" in document and composite.guess_composite_spec(key, signature.inputs)
        for key in document
    )
    named = signature.inputs if is_given_in_parts else signature._column_rule().column_names()
    shapes = {fold(key): spec.shape for key, spec in named.items()}
    if any(fold(key) in shapes for key in document):
        return any(_is_row_value(value, shapes.get(fold(key))) for key, value in document.items())
    # No key names an input, so the keys may be the features of one row of a matrix.
    if not document or not document.keys().isdisjoint(("signature_name", "inputs", "instances")):
        return False
    return not any(isinstance(value, list | dict) for value in document.values())


def _is_row_value(value: Any, shape: tuple[int | None, ...] | None) -> bool:
    """Tell whether a value is clearly one row of an input of this shape."""
    if not shape:
        return False
    depth = 0
    first = value
    while isinstance(first, list):
        depth += 1
        first = first[0] if first else None
    if json_values.is_named(first) or (value == [] and shape[1:] != (None,)):
        return False
    if depth == 1 and shape == (None, 1) and len(value) > 1:  # It is a column of scalars.
        return False
    return depth == len(shape) - 1 or (not depth and shape[1:] == (1,))


def _from_json(
    document: Any, name: str | None, signature: Signature, as_table: bool
) -> dict[str, Any]:
    """Return the inputs in a JSON document, which may be a request for TensorFlow Serving."""
    if name is not None:
        return json_values.decode_all({name: document}, signature.inputs)
    if json_values.is_named(document) and "signature_name" not in signature.inputs:
        wanted = document.pop("signature_name", signature.name)
        if wanted and wanted != signature.name:
            raise InvalidArgumentError(f"it is meant for --signature {wanted!r}")
    if json_values.is_named(document) and len(document) == 1:
        [(key, inner)] = document.items()
        if key in ("instances", "inputs") and key not in signature.inputs:
            document = inner
    if document == []:
        return Rows({key: [] for key in signature._required_inputs()})
    if isinstance(document, list) and json_values.is_named(document[0]):
        if as_table and all(isinstance(row, dict) for row in document):
            keys = dict.fromkeys(key for row in document for key in row)
            document = [{**keys, **row} for row in document]
        return Rows(json_values.rows_to_columns(document))
    if not json_values.is_named(document):
        document = {_only_input(signature): document}
    if as_table and all(isinstance(value, list) for value in document.values()):
        return Rows(document)
    return json_values.decode_all(document, signature.inputs)


def _parse_json(data: bytes, by_line: bool, parse_float: Callable[[str], Any] | None) -> Any:
    """Parse JSON Lines if `by_line` is set or one document does not take all the text."""
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
    try:
        if not by_line:
            return json_values.parse(data, parse_float)
    except InvalidArgumentError as error:
        if "Extra data" not in str(error) or len(lines) == 1:
            raise InvalidArgumentError(f"it is no .npy or .npz file, and {error}") from None
    rows = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            rows.append(json_values.parse(line, parse_float))
        except InvalidArgumentError as error:
            raise _in_context(error, f"line {number}") from None
    return rows
