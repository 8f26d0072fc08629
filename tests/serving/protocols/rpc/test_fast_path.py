"""A plain request gets the answer that it would get from protobuf's own parser and writer."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

import tfcy
from tests.serving.support import (
    GRPC_INFER,
    GRPC_PREDICT,
    add_version,
    infer_request,
    predict_request,
)
from tests.support import const, floats, op, placeholder, wait_for
from tfcy.serving import ModelServer, Options, messages
from tfcy.serving.protocols import open_inference, tensors
from tfcy.serving.protocols.open_inference_grpc import CONTENTS
from tfcy.serving.protocols.rpc.parsing import MessageParser

ANSWERS = {
    GRPC_PREDICT: messages.PredictResponse,
    GRPC_INFER: messages.find("inference.ModelInferResponse"),
}
UNKNOWN_FIELD = b"\xf8\x01\x01"  # Protobuf passes over it, but a request with it is not plain.
DTYPES = sorted(set(open_inference.DTYPES.values()) - {"bfloat16"})


class Host:
    """A client of a server in this process, where the parsed messages can be counted."""

    def __init__(self, models, channel):
        self.models, self.channel, self.parsed = models, channel, 0

    def call(self, method, request):
        """Return the answer, or the error's code and text."""
        data = request if isinstance(request, bytes) else request.SerializeToString()
        try:
            return ANSWERS[method].FromString(self.channel.unary_unary(method)(data, 60))
        except grpc.RpcError as error:
            return error.code().name, error.details()

    def call_unparsed(self, method, request):
        """Call twice, and check that the second call is the same but is not parsed."""
        first, parsed = self.call(method, request), self.parsed
        assert not isinstance(first, tuple), first
        assert spelled(self.call(method, request)) == spelled(first)
        assert self.parsed == parsed
        return first

    def check_against_protobuf(self, method, data):
        parsed = self.parsed
        expected = self.call(method, UNKNOWN_FIELD + data)
        assert self.parsed == parsed + 1
        assert spelled(self.call(method, data)) == spelled(expected), data


def spelled(answer):
    """Messages that hold NaN are never equal, but their bytes are."""
    return answer if isinstance(answer, tuple) else answer.SerializeToString(deterministic=True)


@contextmanager
def hosting(path, **options):
    async def start():
        server = grpc.aio.server()
        models.add_to_grpc_server(server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        return server, port

    def counted(parser, *arguments):
        host.parsed += 1
        return parse(parser, *arguments)

    parse, loop = MessageParser.parse, asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    with ModelServer(path, options=Options(**options)) as models, pytest.MonkeyPatch.context() as p:
        p.setattr(MessageParser, "parse", counted)
        thread.start()
        server, port = asyncio.run_coroutine_threadsafe(start(), loop).result()
        try:
            with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as c:
                yield (host := Host(models, c))
        finally:
            asyncio.run_coroutine_threadsafe(server.stop(None), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


def save(base, version=1, **functions):
    tfcy.save(functions, base / str(version))
    return base


def values_of(dtype, shape):
    if dtype == "string":
        items = np.array([b"", b"a\0", b"\xff" * 200], object)
    elif dtype == "bool":
        items = np.array([True, False])
    elif "int" in dtype:
        limits = np.iinfo(dtype)
        items = np.array([limits.min, limits.max, 0, 1, limits.max // 2 + 1], dtype)
    else:
        items = np.array([np.nan, -0.0, np.inf, np.finfo(dtype).smallest_subnormal, 1.5], dtype)
    return np.resize(items, shape)


def listed_infer_request(**arrays):
    request = infer_request(**arrays)
    request.ClearField("raw_input_contents")
    for item, array in zip(request.inputs, arrays.values(), strict=True):
        getattr(item.contents, CONTENTS[item.datatype][0]).extend(array.ravel().tolist())
    return request


def spellings(signature, **arrays):
    """Yield a method and a request, for each way in which a client can send these arrays."""
    yield GRPC_PREDICT, predict_request(signature=signature, **arrays)
    yield GRPC_PREDICT, predict_request(signature=signature, as_content=True, **arrays)
    has_fields = all(array.dtype != np.float16 for array in arrays.values())
    for build in (infer_request, listed_infer_request)[: 1 + has_fields]:
        request = build(**arrays)
        request.id, request.parameters["signature_name"].string_param = "é", signature
        yield GRPC_INFER, request


@pytest.fixture(scope="module")
def echoes(tmp_path_factory):
    def pair(a, b):
        return {"sum": a + 1, "same": tfcy.ops.identity(b)}

    def echo(x):
        return {"y": tfcy.ops.identity(x)}

    functions = {name: tfcy.function(echo, [tfcy.TensorSpec(None, name)]) for name in DTYPES}
    specs = [tfcy.TensorSpec([None, 1], "int64"), tfcy.TensorSpec([None], "string")]
    base = tmp_path_factory.mktemp("echoes")
    return save(base, serving_default=tfcy.function(pair, specs), **functions)


@pytest.mark.parametrize("tensor_content", [False, True])
def test_every_dtype_in_every_spelling(echoes, tensor_content):
    with hosting(echoes, tensor_content=tensor_content) as host:
        for dtype in DTYPES:
            for shape in [(), (1,), (2, 3), (130, 1, 2)]:
                x = values_of(dtype, shape)
                for method, request in spellings(dtype, x=x):
                    answer = host.call_unparsed(method, request)
                    host.check_against_protobuf(method, request.SerializeToString())
                    if method == GRPC_PREDICT:
                        np.testing.assert_equal(tensors.decode_all(answer.outputs)["y"], x)
                    else:
                        assert (answer.id, tuple(answer.outputs[0].shape)) == ("é", shape)
                        [raw] = answer.raw_output_contents
                        assert raw == b"".join(open_inference.raw_pieces(x))


def test_requests_that_need_more_than_a_run(echoes):
    """These are cast, reshaped, filtered, large, empty or wrong."""
    a, b = np.int64([[1], [2]]), values_of("string", 2)
    cases = [("", {"a": x, "b": b}) for x in (a, a[:, 0], a.astype("i1"), a + 0.5, a.T, a[:0])]
    cases += [("", {"a": a}), ("", {"a": a, "b": b, "c": a}), ("", {}), ("missing", {"x": a})]
    cases += [("float32", {"x": floats(200_000)}), ("string", {"x": values_of("string", 5000)})]
    with hosting(echoes) as host:
        for signature, arrays in cases:
            for method, request in spellings(signature, **arrays):
                for _ in range(2):
                    host.check_against_protobuf(method, request.SerializeToString())
        for wanted in (["same"], ["sum", "same"], ["same", "sum"], []):
            request = infer_request(a=a, b=b)
            for name in wanted:
                request.outputs.add(name=name)
            names = [item.name for item in host.call_unparsed(GRPC_INFER, request).outputs]
            assert names == (wanted or names)
            request = predict_request(a=a, b=b)
            request.output_filter.extend(wanted)
            assert set(host.call_unparsed(GRPC_PREDICT, request).outputs) == set(names)


def test_damaged_requests(echoes):
    draw = random.Random(0)
    requests = list(spellings("", a=np.int64([[-1], [300]]), b=np.array([b"", b"xy"], object)))
    for dtype in ("bool", "int8", "uint32", "float16", "float32"):
        requests += spellings(dtype, x=values_of(dtype, (1, 2)))
    with hosting(echoes, max_tensor_bytes=10_000) as host:
        for method, request in requests:
            host.call_unparsed(method, request)
            whole = request.SerializeToString()
            for _ in range(80):
                data, at = bytearray(whole), draw.randrange(len(whole))
                changed = data[at] ^ 1 << draw.randrange(8)
                others = [[], [changed], [changed], [data[at] | 128, 0], whole[at:], [255] * 9]
                data[at : at + 1] = draw.choice(others)
                host.check_against_protobuf(method, bytes(data))
        assert host.models._budget.pending == 0


def test_the_limit_on_tensors_and_the_metrics(echoes):
    with hosting(echoes, max_tensor_bytes=40) as host:
        for method, request in spellings("float32", x=floats(10)):
            host.call_unparsed(method, request)
        for method, request in spellings("float32", x=floats(11)):
            assert host.call(method, request)[0] == "RESOURCE_EXHAUSTED"
        page = host.models._metrics.render().decode().splitlines()
    counts = [line for line in page if line.startswith("tfcy_request_seconds_count")]
    assert all('model="default"' in line for line in counts)
    assert sorted(float(line.split()[-1]) for line in counts) == [2, 2, 4, 4]


def test_a_new_version_takes_over(tmp_path):
    add_version(tmp_path, 1)
    newest, first = predict_request(x=np.float32([0])), predict_request(x=np.float32([0]))
    first.model_spec.version.value = 1
    with hosting(tmp_path, poll_interval=0.01) as host:
        host.call_unparsed(GRPC_INFER, infer_request(x=floats(1)))
        for request in (newest, first):
            assert host.call_unparsed(GRPC_PREDICT, request).outputs["y"].float_val == [1]
        add_version(tmp_path, 2)
        wait_for(lambda: host.models._repository.states()["default"][1][0] == "END")
        assert host.call(GRPC_INFER, infer_request(x=floats(1))).model_version == "2"
        answer = host.call_unparsed(GRPC_PREDICT, newest)
        assert (answer.model_spec.version.value, answer.outputs["y"].float_val) == (2, [2])
        assert host.call(GRPC_PREDICT, first)[0] == "NOT_FOUND"


@pytest.mark.parametrize("on_tensorflow", [False, True])
def test_a_lookup_sees_each_write_and_each_write_happens_once(tmp_path, on_tensorflow):
    table = tfcy.Variable(np.float32([0, 10]))

    def look_up(ids):
        return {"y": tfcy.ops.gather(table, ids)}

    def add(x):
        if on_tensorflow:  # No kernel of ours has this op, so the model moves to a session.
            x = tfcy.raw_ops.MatrixDeterminant(input=tfcy.ops.reshape(x, [1, 1]))
        table.assign_add(x * np.float32([1, 1]))
        return {"y": x}

    reader = tfcy.function(look_up, [tfcy.TensorSpec([None], "int32")])
    save(tmp_path, serving_default=reader, add=tfcy.function(add, [tfcy.TensorSpec([])]))
    with hosting(tmp_path) as host:
        for count in range(4):
            answer = host.call_unparsed(GRPC_PREDICT, predict_request(ids=np.int32([1, 0])))
            assert answer.outputs["y"].float_val == [10 + count, count]
            bad = predict_request(ids=np.int32([2])).SerializeToString()
            assert host.call(GRPC_PREDICT, bad)[0] == "INVALID_ARGUMENT"
            host.check_against_protobuf(GRPC_PREDICT, bad)
            host.call(GRPC_PREDICT, predict_request("default", "add", x=np.float32(1)))


def _sized_by(op_type):
    n = placeholder(graph := tfcy.Graph(), np.int32, [1], "n")
    one, size = const(graph, [1], np.int32), op("Max", n, const(graph, 0, np.int32))
    zero, step = const(graph, 0, np.int32), const(graph, 1, np.int32)
    large = {
        "Fill": lambda: op("Fill", n, size),
        "Range": lambda: op("Range", zero, size, step),
        "Tile": lambda: op("Tile", n, n),
        "OneHot": lambda: op("OneHot", one, size, step, zero),
        "BroadcastTo": lambda: op("BroadcastTo", size, n),
        "Pad": lambda: op("Pad", one, op("Pack", [op("Pack", [size, size])])),
        "UnsortedSegmentSum": lambda: op("UnsortedSegmentSum", n, -one, size),
        "Neg": lambda: op("Neg", n),
    }[op_type]()
    op("Identity", large, name="y")
    return graph


@pytest.mark.parametrize(
    "op_type",
    ["Neg", "Fill", "Range", "Tile", "OneHot", "BroadcastTo", "Pad", "UnsortedSegmentSum"],
)
def test_an_input_that_sets_a_size_keeps_a_model_off_the_event_loop(tmp_path, op_type):
    add_version(tmp_path, 1, _sized_by(op_type))
    with tfcy.load(tmp_path / "1") as model:
        assert model.default_signature.backend == "compiled"
        steady = model.default_signature._plan.choice.for_steady_runs()
    assert (steady is not None) == (op_type == "Neg")


@pytest.mark.parametrize("batching", [None, {}])
def test_calls_at_the_same_time_get_their_own_answers(echoes, batching):
    def call(i):
        request = predict_request(a=np.int64([[i]]), b=np.array([b"%d" % i], object))
        if i % 7 == 0:
            del request.inputs["b"]
            return host.call(GRPC_PREDICT, request)[0]
        outputs = host.call(GRPC_PREDICT, request).outputs
        return [*outputs["sum"].int64_val, *outputs["same"].string_val]

    with hosting(echoes, batching=batching) as host, ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(call, range(600)))
    assert answers == [[i + 1, b"%d" % i] if i % 7 else "INVALID_ARGUMENT" for i in range(600)]
