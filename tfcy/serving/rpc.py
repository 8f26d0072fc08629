"""TensorFlow Serving's two gRPC services, for a `grpc.aio` server."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from tfcy.errors import InvalidArgumentError, PermissionDeniedError
from tfcy.serving import config, inference, messages
from tfcy.serving.budget import Budget, Claim
from tfcy.serving.failures import as_op_error, fill_status, short_message
from tfcy.serving.intake import Intake
from tfcy.serving.metrics import Metrics
from tfcy.serving.repository import Repository

_Method = Callable[[Any, Claim], Awaitable[Any]]
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}


def _model_of(request: Any) -> tuple[str, int | None, str | None]:
    named = request.tasks[0] if getattr(request, "tasks", None) else request
    spec = getattr(named, "model_spec", None) or messages.ModelSpec()
    choice = spec.WhichOneof("version_choice")
    return (
        spec.name,
        spec.version.value if choice == "version" else None,
        spec.version_label if choice == "version_label" else None,
    )


class Services:
    def __init__(self, repository: Repository, budget: Budget, metrics: Metrics) -> None:
        self._repository, self._budget, self._metrics = repository, budget, metrics
        self._intake = Intake(budget)

    def handlers(self) -> list[Any]:
        infer = partial(partial, self._infer)
        services: dict[str, list[tuple[str, str, str, _Method]]] = {
            "PredictionService": [
                ("Predict", "PredictRequest", "predict", infer(inference.predict)),
                ("Classify", "ClassificationRequest", "classify", infer(inference.classify)),
                ("Regress", "RegressionRequest", "regress", infer(inference.regress)),
                (
                    "MultiInference",
                    "MultiInferenceRequest",
                    "multi",
                    infer(inference.multi_inference),
                ),
                (
                    "GetModelMetadata",
                    "GetModelMetadataRequest",
                    "metadata",
                    infer(inference.metadata),
                ),
            ],
            "ModelService": [
                ("GetModelStatus", "GetModelStatusRequest", "status", self._status),
                ("HandleReloadConfigRequest", "ReloadConfigRequest", "reload", self._reload),
            ],
        }
        return [
            grpc.method_handlers_generic_handler(
                f"{messages.PACKAGE}.{service}",
                {name: self._handler(*details) for name, *details in methods},  # type: ignore[arg-type]
            )
            for service, methods in services.items()
        ]

    def _handler(self, request_type: str, label: str, method: _Method) -> Any:
        parse = getattr(messages, request_type).FromString

        async def handle(_: object, context: Any) -> bytes:
            start = time.perf_counter()
            model, code, answer = "", 0, b""
            try:
                data = await self._intake.receive(context)
                with Claim(self._budget, context.time_remaining()) as claim:
                    claim.add(len(data))
                    try:
                        request = parse(data)
                    except (DecodeError, UnicodeDecodeError):
                        raise InvalidArgumentError(f"the bytes are no {request_type}") from None
                    model = _model_of(request)[0]
                    answer = (await method(request, claim)).SerializeToString()
            except Exception as cause:
                error = as_op_error(cause)
                context.set_code(_STATUS_CODES[code := error.error_code])
                context.set_details(short_message(error))
                del error  # it would keep the request alive, in a cycle with this frame
            self._metrics.record(model, "grpc", label, code, time.perf_counter() - start)
            return answer

        # It is the same on the wire as a unary method, whose message gRPC would read at once.
        return grpc.stream_unary_rpc_method_handler(handle)

    async def _infer(self, method: Any, request: Any, claim: Claim) -> Any:
        with self._repository.acquire(*_model_of(request)) as servable:
            return await method(servable, request, claim)

    async def _status(self, request: Any, claim: Claim) -> Any:
        return self._repository.status(*_model_of(request))

    async def _reload(self, request: Any, claim: Claim) -> Any:
        if not self._repository.options.allow_config_reload:
            raise PermissionDeniedError(
                "a configuration can load any path, so reloading needs --allow_config_reload"
            )
        await asyncio.to_thread(
            self._repository.configure, config.models_from_proto(request.config)
        )
        response = messages.ReloadConfigResponse()
        fill_status(response.status, None)
        return response
