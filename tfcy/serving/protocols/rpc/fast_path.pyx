"""`FastPath`, which answers plain predictions without protobuf's objects.

It knows where a request goes only because the general path has answered one with the same address.
So every check of an address, and every error, is the general path's.
"""

cimport cython

cimport numpy as cnp

from tfcy._platform.clock cimport now
from tfcy.serving.budget cimport Reservation
from tfcy.serving.protocols.rpc.plain_reading cimport PlainRequest, read_plain
from tfcy.serving.protocols.rpc.plain_writing cimport infer_outputs, predict_outputs
from tfcy.serving.repository.inline_runner cimport InlineRunner

from tfcy._ir.op_effects import MAY_CHANGE
from tfcy.serving.protocols import inference, open_inference_grpc
from tfcy.serving.protocols.request import Request
from tfcy.serving.protocols.rpc import parsing
from tfcy.specs import TensorSpec

cnp.import_array()

cdef Py_ssize_t MAX_ROUTES = 256, SHORT_MESSAGE = parsing.SHORT_MESSAGE


@cython.final
cdef class FastPath:
    """Answers the messages of `parser`, if those are of `Predict` or of `ModelInfer`."""

    cdef object repository, parser
    cdef object models  # The routes hold until the repository's `models` is replaced.
    cdef dict routes
    cdef bint is_predict, is_infer

    def __cinit__(self, repository, parser):
        self.repository, self.parser, self.routes = repository, parser, {}
        self.is_predict = parser.type_name == "PredictRequest"
        self.is_infer = parser.type_name == "ModelInferRequest"

    def read(self, bytes data not None):
        """Return the content of a message, or None if it is not plain."""
        if not (self.is_predict or self.is_infer):
            return None
        if len(data) >= SHORT_MESSAGE and not self.parser.is_light(data):
            return None
        return read_plain(data, self.is_predict)

    def answer(self, PlainRequest request not None, Reservation reservation not None):
        """Return the answer's bytes, or a coroutine for the answer, or None without a route."""
        if (models := self.repository.models) is not self.models:
            self.models, self.routes = models, {}
        cdef Route route = self.routes.get(request.address)
        answer = None if route is None else route.answer(request, reservation)
        if answer is None:
            request.inputs = {}  # The general path decodes them again, and the budget has one copy.
        return answer

    def learn(self, PlainRequest request not None, message, served, Reservation reservation):
        """Remember how the general path has answered `message`, whose model was then `served`."""
        if served is None or self.repository.models.get(served.config.name) is not served:
            return
        queue = reservation.queue
        specs = [*queue.inputs.values(), *queue.signature.outputs.values()]
        # The requests of a stream must take turns at changing a model.
        if queue.signature._effects & MAY_CHANGE or set(map(type, specs)) != {TensorSpec}:
            return
        if len(self.routes) >= MAX_ROUTES:
            self.routes.clear()
        kind = PredictRoute if self.is_predict else InferRoute
        self.routes[request.address] = kind(served.versions[reservation.version], queue, message)


@cython.internal
cdef class Route:
    """The version and the queue to which an address leads. Subclasses write the answer."""

    cdef object servable, model, version, queue
    cdef list columns
    cdef InlineRunner runner  # or None

    def __cinit__(self, servable, queue, _message):
        self.servable, self.model, self.version = servable, servable.name, servable.version
        self.queue, self.columns = queue, queue.columns
        if queue.loop_runner is not None and queue.loop_runner.is_instant:
            self.runner = queue.loop_runner

    cdef object answer(self, PlainRequest request, Reservation reservation):
        reservation.model, reservation.version = self.model, self.version
        reservation.request_id = request.id
        reservation.add_tensors(request.nbytes)
        outputs = self.run_at_once(request.inputs, reservation)
        if outputs is not None:
            return self.write_plain(request, outputs) or self.write(request, outputs, reservation)
        return self._run_later(request, reservation) if self.servable.acquire() else None

    cdef dict run_at_once(self, dict inputs, Reservation reservation):
        if self.runner is None:
            return None
        for key in self.columns:
            value = inputs.get(key)
            if value is not None and (<cnp.ndarray>value).ndim == 1:  # `Request` reshapes it.
                return None
        reservation.time_left()
        cdef long long start = now()
        outputs = self.runner.run_at_once(inputs)
        reservation.run_seconds += (now() - start) / 1e9
        return outputs

    async def _run_later(self, PlainRequest request, Reservation reservation):
        with self.servable:
            outputs = await Request(self.queue, request.inputs).run(reservation)
        return self.write_plain(request, outputs) or await self.write(request, outputs, reservation)

    cdef bytes write_plain(self, PlainRequest request, dict outputs):
        """Return the answer, or None if the outputs are not plain."""
        raise NotImplementedError

    cdef object write(self, PlainRequest request, dict outputs, Reservation reservation):
        """Return the general path's coroutine for the answer."""
        raise NotImplementedError


@cython.final
@cython.internal
cdef class PredictRoute(Route):
    cdef bytes model_spec
    cdef bint as_content

    def __cinit__(self, servable, queue, _message):
        self.model_spec = inference.empty_prediction(servable, queue).SerializeToString()
        self.as_content = servable.options.tensor_content

    cdef bytes write_plain(self, PlainRequest request, dict outputs):
        cdef bytes written = predict_outputs(outputs, self.as_content)
        return None if written is None else written + self.model_spec

    cdef object write(self, PlainRequest request, dict outputs, Reservation reservation):
        return inference.write_prediction(self.servable, self.queue, outputs, reservation)


@cython.final
@cython.internal
cdef class InferRoute(Route):
    cdef bytes name_and_version
    cdef list wanted

    def __cinit__(self, servable, _queue, message):
        self.name_and_version = open_inference_grpc.empty_answer(servable).SerializeToString()
        self.wanted = [item.name for item in message.outputs]

    cdef bytes write_plain(self, PlainRequest request, dict outputs):
        cdef bytes written = infer_outputs(self.in_order(outputs), request.id)
        return None if written is None else self.name_and_version + written

    cdef object write(self, PlainRequest request, dict outputs, Reservation reservation):
        outputs = self.in_order(outputs)
        return open_inference_grpc.write_answer(self.servable, request.id, outputs, reservation)

    cdef dict in_order(self, dict outputs):
        return {name: outputs[name] for name in self.wanted} if self.wanted else outputs
