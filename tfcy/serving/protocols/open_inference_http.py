"""The Open Inference Protocol over HTTP: inference in JSON or binary, and Triton's extensions."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from tfcy._tables.matching import json_values
from tfcy._tensor import Tensor
from tfcy.errors import InvalidArgumentError
from tfcy.serving.budget import Reservation
from tfcy.serving.metrics import Metrics
from tfcy.serving.protocols import json_arrays, json_text, json_writing, tensors
from tfcy.serving.protocols import open_inference as v2
from tfcy.serving.protocols import open_inference_extensions as extensions
from tfcy.serving.protocols.request import size_in_bytes
from tfcy.serving.protocols.routes import Route
from tfcy.serving.repository.repository import Repository
from tfcy.serving.repository.servable import Servable
from tfcy.specs import TensorSpec

_HEADER_LENGTH = "inference-header-content-length"
_KINDS = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "true or false",
    int: "an integer",
}
# Triton's JSON spells out the fields that have their default values, and clients look these up.
_CONFIG_DEFAULTS: dict[str, Any] = {
    "batch_input": [],
    "batch_output": [],
    "instance_group": [],
    "parameters": {},
}
_INPUT_DEFAULTS = {"format": "FORMAT_NONE", "is_shape_tensor": False, "allow_ragged_batch": False}
_OUTPUT_DEFAULTS = {"label_filename": "", "is_shape_tensor": False}
_STATISTICS_DEFAULTS: dict[str, Any] = {"response_stats": {}, "memory_usage": []}


async def describe(repository: Repository, metrics: Metrics, route: Route, body: bytes) -> Any:
    """Return the JSON value that answers a route of Triton's extensions."""
    name, version, _, method = route
    if method == "config":
        config = await extensions.model_config(repository, name, version)
        config["input"] = [item | _INPUT_DEFAULTS for item in config["input"]]
        config["output"] = [item | _OUTPUT_DEFAULTS for item in config["output"]]
        return config | _CONFIG_DEFAULTS
    if method == "stats":
        entries = await extensions.model_statistics(repository, metrics, name, version)
        return {"model_stats": [entry | _STATISTICS_DEFAULTS for entry in entries]}
    if method == "index":
        if len(body) >= json_text.SHORT_TEXT:
            raise InvalidArgumentError("the body is too long for a request of the index")
        document = json_text.parse_with_arrays(body) if body else {}
        return extensions.repository_index(repository, _get(document, "ready", bool, False))
    raise extensions.refusal(method)


async def infer(
    servable: Servable, body: bytes, reservation: Reservation, headers: Any
) -> tuple[list[tuple[str, str]], bytes]:
    """Answer an inference request, and return the answer's headers and body."""
    document, inputs = await _read_body(servable, body, reservation, headers)
    parameters = _parameters(document)
    is_binary = _get(parameters, "binary_data_output", bool, False)
    wanted = [
        (_get(item, "name", str), _get(_parameters(item), "binary_data", bool, is_binary))
        for item in _objects(document, "outputs", [])
    ]
    answer = {"model_name": servable.name, "model_version": str(servable.version)}
    if document.get("id") is not None:
        answer["id"] = reservation.request_id = _get(document, "id", str)
    signature_name = _get(parameters, "signature_name", str, "")
    outputs = await v2.run(
        servable, signature_name, inputs, [name for name, _ in wanted], reservation
    )
    binary = dict(wanted) or dict.fromkeys(outputs, is_binary)
    return await reservation.work(size_in_bytes(outputs), _write, answer, outputs, binary)


async def _read_body(
    servable: Servable, body: bytes, reservation: Reservation, headers: Any
) -> tuple[dict[str, Any], list[v2.Input]]:
    if (length := _json_length(body, headers)) is None:
        return {"parameters": {"binary_data_output": True}}, [_raw_input(servable, body)]
    text, raw = body[:length], memoryview(body)[length:]
    if length < json_text.SHORT_TEXT:
        return _with_inputs(json_text.parse_with_arrays(text), raw)
    marked, arrays = await json_text.extract_arrays(text, reservation)
    return await reservation.work(
        len(marked), lambda: _with_inputs(json_text.parse_marked(text, marked, arrays), raw)
    )


def _json_length(body: bytes, headers: Any) -> int | None:
    """Return the length of the JSON before the binary data, or None for a raw request."""
    if not (length := headers.get(_HEADER_LENGTH)):
        return len(body)
    is_number = length.isascii() and length.isdigit() and len(length) < 20
    if not is_number or int(length) > len(body):
        raise InvalidArgumentError(
            f"{_HEADER_LENGTH} must be from 0 to the body's {len(body)} bytes"
        )
    return int(length) or None


def _raw_input(servable: Servable, body: bytes) -> v2.Input:
    """Return the input of a raw request, whose body is the bytes of the model's only input."""
    specs = servable.signature("").inputs
    described = list(v2.describe(specs))
    if len(described) != 1:
        raise InvalidArgumentError(
            f"a raw binary request is for a model with one input, but this has {len(described)}"
        )
    name, datatype, shape = (described[0][key] for key in ("name", "datatype", "shape"))
    if datatype == "BYTES":  # The body is one string, without its length.
        shape = [abs(size) for size in shape]
        if math.prod(shape) != 1:
            raise InvalidArgumentError(f"input {name!r}: a raw binary request holds one string")
        return v2.Input(name, datatype, shape, None, lambda dtype: np.array(body, dtype))
    if shape.count(-1) > 1 and shape[0] == -1:  # The request is then one row of a batch.
        shape[0] = 1
    if shape.count(-1) > 1:
        raise InvalidArgumentError(
            f"input {name!r}: the size of a raw binary request does not tell its shape, because "
            "a row has several unknown sizes"
        )
    if -1 in shape:  # If the bytes do not divide evenly, decoding refuses them.
        known_bytes = -math.prod(shape) * specs[name].dtype.itemsize
        shape[shape.index(-1)] = len(body) // known_bytes if known_bytes else 0
    return v2.Input(name, datatype, shape, body, None)


def _get(item: dict[str, Any], key: str, kind: type, default: Any = None) -> Any:
    """Return a member of an object, and check its type. Without a default, it is required."""
    value = item.get(key)
    if value is None:
        value = default
    elif isinstance(value, np.ndarray):
        tensors.check_count(value.flat, f"numbers in {key!r}")
        value = value.tolist()
    if type(value) is not kind:
        raise InvalidArgumentError(f"{key!r} must be {_KINDS[kind]}")
    return value


def _objects(item: dict[str, Any], key: str, default: Any = None) -> list[dict[str, Any]]:
    objects: list[Any] = _get(item, key, list, default)
    tensors.check_count(objects, key)
    if not all(type(entry) is dict for entry in objects):
        raise InvalidArgumentError(f"{key!r} must be a list of objects")
    return objects


def _parameters(item: dict[str, Any]) -> dict[str, Any]:
    parameters: dict[str, Any] = _get(item, "parameters", dict, {})
    v2.check_parameters(parameters, _is_set)
    return parameters


def _is_set(value: Any) -> bool:
    return isinstance(value, np.ndarray) or bool(value)


def _with_inputs(
    document: dict[str, Any], raw: memoryview
) -> tuple[dict[str, Any], list[v2.Input]]:
    """Return a request and its inputs, each of which has its part of the binary data."""
    inputs = []
    used = 0
    for item in _objects(document, "inputs"):
        name = _get(item, "name", str)
        shape = _get(item, "shape", list)
        parameters = _parameters(item)
        if not all(type(size) is int for size in shape):
            raise InvalidArgumentError(f"input {name!r}: the shape must be a list of integers")
        if ("binary_data_size" in parameters) == (item.get("data") is not None):
            raise InvalidArgumentError(f"input {name!r} must have one of data and binary_data_size")
        size = _get(parameters, "binary_data_size", int, 0)
        own = None
        if "binary_data_size" in parameters:
            own = raw[used : used + size]
            used += size
            if size < 0 or len(own) < size:
                raise InvalidArgumentError(f"input {name!r}: the body lacks its {size} bytes")
        read_values = partial(_values, item.get("data"))
        inputs.append(v2.Input(name, item.get("datatype"), shape, own, read_values))
    if used < len(raw):
        raise InvalidArgumentError(f"the body has {len(raw) - used} bytes that are no input's")
    return document, inputs


def _values(data: Any, dtype: np.dtype[Any]) -> v2.Array:
    json_text.check_kinds(data)
    values = json_values.decode(data, TensorSpec(None, dtype))
    if dtype.char == "f":
        json_arrays.overflow_as_float32(values)
    try:
        return values if values.dtype == dtype else Tensor(values, dtype).numpy()
    except InvalidArgumentError as error:
        raise InvalidArgumentError(error.message.removeprefix("Tensor: ")) from None


def _write(
    answer: dict[str, Any], outputs: dict[str, v2.Array], binary: dict[str, bool]
) -> tuple[list[tuple[str, str]], bytes]:
    described, raw = [], []
    for name, array in outputs.items():
        item = {"name": name, "datatype": v2.datatype_of(name, array), "shape": array.shape}
        if binary[name]:
            pieces = v2.raw_pieces(array)
            item["parameters"] = {"binary_data_size": sum(map(len, pieces))}
            raw += pieces
        else:
            if array.dtype.hasobject:
                _check_text(name, array)
            item["data"] = json_writing.as_json_value(array.reshape(-1))
        described.append(item)
    text = json_writing.dump({**answer, "outputs": described})
    if not raw:
        return [("content-type", "application/json")], text
    headers = [("content-type", "application/octet-stream"), (_HEADER_LENGTH, str(len(text)))]
    return headers, b"".join([text, *raw])


def _check_text(name: str, strings: v2.Array) -> None:
    try:
        for item in strings.flat:
            item.decode()
    except UnicodeDecodeError:
        raise InvalidArgumentError(
            f"output {name!r} is not UTF-8; ask for it as binary_data"
        ) from None
