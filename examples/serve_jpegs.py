"""Wrap a loaded model in JPEG decoding, resizing and top-k, save it, and serve it.

It needs the `serve` extra.
"""

import base64
import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tfcy
from tfcy import ops

folder = Path(__file__).parent / "digits"
model = tfcy.load(folder / "model")


def prepare(jpeg):
    image = ops.io.decode_jpeg(jpeg, channels=1)
    return ops.image.resize(image, [8, 8], "area")[..., 0] * (16 / 255)


@tfcy.function(input_signature=[tfcy.TensorSpec([None], "string")])
def classify(jpegs):
    chances = model(image=ops.map_fn(prepare, jpegs))["probabilities"]
    best = ops.math.top_k(chances, 3)
    return {"digits": best.indices, "chances": best.values}


def post(port, body):
    for _ in range(600):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        try:
            connection.request("POST", "/v1/models/default:predict", json.dumps(body))
            return json.load(connection.getresponse())
        except ConnectionRefusedError:
            time.sleep(0.1)
        finally:
            connection.close()
    raise TimeoutError("the server did not start")


held_out = np.load(folder / "held_out.npz")
pictures = ops.image.resize(held_out["images"][:5, ..., None] / 16, [64, 64], "nearest")
jpegs = [ops.io.encode_jpeg(ops.image.convert_image_dtype(p, "uint8")) for p in pictures]
rows = [{"b64": base64.b64encode(jpeg.numpy().item()).decode()} for jpeg in jpegs]

with tempfile.TemporaryDirectory() as versions:
    tfcy.save(classify, Path(versions, "1"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "tfcy",
        "serve",
        versions,
        "--port=0",
        f"--rest_api_port={port}",
    ]
    with subprocess.Popen(command, cwd=versions) as server:
        try:
            predictions = post(port, {"instances": rows})["predictions"]
        finally:
            server.terminate()

print("served:", [row["digits"][0] for row in predictions])
print("true:  ", held_out["labels"][:5].tolist())
