"""Reads and writes the JSON bodies of TensorFlow Serving's REST API."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from google.protobuf import json_format

from tfcy._messages import list_names
from tfcy._tables.matching import json_values
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.serving import messages
from tfcy.serving.budget import Reservation
from tfcy.serving.protocols import (
    inference,
    json_arrays,
    json_text,
    json_writing,
    parsed_size,
    tensors,
)
from tfcy.serving.protocols.request import Request, size_in_bytes
from tfcy.serving.repository.servable import Servable
from tfcy.serving.work_threads import LARGE_BYTES
from tfcy.specs import TensorSpec

Array = np.ndarray[Any, Any]

_U, _L = b"ul"  # In any encoding, 'true' has the first of these bytes and 'false' the second.
# The bodies that hold one array and nothing else, as `extract` leaves them. They need no parser.
# Each maps to whether its array is 'instances'.
PLAIN_BODIES = {
    json_arrays.extract(b'{"%b":%b[0]}%b' % (key, space, end))[0]: key == b"instances"
    for key in (b"instances", b"inputs")
    for space in (b"", b" ")
    for end in (b"", b"\n")
}
_WRONG_KINDS = {"O": "if", "i": "f", "u": "f"}  # of parsed arrays, by the kind of their input
_FEATURE_LISTS = {bytes: "bytes_list", float: "float_list", int: "int64_list"}


async def predict(servable: Servable, body: bytes, reservation: Reservation) -> bytes:
    text, arrays = await json_text.extract_arrays(body, reservation)
    queue = servable.existing_queue("")
    as_rows = PLAIN_BODIES.get(text) if arrays else None
    if as_rows is not None and queue is not None and queue.only_float_input is not None:
        key, itemsize = queue.only_float_input
        inputs = {key: arrays[0]}
        nbytes = arrays[0].size * itemsize
        if itemsize == 4:
            json_arrays.overflow_as_float32(arrays[0])
    else:
        name, as_rows, inputs = await reservation.work(
            len(body), _read_prediction, servable, body, text, arrays, reservation
        )
        queue = await servable.find_queue(name)
        nbytes = _tensor_bytes(inputs, queue.inputs, len(body))
    reservation.add_tensors(nbytes)
    outputs = await Request(queue, inputs, as_rows).run(reservation)
    if (nbytes := size_in_bytes(outputs)) < LARGE_BYTES:
        return write_outputs(outputs, as_rows)
    return await reservation.work(nbytes, write_outputs, outputs, as_rows)


def _read_prediction(
    servable: Servable, body: bytes, text: bytes, arrays: list[Array], reservation: Reservation
) -> tuple[str, bool, dict[str, Any]]:
    """Return the signature's name, whether the inputs are given by rows, and the inputs."""
    reservation.time_left()
    document = json_text.parse_marked(body, text, arrays)
    name = _signature_name(document)
    queue = servable.existing_queue(name)
    specs = servable.signature(name).inputs if queue is None else queue.inputs
    inputs = read_inputs(document, specs, _U in text or _L in text)
    for key, value in inputs.items():
        if key in specs and specs[key].dtype.char == "f":
            while isinstance(value, tuple):  # It is sparse or ragged.
                value = value.values  # type: ignore[attr-defined]
            json_arrays.overflow_as_float32(value)
    return name, "instances" in document, inputs


def _tensor_bytes(inputs: dict[str, Any], specs: Mapping[str, TensorSpec], body_bytes: int) -> int:
    """Estimate the size of the inputs as tensors. The text of strings is at most the whole body."""
    total = 0
    for key, spec in specs.items():
        total += getattr(inputs.get(key), "size", 0) * spec.dtype.itemsize
        if spec.dtype.hasobject:
            total += body_bytes
    return total


async def classify(servable: Servable, body: bytes, reservation: Reservation) -> bytes:
    outputs, count = await _run_examples(servable, inference.CLASSIFY, body, reservation)
    nbytes = size_in_bytes(outputs) * inference.CLASS_WEIGHT
    return await reservation.work(nbytes, _write_classes, outputs, count)


async def regress(servable: Servable, body: bytes, reservation: Reservation) -> bytes:
    outputs, count = await _run_examples(servable, inference.REGRESS, body, reservation)
    values = inference.regressions(outputs, count)
    document = {"results": json_writing.as_json_value(values)}
    return await reservation.work(values.nbytes, json_writing.dump, document)


async def _run_examples(
    servable: Servable, method: str, body: bytes, reservation: Reservation
) -> tuple[dict[str, Any], int]:
    """Return the outputs for a body of examples, and the number of those."""
    reservation.expect_parsed(await reservation.work(len(body), parsed_size.of_json, body))
    request = await reservation.work(len(body), read_examples, body)
    name = request.model_spec.signature_name
    examples = await inference.serialize(request.input, reservation)
    _, outputs = await inference.run_examples(servable, name, method, examples, reservation)
    return outputs, len(examples)


def _write_classes(outputs: dict[str, Any], count: int) -> bytes:
    labels, scores = inference.classes(outputs, count)
    weight = 2 * json_writing.OBJECT_WEIGHT

    def pairs(row: int, some: slice) -> list[Any]:
        texts = map(inference.label_text, labels[row, some])
        return list(zip(texts, scores[row, some], strict=True))

    def rows(some: slice) -> list[Any]:
        width = scores.shape[1]
        return [
            json_writing.as_list(width, width * weight, partial(pairs, row))
            for row in range(count)[some]
        ]

    results = json_writing.as_list(count, (count + scores.size) * weight, rows)
    return json_writing.dump({"results": results})


def _signature_name(document: dict[str, Any]) -> str:
    name = document.get("signature_name", "")
    if not isinstance(name, str) or (not name.isascii() and not name.isprintable()):
        raise InvalidArgumentError("signature_name must be a string of text")
    return name


def read_inputs(
    document: dict[str, Any], specs: Mapping[str, TensorSpec], may_hold_bools: bool
) -> dict[str, Any]:
    """Decode a prediction's inputs, given by rows as 'instances' or whole as 'inputs'."""
    if ("instances" in document) == ("inputs" in document):
        raise InvalidArgumentError("the body must have exactly one of 'instances' and 'inputs'")
    if "inputs" in document:
        given = document["inputs"]
        if json_values.is_named(given):
            columns = {key: given[key] for key in specs if key in given}
            return _decode_all(columns, specs, may_hold_bools)
    else:
        given = document["instances"]
        if not isinstance(given, list | np.ndarray) or not len(given):
            raise InvalidArgumentError("'instances' must be a list with at least one row")
        if json_values.is_named(given[0]):
            tensors.check_count(given[0], "inputs")
            columns = json_values.rows_to_columns(list(given))
            for key in columns.keys() & specs.keys():
                _check_array_rows(key, columns[key], specs[key])
            return _decode_all(columns, specs, may_hold_bools)
    if len(specs) != 1:
        raise InvalidArgumentError(
            f"the values have no name, but the signature's inputs are {list_names(specs)}"
        )
    return _decode_all(dict.fromkeys(specs, given), specs, may_hold_bools)


def _check_array_rows(key: str, rows: list[Any], spec: TensorSpec) -> None:
    """Refuse numbers of the wrong kind by one row. A list of rows would become an object each."""
    wrong_kinds = _WRONG_KINDS.get(spec.dtype.kind)
    if wrong_kinds and np.ndarray in map(type, rows):
        for row in rows:
            if type(row) is np.ndarray and row.dtype.kind in wrong_kinds and row.size:
                json_values.decode_all({key: row}, {key: spec})


def _decode_all(
    columns: dict[str, Any], specs: Mapping[str, TensorSpec], may_hold_bools: bool
) -> dict[str, Any]:
    for key, column in columns.items():
        try:
            json_text.check_kinds(column)
        except InvalidArgumentError as error:
            raise _in_context(error, f"input {key!r}") from None
    return json_values.decode_all(columns, specs, may_hold_bools)


def write_outputs(outputs: dict[str, Any], as_rows: bool) -> bytes:
    if as_rows:
        _check_rows(outputs)
    answer: Any
    if as_rows and len(outputs) > 1:
        answer = _as_rows(outputs)
    else:
        answer = _as_columns(outputs)
        if len(answer) == 1:
            [answer] = answer.values()
    return json_writing.dump({"predictions" if as_rows else "outputs": answer})


def _as_columns(outputs: dict[str, Any]) -> dict[str, Any]:
    return {k: json_writing.as_json_value(v, k.endswith("_bytes")) for k, v in outputs.items()}


def _as_rows(outputs: dict[str, Array]) -> Any:
    def rows(some: slice) -> list[dict[str, Any]]:
        parts = {key: value[some] for key, value in outputs.items()}
        if len(range(count)[some]) == 1:  # The row may be long by itself.
            return [_as_columns({key: part[0, ...] for key, part in parts.items()})]
        columns = _as_columns(parts)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    count, weight = len(next(iter(outputs.values()))), 0
    for value in outputs.values():
        weight += json_writing.weight_of(value) + count * json_writing.OBJECT_WEIGHT
    return json_writing.as_list(count, weight, rows)


def _check_rows(outputs: dict[str, Any]) -> None:
    """Check that the outputs can be written by rows, as the answer to 'instances' is."""
    rows = None
    for key, value in outputs.items():
        if not getattr(value, "ndim", 0):
            raise InvalidArgumentError(
                f"output {key!r} has no rows; send 'inputs' in place of 'instances'"
            )
        if rows not in (None, len(value)):
            raise InvalidArgumentError(
                f"output {key!r} has {len(value)} rows, but another has {rows}; send 'inputs' in "
                "place of 'instances'"
            )
        rows = len(value)


def read_examples(body: bytes) -> Any:
    """Return the request of a classification or a regression, whose fields are the same."""
    document = json_text.parse(body)
    examples = document.get("examples")
    if not isinstance(examples, list) or not examples:
        raise InvalidArgumentError("'examples' must be a list with at least one example")
    request = messages.ClassificationRequest()
    request.model_spec.signature_name = _signature_name(document)
    target = request.input.example_list_with_context
    _fill_example(target.context, document.get("context", {}), "the context")
    for i, example in enumerate(examples):
        _fill_example(target.examples.add(), example, f"example {i}")
    return request


def _fill_example(example: Any, features: Any, subject: str) -> None:
    if not isinstance(features, dict):
        raise InvalidArgumentError(f"{subject} must be an object of features")
    for name, given in features.items():
        try:
            values = [_feature_value(v) for v in (given if isinstance(given, list) else [given])]
            kinds = {_FEATURE_LISTS.get(type(value), "") for value in values}
            if "" in kinds or len(kinds) > 1:
                raise InvalidArgumentError("its values must be all integers, floats or strings")
            feature = example.features.feature[name]
            for kind in kinds:
                getattr(feature, kind).value.extend(values)
        except ValueError as error:
            raise InvalidArgumentError(f"{subject}, feature {name!r}: {error}") from None


def _feature_value(value: Any) -> Any:
    if isinstance(value, dict):
        return json_values.decode_binary(value)
    if isinstance(value, bool):
        return int(value)
    return value.encode() if isinstance(value, str) else value


def write_status(response: Any) -> bytes:
    return json_writing.dump(_as_dict(response))


def write_metadata(servable: Servable) -> bytes:
    spec = {"name": servable.name, "signature_name": "", "version": str(servable.version)}
    described = _as_dict(inference.signature_defs(servable))
    return json_writing.dump({"model_spec": spec, "metadata": {"signature_def": described}})


def _as_dict(message: Any) -> Any:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
