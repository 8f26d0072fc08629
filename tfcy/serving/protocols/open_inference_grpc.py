"""The Open Inference Protocol's gRPC service."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import numpy as np

from tfcy._ir.op_effects import MAY_CHANGE
from tfcy._values import tensor_protos
from tfcy._values.convert import check_cast
from tfcy.errors import InvalidArgumentError
from tfcy.serving import messages
from tfcy.serving.budget import Reservation
from tfcy.serving.metrics import Metrics
from tfcy.serving.protocols import open_inference as v2
from tfcy.serving.protocols import open_inference_extensions as extensions
from tfcy.serving.protocols import tensors, wire
from tfcy.serving.protocols.request import size_in_bytes
from tfcy.serving.repository.repository import Repository
from tfcy.serving.repository.servable import Servable
from tfcy.serving.work_threads import LARGE_BYTES

Method = Callable[[Any, Reservation], Awaitable[Any]]  # It returns a message, or its bytes.
SERVICE = "inference.GRPCInferenceService"
_REFUSED = {  # Each method comes with the extension that it needs.
    **dict.fromkeys(("RepositoryModelLoad", "RepositoryModelUnload"), "model_repository"),
    **{
        f"{memory}SharedMemory{action}": f"{memory.lower()}_shared_memory"
        for memory in ("System", "Cuda")
        for action in ("Status", "Register", "Unregister")
    },
    "TraceSetting": "trace",
    "LogSettings": "logging",
}
CONTENTS = {  # For each datatype, the field that holds its values, and that field's dtype.
    "BOOL": ("bool_contents", "?"),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", "i4")),
    "INT64": ("int64_contents", "i8"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", "u4")),
    "UINT64": ("uint64_contents", "u8"),
    "FP32": ("fp32_contents", "f4"),
    "FP64": ("fp64_contents", "f8"),
    "BYTES": ("bytes_contents", "O"),
}


def _response(method: str, **fields: Any) -> Any:
    return messages.find(f"inference.{method}Response")(**fields)


def version_of(text: str) -> int | None:
    if text and not (text.isascii() and text.isdigit() and len(text) < 20):
        raise InvalidArgumentError(f"the version must be an integer, got {text!r}")
    return int(text) if text else None


class OpenInference:
    """The methods of the service. Each takes a request message and returns a response."""

    def __init__(self, repository: Repository, metrics: Metrics) -> None:
        self._repository, self._metrics = repository, metrics

    def methods(self) -> dict[str, tuple[str, Method]]:
        """Return each method by its name, with its label in the metrics."""
        return {
            "ServerLive": ("live", self.server_live),
            "ServerReady": ("server_ready", self.server_ready),
            "ServerMetadata": ("server_metadata", self.server_metadata),
            "ModelReady": ("ready", self.model_ready),
            "ModelMetadata": ("model_metadata", self.model_metadata),
            "ModelInfer": ("infer", self.model_infer),
            "ModelStreamInfer": ("infer", self.model_infer),
            "ModelConfig": ("config", self.model_config),
            "ModelStatistics": ("stats", self.model_statistics),
            "RepositoryIndex": ("index", self.repository_index),
            **{name: (needs, partial(_refuse, needs)) for name, needs in _REFUSED.items()},
        }

    async def server_live(self, request: Any, reservation: Reservation) -> Any:
        return _response("ServerLive", live=True)

    async def server_ready(self, request: Any, reservation: Reservation) -> Any:
        return _response("ServerReady", ready=self._repository.ready)

    async def server_metadata(self, request: Any, reservation: Reservation) -> Any:
        return _response("ServerMetadata", **v2.server_metadata())

    async def model_ready(self, request: Any, reservation: Reservation) -> Any:
        is_ready = v2.is_ready(self._repository, request.name, version_of(request.version))
        return _response("ModelReady", ready=is_ready)

    async def model_metadata(self, request: Any, reservation: Reservation) -> Any:
        version = version_of(request.version)
        with self._repository.acquire(request.name, version) as servable:
            metadata = v2.model_metadata(self._repository, servable, version)
        return _response("ModelMetadata", **metadata)

    async def model_config(self, request: Any, reservation: Reservation) -> Any:
        version = version_of(request.version)
        config = await extensions.model_config(self._repository, request.name, version)
        return _response("ModelConfig", config=config)

    async def model_statistics(self, request: Any, reservation: Reservation) -> Any:
        name, version = request.name, version_of(request.version)
        entries = await extensions.model_statistics(self._repository, self._metrics, name, version)
        return _response("ModelStatistics", model_stats=entries)

    async def repository_index(self, request: Any, reservation: Reservation) -> Any:
        if request.repository_name:
            raise InvalidArgumentError("the server has one repository, which has no name")
        models = extensions.repository_index(self._repository, request.ready)
        return _response("RepositoryIndex", models=models)

    async def model_infer(
        self, request: Any, reservation: Reservation, previous: asyncio.Task[None] | None = None
    ) -> Any:
        """Run a request. If it may change the model, it waits for the `previous` of its stream."""
        reservation.request_id = request.id
        tensors.check_count(request.inputs, "inputs")
        tensors.check_count(request.outputs, "outputs")
        for item in (request, *request.inputs, *request.outputs):
            v2.check_parameters(item.parameters, _is_set)
        inputs = _inputs(request)
        chosen = request.parameters.get("signature_name")
        name = chosen.string_param if chosen else ""
        wanted = [item.name for item in request.outputs]
        version = version_of(request.model_version)
        with self._repository.acquire(request.model_name, version) as servable:
            reservation.version = servable.version
            if previous is not None and servable.signature(name)._effects & MAY_CHANGE:
                await previous
            outputs = await v2.run(servable, name, inputs, wanted, reservation)
        return await write_answer(servable, request.id, outputs, reservation)


def empty_answer(servable: Servable, request_id: str = "") -> Any:
    name, version = servable.name, str(servable.version)
    return _response("ModelInfer", model_name=name, model_version=version, id=request_id)


async def write_answer(
    servable: Servable, request_id: str, outputs: dict[str, v2.Array], reservation: Reservation
) -> Any:
    """Return the ModelInferResponse for some outputs, or its bytes."""
    response = empty_answer(servable, request_id)
    for name, array in outputs.items():
        response.outputs.add(name=name, datatype=v2.datatype_of(name, array), shape=array.shape)
    if (nbytes := size_in_bytes(outputs)) >= LARGE_BYTES:
        return await reservation.work(nbytes, _with_large_outputs, response, outputs)
    for array in outputs.values():
        response.raw_output_contents.append(b"".join(v2.raw_pieces(array)))
    return response


async def _refuse(extension: str, request: Any, reservation: Reservation) -> Any:
    raise extensions.refusal(extension)


def _is_set(parameter: Any) -> bool:
    return any(value for _, value in parameter.ListFields())


def _inputs(request: Any) -> list[v2.Input]:
    raw = request.raw_input_contents
    if not raw:
        raw = [None] * len(request.inputs)
    elif len(raw) != len(request.inputs) or any(i.contents.ListFields() for i in request.inputs):
        raise InvalidArgumentError("with raw_input_contents, every input must be in those alone")
    return [
        v2.Input(item.name, item.datatype, item.shape, data, partial(_values, item))
        for item, data in zip(request.inputs, raw, strict=True)
    ]


def _values(item: Any, dtype: np.dtype[Any]) -> v2.Array:
    if item.datatype not in CONTENTS:
        raise InvalidArgumentError(f"{item.datatype} values must be in raw_input_contents")
    name, stored = CONTENTS[item.datatype]
    for field, _ in item.contents.ListFields():
        if field.name != name:
            raise InvalidArgumentError(
                f"{item.datatype} values must be in {name}, not in {field.name}"
            )
    values = tensor_protos.read_repeated(getattr(item.contents, name), stored)
    return values if values.dtype == dtype else check_cast(values, dtype).astype(dtype)


def _with_large_outputs(response: Any, outputs: dict[str, v2.Array]) -> bytes:
    pieces = [response.SerializeToString()]
    for array in outputs.values():
        pieces += wire.field(response.DESCRIPTOR, "raw_output_contents", v2.raw_pieces(array))
    return b"".join(pieces)
