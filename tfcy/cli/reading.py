"""Reads a call's inputs from .npy, .npz and JSON files, which it tells apart by content."""

from __future__ import annotations

import codecs
import io
import re
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfcy._formats import sources
from tfcy._messages import list_names
from tfcy.errors import InvalidArgumentError, OpError, _in_context
from tfcy.models import composite, json_values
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


def read_inputs(arguments: Iterable[str], signature: Signature) -> dict[str, Any]:
    """Each argument is FILE, NAME=FILE, or '-' for standard input."""
    inputs: dict[str, Any] = {}
    for argument in arguments:
        name, file = _split(argument, signature)
        try:
            found = _read(file, name, signature)
        except OpError as error:
            raise _in_context(error, file) from None
        if twice := found.keys() & inputs.keys():
            raise InvalidArgumentError(f"the input {list_names(sorted(twice))} is given twice")
        inputs.update(found)
    return composite.gather_parts(inputs, signature.inputs)


def _split(argument: str, signature: Signature) -> tuple[str | None, str]:
    """Names and files may both hold '='."""
    known = (name for name in signature.inputs if argument.startswith(f"{name}="))
    name = max(known, key=len, default=argument.partition("=")[0])
    if name == argument or Path(argument).exists():
        return None, argument
    return name, argument[len(name) + 1 :]


def _read(file: str, name: str | None, signature: Signature) -> dict[str, Any]:
    path = sources.as_path(file)
    mappable = file != "-" and path.is_file()
    piped = b"" if mappable else sys.stdin.buffer.read() if file == "-" else path.read_bytes()
    with path.open("rb") if mappable else io.BytesIO(piped) as stream:
        head = stream.read(6)
        stream.seek(0)
        if head.startswith(b"\x80"):
            raise InvalidArgumentError("it is a pickle, which could run code; save it with np.save")
        if not head.startswith((b"\x93NUMPY", b"PK")):
            document = _parse_json(stream.read(), path.suffix in (".jsonl", ".ndjson"))
            return _from_json(document, name, signature)
        try:
            if head.startswith(b"PK"):
                with np.load(stream) as archive:
                    return _from_archive(archive, name, signature)
            array = np.load(path, mmap_mode="r") if mappable else np.load(stream)
        except OpError:
            raise
        except _DAMAGED as error:
            if re.search("[Oo]bject", str(error)):
                raise InvalidArgumentError(
                    "it holds Python objects, and unpickling them could run code. Save strings "
                    "with dtype 'U' or 'S', or use JSON."
                ) from None
            raise InvalidArgumentError(f"it is truncated or damaged: {error}") from None
    return {name or _only_input(signature): array}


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


def _from_json(document: Any, name: str | None, signature: Signature) -> dict[str, Any]:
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
    if isinstance(document, list) and document and json_values.is_named(document[0]):
        document = json_values.rows_to_columns(document)
    elif not json_values.is_named(document):
        document = {_only_input(signature): document}
    return json_values.decode_all(document, signature.inputs)


def _parse_json(data: bytes, by_line: bool) -> Any:
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
    try:
        if not by_line:
            return json_values.parse(data)
    except InvalidArgumentError as error:
        if "Extra data" not in str(error) or len(lines) == 1:
            raise InvalidArgumentError(f"it is no .npy or .npz file, and {error}") from None
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows += [json_values.parse(line)] if line.strip() else []
        except InvalidArgumentError as error:
            raise _in_context(error, f"line {number}") from None
    return rows
