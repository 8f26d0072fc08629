"""The servers that bench.serving compares: `python -m bench.servers KIND MODEL PORT SETTING`."""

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


def fastapi_app():
    import fastapi
    import orjson

    app, call = fastapi.FastAPI(), _tensorflow_call()

    @app.post(ROUTE)
    async def predict(request: fastapi.Request):  # a plain def, or a model of the body, is slower
        rows = orjson.loads(await request.body())["instances"]
        return fastapi.Response(orjson.dumps({"predictions": call(rows)}))

    return app


def tfcy_app():
    from tfcy.serving import ModelServer, Options

    options = Options(load_options={"freeze": True}, batching={})
    return ModelServer(os.environ["BENCH_MODEL"], options=options).app


def run_fastapi(port, workers):
    import uvicorn

    options = {"log_level": "error", "access_log": False, "workers": workers}
    uvicorn.run("bench.servers:fastapi_app", factory=True, host=HOST, port=port, **options)


def run_granian(port, workers):
    import granian

    options = {
        "interface": "asginl",
        "workers": workers,
        "log_enabled": False,
        "backpressure": 1024,
    }
    granian.Granian("bench.servers:tfcy_app", HOST, port, factory=True, **options).serve()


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
