"""The servers of the `serving` suite: `python -m bench.servers KIND MODEL PORT SETTING`."""

import json
import os
import sys

import numpy as np

ROUTE = "/v1/models/default:predict"
HOST = "127.0.0.1"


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
