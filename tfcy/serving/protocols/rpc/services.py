"""The gRPC services of both protocols, for a `grpc.aio` server."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc

from tfcy.errors import (
    CancelledError,
    DeadlineExceededError,
    OpError,
    PermissionDeniedError,
)
from tfcy.serving import config, logs, messages
from tfcy.serving.budget import Budget, Reservation
from tfcy.serving.failures import as_op_error, fill_status, short_message
from tfcy.serving.metrics import Metrics
from tfcy.serving.protocols import inference
from tfcy.serving.protocols.open_inference_grpc import SERVICE, Method, OpenInference
from tfcy.serving.protocols.open_inference_streams import Failure, InferStreams
from tfcy.serving.protocols.rpc.fast_path import FastPath
from tfcy.serving.protocols.rpc.gathering import Gathering
from tfcy.serving.protocols.rpc.parsing import SHORT_MESSAGE, MessageParser
from tfcy.serving.protocols.rpc.plain_reading import PlainRequest
from tfcy.serving.protocols.rpc.receiving import MessageReceiver
from tfcy.serving.protocols.rpc.unread import UnreadAnswers
from tfcy.serving.repository.repository import Repository

_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
SERVICES = (f"{messages.PACKAGE}.PredictionService", f"{messages.PACKAGE}.ModelService", SERVICE)
_PROBES = ("live", "server_ready", "ready")  # These must not wait behind large messages.


def _model_of(request: Any) -> tuple[str, int | None, str | None]:
    """Return the model's name, version and label from a request of either protocol."""
    named = request.tasks[0] if getattr(request, "tasks", None) else request
    spec = getattr(named, "model_spec", None)
    if spec is None:
        return getattr(request, "model_name", "") or getattr(request, "name", ""), None, None
    choice = spec.WhichOneof("version_choice")
    return (
        spec.name,
        spec.version.value if choice == "version" else None,
        spec.version_label if choice == "version_label" else None,
    )


def _failure(error: OpError) -> Failure:
    return error.error_code, short_message(error)


def _set_status(context: Any, failure: Failure) -> None:
    context.set_code(_STATUS_CODES[failure[0]])
    context.set_details(failure[1])


def _log_call(call: str, code: int, context: Any, reservation: Reservation) -> None:
    metadata = dict(context.invocation_metadata() or ())
    status = _STATUS_CODES[code].name
    logs.log_access("grpc", call, status, context.peer(), metadata.get, reservation)


class _ByPath(grpc.GenericRpcHandler):
    """The handlers of all services, which gRPC would otherwise ask one after another."""

    def __init__(self, handlers: dict[str, Any]) -> None:
        self._handlers = handlers

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        return self._handlers.get(handler_call_details.method)


class Services:
    """Makes the gRPC handlers of both protocols.

    `reload` applies a new configuration, and `socket_path` is the server's Unix socket, if known.
    """

    def __init__(
        self,
        repository: Repository,
        budget: Budget,
        metrics: Metrics,
        reload: Callable[[list[config.ModelConfig]], None],
        socket_path: str | None = None,
    ) -> None:
        self._repository, self._budget, self._metrics = repository, budget, metrics
        self._configure = reload
        self._receiver, self._gathering = MessageReceiver(budget), Gathering()
        self.unread = UnreadAnswers(budget.options.timeout, socket_path)
        self._v2 = OpenInference(repository, metrics)
        self.streams = InferStreams(self._v2, budget.options, self._receiver.read, self.unread)

    def handlers(self) -> list[Any]:
        methods: dict[str, tuple[str, Method]] = {  # Each comes with its label in the metrics.
            "Predict": ("predict", partial(self._infer, inference.predict)),
            "Classify": ("classify", partial(self._infer, inference.classify)),
            "Regress": ("regress", partial(self._infer, inference.regress)),
            "MultiInference": ("multi", partial(self._infer, inference.multi_inference)),
            "GetModelMetadata": ("metadata", partial(self._infer, inference.metadata)),
            "GetModelStatus": ("status", self._status),
            "HandleReloadConfigRequest": ("reload", self._reload),
            **self._v2.methods(),
        }
        handlers = {
            f"/{service}/{method.name}": self._handler(method, *methods[method.name])
            for service in SERVICES
            for method in messages.POOL.FindServiceByName(service).methods
        }
        return [_ByPath(handlers)]

    def _handler(self, descriptor: Any, label: str, method: Method) -> Any:
        """Wrap a method in the parsing, the limits and the records that all calls share."""
        parser = MessageParser(descriptor.input_type)
        repository, fast_path = self._repository, FastPath(self._repository, parser)
        is_probe = label in _PROBES

        async def answer_in_full(
            data: bytes, plain: PlainRequest | None, method: Method, reservation: Reservation
        ) -> Any:
            request = await parser.parse(data, reservation)
            reservation.model = _model_of(request)[0]
            served = repository.models.get(reservation.model)
            response = await method(request, reservation)
            if plain is not None:
                fast_path.learn(plain, request, served, reservation)
            return response

        async def answer(data: bytes | None, context: Any, method: Method) -> bytes | Failure:
            """Answer one request. If `data` is None, its message has yet to be received."""
            code = 0
            reservation = Reservation(self._budget, context.time_remaining())
            try:
                if data is None:
                    data = await self._receiver.receive(context, asyncio.current_task())
                    if len(data) < SHORT_MESSAGE and (group := self._gathering.join()):
                        await group
                reservation.add(0 if is_probe else len(data))
                plain = fast_path.read(data)
                response: Any = None if plain is None else fast_path.answer(plain, reservation)
                if response is None:
                    response = await answer_in_full(data, plain, method, reservation)
                elif not isinstance(response, bytes):
                    response = await response
                return response if type(response) is bytes else response.SerializeToString()
            except asyncio.CancelledError:  # The client has gone, or its deadline has passed.
                is_late = context.time_remaining() == 0
                code = DeadlineExceededError.error_code if is_late else CancelledError.error_code
                raise
            except Exception as cause:
                code, _ = failure = _failure(as_op_error(cause))
                return failure
            finally:
                reservation.release()
                self._metrics.record(reservation.model, "grpc", label, code, reservation)
                if repository.options.access_log:
                    _log_call(f"{descriptor.name} {reservation.model}", code, context, reservation)

        async def handle(message: Any, context: Any) -> bytes:
            result = await answer(message if is_probe else None, context, method)
            if not isinstance(result, bytes):
                _set_status(context, result)
                result = b""
            self.unread.watch(context, len(result))
            return result

        async def handle_stream(_: Any, context: Any) -> None:
            if failure := await self.streams.serve(answer, context):
                _set_status(context, failure)

        if descriptor.name == "ModelStreamInfer":
            return grpc.stream_stream_rpc_method_handler(handle_stream)
        if is_probe:
            return grpc.unary_unary_rpc_method_handler(handle)
        # gRPC reads a unary method's message at once, but a stream's only when asked to. The two
        # are the same on the wire.
        return grpc.stream_unary_rpc_method_handler(handle)

    async def _infer(self, method: Any, request: Any, reservation: Reservation) -> Any:
        with self._repository.acquire(*_model_of(request)) as servable:
            reservation.version = servable.version
            return await method(servable, request, reservation)

    async def _status(self, request: Any, reservation: Reservation) -> Any:
        return self._repository.status(*_model_of(request))

    async def _reload(self, request: Any, reservation: Reservation) -> Any:
        if not self._repository.options.allow_config_reload:
            raise PermissionDeniedError(
                "a configuration can load any path, so reloading needs --allow_config_reload"
            )
        await asyncio.to_thread(self._configure, config.models_from_proto(request.config))
        response = messages.ReloadConfigResponse()
        fill_status(response.status, None)
        return response
