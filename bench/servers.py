"""The servers of the `serving` suite: `python -m bench.servers KIND MODEL PORT SETTING`.

For those of grpcio, MODEL is a file with the bytes of every answer.
"""

import gc
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ROUTE = "/v1/models/default:predict"
HOST = "127.0.0.1"
GRPC_PREDICT = "/tensorflow.serving.PredictionService/Predict"
GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"
_GRPC_OPTIONS = [("grpc.enable_channelz", 0), ("grpc.http2.bdp_probe", 0)]


def _tensorflow_call():
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    model = tf.saved_model.load(os.environ["BENCH_MODEL"])

    def call(rows):
        x = tf.constant(np.array(rows, np.float32))
        return model.signatures["serving_default"](x=x)["output_0"].numpy().tolist()

    return call


async def empty_app(scope, receive, send):
    await receive()
    await send(
        {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]}
    )
    await send({"type": "http.response.body", "body": b"{}"})


def run_uvicorn(port, workers):
    import uvicorn

    options = {"access_log": False, "proxy_headers": False, "server_header": False}
    uvicorn.run(empty_app, host=HOST, port=port, log_level="error", lifespan="off", **options)


def run_granian(port, workers):
    import uvloop
    from granian.server.embed import Server

    headers = [("content-type", "application/json")]

    async def empty(scope, exchange):
        await exchange()
        exchange.response_bytes(200, headers, b"{}")

    async def serve():
        await Server(empty, HOST, port, http="1", websockets=False, log_enabled=False).serve()

    uvloop.run(serve())


def _add_grpc_methods(server, port, method):
    import grpc

    gc.set_threshold(20_000)  # as in `tfcy serve`
    for path in (GRPC_PREDICT, GRPC_INFER):
        _, service, name = path.split("/")
        handlers = {name: grpc.unary_unary_rpc_method_handler(method)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"{HOST}:{port}")


def run_grpc_aio(port, workers):
    import grpc
    import uvloop

    answer = Path(os.environ["BENCH_MODEL"]).read_bytes()

    async def fixed(request, context):
        return answer

    async def serve():
        _add_grpc_methods(server := grpc.aio.server(options=_GRPC_OPTIONS), port, fixed)
        await server.start()
        await server.wait_for_termination()

    uvloop.run(serve())


def run_grpc_threads(port, workers):
    import grpc

    answer = Path(os.environ["BENCH_MODEL"]).read_bytes()
    server = grpc.server(ThreadPoolExecutor(workers), options=_GRPC_OPTIONS)
    _add_grpc_methods(server, port, lambda request, context: answer)
    server.start()
    server.wait_for_termination()


if sys.argv[1:2] == ["mosec"]:  # its workers import this module to find their class
    import mosec

    class Inference(mosec.Worker):
        def __init__(self):
            super().__init__()
            self.call = _tensorflow_call()

        def forward(self, bodies):
            rows = self.call([body["instances"][0] for body in bodies])
            return [{"predictions": [row]} for row in rows]

        def deserialize(self, data):
            return json.loads(data)


def run_mosec(port, workers):
    os.environ.update(MOSEC_ADDRESS=HOST, MOSEC_PORT=str(port), MOSEC_LOG_LEVEL="error")
    server = mosec.Server()
    options = {"num": workers, "max_batch_size": 32 // workers, "max_wait_time": 1}
    server.append_worker(Inference, route=ROUTE, **options)
    server.run()


if __name__ == "__main__":
    kind, os.environ["BENCH_MODEL"], port, workers = sys.argv[1:]
    globals()[f"run_{kind}"](int(port), int(workers))
