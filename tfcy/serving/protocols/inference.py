"""Answers TensorFlow Serving's request messages with one version of a model."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._messages import list_names
from tfcy._values import composite, tensor_protos
from tfcy.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from tfcy.serving import messages
from tfcy.serving.budget import Reservation
from tfcy.serving.protocols import tensors, wire
from tfcy.serving.protocols.request import Request, size_in_bytes
from tfcy.serving.repository.servable import Servable
from tfcy.serving.repository.signature_queue import SignatureQueue
from tfcy.serving.work_threads import LARGE_BYTES

Array = np.ndarray[Any, Any]

CLASSIFY, REGRESS = "tensorflow/serving/classify", "tensorflow/serving/regress"
CLASS_WEIGHT = 16  # Each score becomes objects that take this many times its bytes.
_OUTPUTS = {CLASSIFY: ("classes", "scores"), REGRESS: ("outputs",)}
_METADATA_FIELD = "signature_def"


def _fill_model_spec(spec: Any, servable: Servable, signature_name: str = "") -> None:
    spec.name, spec.version.value = servable.name, servable.version
    spec.signature_name = signature_name


async def predict(servable: Servable, request: Any, reservation: Reservation) -> bytes:
    tensors.check_count(request.output_filter, "outputs")
    queue = await servable.find_queue(request.model_spec.signature_name, request.output_filter)
    if reservation.nbytes < LARGE_BYTES:
        nbytes = tensors.decoded_size(request.inputs)
    else:
        nbytes = await reservation.work(0, tensors.decoded_size, request.inputs)
    reservation.add_tensors(nbytes)
    arrays = await reservation.work(nbytes, tensors.decode_all, request.inputs)
    outputs = await Request(queue, composite.gather_parts(arrays, queue.inputs)).run(reservation)
    return await write_prediction(servable, queue, outputs, reservation)


def empty_prediction(servable: Servable, queue: SignatureQueue) -> Any:
    response = messages.PredictResponse()
    _fill_model_spec(response.model_spec, servable, queue.signature.name)
    return response


async def write_prediction(
    servable: Servable, queue: SignatureQueue, outputs: dict[str, Any], reservation: Reservation
) -> bytes:
    response = empty_prediction(servable, queue)
    parts, as_content = composite.spread_parts(outputs), servable.options.tensor_content
    if (nbytes := size_in_bytes(parts)) >= LARGE_BYTES:
        return await reservation.work(nbytes, _with_large_outputs, response, parts, as_content)
    for key, array in parts.items():
        tensor_protos.encode(array, response.outputs[key], as_content)
    answer: bytes = response.SerializeToString()
    return answer


def _with_large_outputs(response: Any, outputs: dict[str, Array], as_content: bool) -> bytes:
    entry_type = response.DESCRIPTOR.fields_by_name["outputs"].message_type
    pieces = [response.SerializeToString()]
    for key, array in outputs.items():
        entry = wire.field(entry_type, "key", [key.encode()])
        entry += wire.field(entry_type, "value", wire.tensor_pieces(array, as_content))
        pieces += wire.field(response.DESCRIPTOR, "outputs", entry)
    return b"".join(pieces)


async def classify(servable: Servable, request: Any, reservation: Reservation) -> bytes:
    return await _answer(servable, request, CLASSIFY, messages.ClassificationResponse, reservation)


async def regress(servable: Servable, request: Any, reservation: Reservation) -> bytes:
    return await _answer(servable, request, REGRESS, messages.RegressionResponse, reservation)


async def _answer(
    servable: Servable, request: Any, method: str, response_type: Any, reservation: Reservation
) -> bytes:
    examples = await serialize(request.input, reservation)
    task = request.model_spec, method, examples
    return b"".join(await _run_task(servable, *task, response_type(), "result", reservation))


async def multi_inference(servable: Servable, request: Any, reservation: Reservation) -> bytes:
    seen = set()
    for task in request.tasks:
        if task.model_spec.name != request.tasks[0].model_spec.name:
            raise InvalidArgumentError("all tasks of a request must name the same model")
        if task.method_name not in _OUTPUTS:
            raise UnimplementedError(
                f"the method_name {task.method_name!r} is not one of {list_names(_OUTPUTS)}"
            )
        if (name := _signature_name(servable, task.model_spec.signature_name)) in seen:
            raise InvalidArgumentError(f"Duplicate evaluation of signature: {name!r}")
        seen.add(name)
    examples = await serialize(request.input, reservation)
    pieces = []
    for task in request.tasks:
        method, result = task.method_name, messages.InferenceResult()
        name = "classification_result" if method == CLASSIFY else "regression_result"
        own = await _run_task(
            servable, task.model_spec, method, examples, result, name, reservation
        )
        pieces += wire.field(messages.MultiInferenceResponse.DESCRIPTOR, "results", own)
    return b"".join(pieces)


async def metadata(servable: Servable, request: Any, reservation: Reservation) -> Any:
    tensors.check_count(request.metadata_field, "fields")
    if set(request.metadata_field) != {_METADATA_FIELD}:
        raise InvalidArgumentError(
            f"metadata_field must be {_METADATA_FIELD!r}, got {list_names(request.metadata_field)}"
        )
    response = messages.GetModelMetadataResponse()
    _fill_model_spec(response.model_spec, servable)
    response.metadata[_METADATA_FIELD].Pack(signature_defs(servable))
    return response


def signature_defs(servable: Servable) -> Any:
    signatures = servable.model.signatures
    return messages.SignatureDefMap(signature_def={k: s._definition for k, s in signatures.items()})


async def serialize(examples: Any, reservation: Reservation) -> Array:
    """Return the examples of an Input message as an array of strings, each with the context."""
    with_context = examples.example_list_with_context
    listed = examples.example_list.examples or with_context.examples
    if not listed:
        raise InvalidArgumentError("Input is empty.")
    context = await reservation.work(reservation.nbytes, with_context.context.SerializeToString)
    own_bytes = await reservation.work(reservation.nbytes, examples.ByteSize)
    nbytes = len(listed) * (len(context) + tensors.STRING_BYTES) + own_bytes
    reservation.add_tensors(nbytes)
    reservation.examples = len(listed)
    # Messages that are joined as bytes parse as their union.
    joined = (context + item.SerializeToString() for item in listed)
    return await reservation.work(nbytes, np.fromiter, joined, object, len(listed))


def _signature_name(servable: Servable, given: str) -> str:
    try:
        return servable.signature(given).name
    except FailedPreconditionError as error:  # Only Predict reports it with that code.
        raise InvalidArgumentError(str(error)) from None


async def _run_task(
    servable: Servable,
    spec: Any,
    method: str,
    examples: Array,
    response: Any,
    field: str,
    reservation: Reservation,
) -> list[bytes]:
    """Run a classification or a regression, and serialize `response` with its result in `field`."""
    name, outputs = await run_examples(servable, spec.signature_name, method, examples, reservation)
    _fill_model_spec(response.model_spec, servable, name)
    write = _write_classes if method == CLASSIFY else _write_regressions
    nbytes = size_in_bytes(outputs) * CLASS_WEIGHT
    result = await reservation.work(nbytes, write, outputs, len(examples))
    return [response.SerializeToString(), *wire.field(response.DESCRIPTOR, field, result)]


async def run_examples(
    servable: Servable, signature_name: str, method: str, examples: Array, reservation: Reservation
) -> tuple[str, dict[str, Any]]:
    """Run a classification or a regression, and return the signature's name and the outputs."""
    name, wanted = _signature_name(servable, signature_name), _OUTPUTS[method]
    signature = servable.signature(name)
    if list(signature.inputs) != ["inputs"] or signature.outputs.keys().isdisjoint(wanted):
        raise InvalidArgumentError(
            f"signature {name!r} cannot {method.rpartition('/')[2]}: that takes the one input "
            f"'inputs' and an output of {list_names(wanted)}, but it has "
            f"{list_names(signature.inputs)} and {list_names(signature.outputs)}"
        )
    request = Request(await servable.find_queue(name), {"inputs": examples})
    return name, await request.run(reservation)


def _wrong_output(key: str, array: Any, expected: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"output {key!r} must be {expected}, got {dtypes._name(array.dtype)} of shape {array.shape}"
    )


def classes(outputs: dict[str, Any], count: int) -> tuple[Array, Array]:
    """Return the labels and the scores of a classification, with a row for each example."""
    first = outputs["classes" if "classes" in outputs else "scores"]
    shape = (count, first.shape[-1] if first.ndim else 0)
    labels = outputs.get("classes", np.broadcast_to(np.array(b"", object), shape))
    scores = outputs.get("scores", np.zeros(shape, np.float32))
    for key, array, dtype in (("classes", labels, "string"), ("scores", scores, "float32")):
        if array.shape != shape or dtypes._name(array.dtype) != dtype:
            raise _wrong_output(key, array, f"{dtype} of shape ({count}, number of classes)")
    return labels, scores


def label_text(label: bytes) -> str:
    return label.decode(errors="backslashreplace")


def regressions(outputs: dict[str, Any], count: int) -> Array:
    values: Array = outputs["outputs"]
    if values.shape not in ((count,), (count, 1)) or values.dtype != np.float32:
        raise _wrong_output("outputs", values, f"float32 of shape ({count},) or ({count}, 1)")
    return values.reshape(-1)


def _write_classes(outputs: dict[str, Any], count: int) -> list[bytes]:
    labels, scores = classes(outputs, count)
    step = max(wire.VALUES_AT_ONCE // (scores.shape[1] or 1), 1)
    pieces = []
    for start in range(0, count, step):
        some, result = slice(start, start + step), messages.ClassificationResult()
        for row in zip(labels[some].tolist(), scores[some].tolist(), strict=True):
            listed = result.classifications.add().classes
            for label, score in zip(*row, strict=True):
                listed.add(label=label_text(label), score=score)
        pieces.append(result.SerializeToString())
    return pieces


def _write_regressions(outputs: dict[str, Any], count: int) -> list[bytes]:
    result = messages.RegressionResult()
    for value in regressions(outputs, count).tolist():
        result.regressions.add(value=value)
    return [result.SerializeToString()]
