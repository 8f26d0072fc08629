"""Triton's streaming inference, in which one gRPC call carries many requests and their answers."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError

from tfcy.errors import InternalError, UnavailableError
from tfcy.serving import messages
from tfcy.serving.budget import Reservation
from tfcy.serving.options import Options
from tfcy.serving.protocols import wire
from tfcy.serving.protocols.open_inference_grpc import Method, OpenInference
from tfcy.serving.protocols.rpc.unread import UnreadAnswers

Failure = tuple[int, str]
"""An error's code and its text."""
_Answer = Callable[[bytes, Any, Method], Awaitable[bytes | Failure]]

_MOST_REQUESTS = 128  # of one stream, from their reading until their answers have been sent
_FIRST_REQUESTS = 16  # The same, until an answer has shown how large answers are.
_SHUTTING_DOWN = (UnavailableError.error_code, "the server is shutting down")
_NOT_SENT = (InternalError.error_code, "an answer could not be sent")
_Head = messages.find("inference.ModelInferHead")
_Response = messages.find("inference.ModelStreamInferResponse")
# Triton marks the last answer to each request, and here every request has one answer.
_FINAL = {"triton_final_response": messages.find("inference.InferParameter")(bool_param=True)}
_FINAL_BYTES = messages.find("inference.ModelInferResponse")(parameters=_FINAL).SerializeToString()


class InferStreams:
    """The open streams of a server. `read` receives a call's next message.

    gRPC does not tell a silent client from one that is sending, so a stream always has room to
    receive one message, with no timeout. It counts in the budget once it has arrived.
    """

    def __init__(
        self,
        service: OpenInference,
        options: Options,
        read: Callable[[Any], Awaitable[Any]],
        unread: UnreadAnswers,
    ) -> None:
        self.service, self.read, self.unread = service, read, unread
        self.most_requests = min(_MOST_REQUESTS, options.max_queue)
        self.most_bytes = min(options.max_body_bytes, options.max_pending_bytes // 8)
        self._most_streams = options.max_queue
        self._open: set[_Stream] = set()
        self._is_ending = False

    async def serve(self, answer: _Answer, context: Any) -> Failure | None:
        """Serve a stream, and return the error with which it is to end, if any.

        `answer` applies a method to a message, under the limits and with the records of a call.
        """
        if self._is_ending:
            return _SHUTTING_DOWN
        if len(self._open) >= self._most_streams:
            return UnavailableError.error_code, f"{self._most_streams} streams are open; try again"
        self._open.add(stream := _Stream(self, answer, context))
        try:
            return await stream.serve()
        finally:
            self._open.remove(stream)

    def end(self) -> None:
        """End each stream once it has answered the requests that it has begun."""
        self._is_ending = True
        for stream in self._open:
            stream.stop_reading(_SHUTTING_DOWN)


class _Stream:
    """Runs a stream's requests side by side, and sends their answers in the same order.

    It reads ahead only so far, and HTTP/2's flow control then makes the client wait.
    """

    def __init__(self, streams: InferStreams, answer: _Answer, context: Any) -> None:
        self._streams, self._answer, self._context = streams, answer, context
        metadata = dict(context.invocation_metadata() or ())
        self._ends_at_error = metadata.get("triton_grpc_error") == "true"
        # The task of each request, and the size of its message.
        self._requests: deque[tuple[asyncio.Task[None], int]] = deque()
        self._request_bytes = 0
        self._answer_bytes: int | None = None  # What an answer is expected to take.
        self._failure: Failure | None = None
        self._may_write = True
        self._reader = asyncio.create_task(self._read_requests())

    async def serve(self) -> Failure | None:
        try:
            await asyncio.wait([self._reader])
            for task, _ in self._requests:
                await task
            if not self._reader.cancelled():
                self._reader.result()
            return self._failure
        finally:
            self._reader.cancel()
            for task, _ in self._requests:
                task.cancel()

    def stop_reading(self, failure: Failure) -> None:
        if self._reader.cancel() and self._may_write:
            self._failure = failure

    async def _read_requests(self) -> None:
        while isinstance(data := await self._streams.read(self._context), bytes):
            await self._wait_for_room(len(data))
            previous = self._requests[-1][0] if self._requests else None
            self._requests.append((asyncio.create_task(self._reply(data, previous)), len(data)))
            self._request_bytes += len(data)
            del data, previous  # An idle stream must not keep them.
            await self._wait_for_room(0)

    async def _wait_for_room(self, nbytes: int) -> None:
        """Wait until another request of this size may begin. One that is alone always may."""
        while self._requests:
            oldest, size = self._requests[0]
            if not oldest.done():
                if self._has_room(nbytes):
                    return
                await asyncio.wait([oldest])
            self._requests.popleft()
            self._request_bytes -= size

    def _has_room(self, nbytes: int) -> bool:
        count, streams = len(self._requests) + 1, self._streams
        if self._answer_bytes is None and count > _FIRST_REQUESTS:
            return False
        expected = self._request_bytes + nbytes + count * (self._answer_bytes or 0)
        return count <= streams.most_requests and expected <= streams.most_bytes

    async def _reply(self, data: bytes, previous: asyncio.Task[None] | None) -> None:
        try:
            result = await self._answer(data, self._context, partial(self._infer, previous))
            failure = None if isinstance(result, bytes) else result
            message = (
                _wrap_answer(result) if isinstance(result, bytes) else _wrap_error(result, data)
            )
            del data, result
            self._answer_bytes = max(len(message), (self._answer_bytes or 0) * 63 // 64)
            if previous is not None:
                await previous
            if failure and self._ends_at_error:
                self._give_up(failure)
            if self._may_write:
                self._streams.unread.watch(self._context, len(message))
                await self._context.write(message)
        except Exception:  # grpcio has several errors for a call that has ended.
            self._give_up(_NOT_SENT)

    def _give_up(self, failure: Failure) -> None:
        """End the stream without any further answers."""
        if self._may_write:
            self._may_write, self._failure = False, failure
            self._reader.cancel()

    async def _infer(
        self, previous: asyncio.Task[None] | None, request: Any, reservation: Reservation
    ) -> Any:
        return await self._streams.service.model_infer(request, reservation, previous)


def _wrap_answer(answer: bytes) -> bytes:
    return b"".join(wire.field(_Response.DESCRIPTOR, "infer_response", [answer, _FINAL_BYTES]))


def _wrap_error(failure: Failure, data: bytes) -> bytes:
    """Return the response for a request that failed, perhaps before it could be parsed whole."""
    try:
        head = _Head.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        head = _Head()
    fields = {field.name: value for field, value in head.ListFields()}
    text = failure[1] or "the request failed"  # A client takes no text for success.
    response = _Response(error_message=text, infer_response={**fields, "parameters": _FINAL})
    return response.SerializeToString()  # type: ignore[no-any-return]
