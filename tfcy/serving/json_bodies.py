"""The JSON bodies of TensorFlow Serving's REST requests and answers."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from google.protobuf import json_format

from tfcy._messages import list_names
from tfcy._values.convert import check_cast
from tfcy.errors import InvalidArgumentError
from tfcy.models import json_values
from tfcy.serving import messages
from tfcy.specs import TensorSpec

_FEATURE_LISTS = {bytes: "bytes_list", float: "float_list", int: "int64_list"}


def parse(body: bytes) -> dict[str, Any]:
    document = _parse_if_plain(body)
    if document is None:
        document = json_values.parse(body)
    if not isinstance(document, dict):
        raise InvalidArgumentError("the body must be a JSON object")
    name = document.setdefault("signature_name", "")
    if not isinstance(name, str) or (not name.isascii() and not name.isprintable()):
        raise InvalidArgumentError("signature_name must be a string of text")
    return document


def _parse_if_plain(body: bytes) -> dict[str, Any] | None:
    """orjson is several times faster, but refuses NaN and hides a repeated key."""
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        return None
    if type(document) is not dict:
        return None
    uncounted = body.count(b":") - len(document)  # each key in the text has a colon
    if uncounted:
        values = document.get("instances") or [document.get("inputs")]
        if type(values) is list:
            uncounted -= sum(len(item) for item in values if type(item) is dict)
    return None if uncounted else document


def read_inputs(
    document: dict[str, Any], specs: Mapping[str, TensorSpec], may_hold_bools: bool
) -> dict[str, Any]:
    if ("instances" in document) == ("inputs" in document):
        raise InvalidArgumentError("the body must have exactly one of 'instances' and 'inputs'")
    if "inputs" in document:
        given = document["inputs"]
        if json_values.is_named(given):
            columns = {key: given[key] for key in specs if key in given}
            return json_values.decode_all(columns, specs, may_hold_bools)
    else:
        given = document["instances"]
        if not isinstance(given, list) or not given:
            raise InvalidArgumentError("'instances' must be a list with at least one row")
        if json_values.is_named(given[0]):
            return json_values.decode_all(json_values.rows_to_columns(given), specs, may_hold_bools)
    if len(specs) != 1:
        raise InvalidArgumentError(
            f"the values have no name, but the signature's inputs are {list_names(specs)}"
        )
    return json_values.decode_all(dict.fromkeys(specs, given), specs, may_hold_bools)


def write_outputs(outputs: dict[str, Any], as_rows: bool) -> bytes:
    if as_rows:
        _check_rows(outputs)
    columns = {k: json_values.encode(v, k.endswith("_bytes")) for k, v in outputs.items()}
    answer: Any = columns
    if len(columns) == 1:
        [answer] = columns.values()
    elif as_rows:
        answer = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
    document = {"predictions" if as_rows else "outputs": answer}
    body = orjson.dumps(document)
    return _dumps(document) if b"null" in body else body  # which orjson writes for NaN


def _check_rows(outputs: dict[str, Any]) -> None:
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


def read_examples(document: dict[str, Any]) -> Any:
    """Return the request of a classification or a regression, whose fields are the same."""
    examples = document.get("examples")
    if not isinstance(examples, list) or not examples:
        raise InvalidArgumentError("'examples' must be a list with at least one example")
    request = messages.ClassificationRequest()
    request.model_spec.signature_name = document["signature_name"]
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
            if kinds == {"float_list"}:
                check_cast(np.array(values), np.dtype(np.float32))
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


def write_classes(response: Any) -> bytes:
    rows = response.result.classifications
    return _dumps({"results": [[[c.label, c.score] for c in row.classes] for row in rows]})


def write_regressions(response: Any) -> bytes:
    return _dumps({"results": [item.value for item in response.result.regressions]})


def write_status(response: Any) -> bytes:
    return _dumps(_as_dict(response))


def write_metadata(name: str, version: int, signature_defs: Any) -> bytes:
    spec = {"name": name, "signature_name": "", "version": str(version)}
    return _dumps({"model_spec": spec, "metadata": {"signature_def": _as_dict(signature_defs)}})


def write_error(message: str) -> bytes:
    return _dumps({"error": message})


def _as_dict(message: Any) -> Any:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _dumps(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()
