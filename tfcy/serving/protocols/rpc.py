"""The gRPC services of both protocols, for a `grpc.aio` server."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from tfcy.errors import (
    CancelledError,
    DeadlineExceededError,
    InvalidArgumentError,
    OpError,
    PermissionDeniedError,
)
from tfcy.serving import config, logs, messages
from tfcy.serving.budget import Budget, Reservation
from tfcy.serving.failures import as_op_error, fill_status, short_message
from tfcy.serving.metrics import Metrics
from tfcy.serving.protocols import inference, parsed_size
from tfcy.serving.protocols.open_inference_grpc import SERVICE, Method, OpenInference
from tfcy.serving.protocols.open_inference_streams import Failure, InferStreams
from tfcy.serving.protocols.receiving import MessageReceiver
from tfcy.serving.protocols.unread import UnreadAnswers
from tfcy.serving.repository.repository import Repository

_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
SERVICES = (f"{messages.PACKAGE}.PredictionService", f"{messages.PACKAGE}.ModelService", SERVICE)
_SHORT_MESSAGE = 8 << 10  # Whatever it holds, such a message is parsed in a moment.
_PARSED_ON_THE_LOOP = 4 << 20  # Copying this many bytes is over before a thread is worth it.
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


async def _parse_within_limits(
    data: bytes, schema: parsed_size.MessageSchema, parse: Any, reservation: Reservation
) -> Any:
    if len(data) <= _PARSED_ON_THE_LOOP:
        reservation.expect_parsed(schema.parsed_size(data))
        return await reservation.work(0, parse, data)
    reservation.expect_parsed(await asyncio.to_thread(schema.parsed_size, data))
    return await reservation.work(len(data), parse, data)


def _failure(error: OpError) -> Failure:
    return error.error_code, short_message(error)


def _set_status(context: Any, failure: Failure) -> None:
    context.set_code(_STATUS_CODES[failure[0]])
    context.set_details(failure[1])


def _log_call(call: str, code: int, context: Any, reservation: Reservation) -> None:
    metadata = dict(context.invocation_metadata() or ())
    status = _STATUS_CODES[code].name
    logs.log_access("grpc", call, status, context.peer(), metadata.get, reservation)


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
        self._receiver = MessageReceiver(budget)
        self.unread = UnreadAnswers(budget.options.timeout, socket_path)
        self._v2 = OpenInference(repository, metrics)
        self.streams = InferStreams(self._v2, budget.options, self._receiver._read, self.unread)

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
        return [
            grpc.method_handlers_generic_handler(
                service,
                {
                    method.name: self._handler(method, *methods[method.name])
                    for method in messages.POOL.FindServiceByName(service).methods
                },
            )
            for service in SERVICES
        ]

    def _handler(self, descriptor: Any, label: str, method: Method) -> Any:
        """Wrap a method in the parsing, the limits and the records that all calls share."""
        request_type = descriptor.input_type
        parse = messages.find(request_type.full_name).FromString
        schema = parsed_size.MessageSchema(request_type)
        is_probe = label in _PROBES

        async def answer(data: bytes | None, context: Any, method: Method) -> bytes | Failure:
            """Answer one request. If `data` is None, its message has yet to be received."""
            model, code = "", 0
            reservation = Reservation(self._budget, context.time_remaining())
            try:
                if data is None:
                    data = await self._receiver.receive(context)
                reservation.add(0 if is_probe else len(data))
                try:
                    if len(data) < _SHORT_MESSAGE:
                        request = parse(data)
                    else:
                        request = await _parse_within_limits(data, schema, parse, reservation)
                except (DecodeError, UnicodeDecodeError):
                    raise InvalidArgumentError(f"the bytes are no {request_type.name}") from None
                model = _model_of(request)[0]
                response = await method(request, reservation)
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
                self._metrics.record(model, "grpc", label, code, reservation)
                if self._repository.options.access_log:
                    _log_call(f"{descriptor.name} {model}", code, context, reservation)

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
