"""Starts real servers, and talks to them."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import grpc
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import tfcy
from tests.support import ROOT, const, op, placeholder, shared_model, wait_for, write_graph
from tfcy._values import tensor_protos
from tfcy.serving import messages
from tfcy.serving.protocols import open_inference

PREDICT = "/v1/models/default:predict"
GRPC_PREDICT = "/tensorflow.serving.PredictionService/Predict"
GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [item.getsockname()[1] for item in sockets]


class Client:
    def __init__(self, process, port, rest_port, log):
        self.process, self.port, self.rest_port, self._log = process, port, rest_port, log
        self.channel = grpc.insecure_channel(
            f"127.0.0.1:{port}",
            [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)],
        )

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.rest_port, timeout=60))

    def raw(self, path, body=None, headers=None):
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def rest(self, path=PREDICT, body=None, headers=None):
        encoded = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        status, answer = self.raw(path, encoded, headers)
        return status, json.loads(answer)

    def ok(self, path=PREDICT, body=None):
        status, answer = self.rest(path, body)
        assert status == 200, answer
        return answer

    def call(self, method, request, response_type, timeout=60):
        data = request if isinstance(request, bytes) else request.SerializeToString()
        answer = self.channel.unary_unary(f"/tensorflow.serving.{method}")(data, timeout=timeout)
        return getattr(messages, response_type).FromString(answer)

    def predict(self, request, timeout=60):
        return self.call("PredictionService/Predict", request, "PredictResponse", timeout)

    def states(self, name="default"):
        listed = self.rest(f"/v1/models/{name}")[1].get("model_version_status", [])
        return {int(item["version"]): item["state"] for item in listed}

    def wait_for_states(self, expected, name="default"):
        wait_for(lambda: expected.items() <= self.states(name).items())

    def metrics(self):
        return self.raw("/monitoring/prometheus/metrics")[1].decode()

    def figure(self, name, **labels):
        """Return the sum of the samples that have these labels."""
        samples = (s for f in text_string_to_metric_families(self.metrics()) for s in f.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()


@contextmanager
def serving(*arguments, is_up=None, program=None, status=0, names_rest_port=True):
    """Run `tfcy serve`. At the end it gets SIGTERM, and must exit with `status`."""
    port, rest_port = free_ports(2)
    command = program or [sys.executable, "-X", "faulthandler", "-m", "tfcy", "serve"]
    command += ["--shutdown_delay_seconds=0", *map(str, arguments)]
    command += [f"--port={port}", *[f"--rest_api_port={rest_port}"] * names_rest_port]
    with (
        tempfile.TemporaryFile("a+b") as log,
        subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log) as process,
    ):
        client = Client(process, port, rest_port, log)

        def answers():
            assert process.poll() is None, client.log()
            with suppress(ConnectionError):
                return is_up(client) if is_up else client.raw("/healthz")[0] == 200

        try:
            wait_for(answers)
            yield client
            if process.poll() is None:
                process.terminate()
            assert process.wait(60) == status, client.log()
            assert "Traceback" not in client.log(), client.log()
        finally:
            client.channel.close()
            process.kill()


def memory_of(process, figure):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{figure}:\s*(\d+)", status)[1]) << 10


def workers_of(client):
    return [int(pid) for pid in re.findall(r"worker (\d+) serves", client.log())]


def is_running(pid):
    """A process that has ended, but that nobody has waited for, has an empty command line."""
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def predict_request(name="default", signature="", as_content=False, **arrays):
    request = messages.PredictRequest(model_spec={"name": name, "signature_name": signature})
    for key, array in arrays.items():
        tensor_protos.encode(np.asarray(array), request.inputs[key], as_content)
    return request


def infer_request(name="default", **arrays):
    request = messages.find("inference.ModelInferRequest")(model_name=name)
    for key, array in arrays.items():
        datatype = open_inference.datatype_of(key, array)
        request.inputs.add(name=key, datatype=datatype, shape=array.shape)
        request.raw_input_contents.append(b"".join(open_inference.raw_pieces(array)))
    return request


def adder(amount):
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    op("AddV2", x, const(graph, amount), name="y")
    return graph


def spinning(base, *signatures):
    """Save version 1 of a model that gives `x` back after as many seconds as that says."""

    def spin(x):
        end = tfcy.raw_ops.Timestamp() + tfcy.ops.cast(tfcy.ops.reduce_max(x), "float64")
        left = [end - tfcy.raw_ops.Timestamp()]
        [left] = tfcy.ops.while_loop(
            lambda t: t > 0, lambda _: [end - tfcy.raw_ops.Timestamp()], left
        )
        return {"y": x + tfcy.ops.cast(left > 0, "float32")}

    function = tfcy.function(spin, [tfcy.TensorSpec([None])])
    tfcy.save(dict.fromkeys(("serving_default", *signatures), function), base / "1")
    return base


def add_version(base, version, graph=None):
    """Make a version appear whole. By default it adds its number to `x`."""
    staging = base / "staging"
    staging.mkdir(parents=True)
    write_graph(graph or adder(version), staging)
    return staging.rename(base / str(version))


def copy_shared(name, target):
    return shutil.copytree(shared_model(name) / "model", target, copy_function=shutil.copyfile)


def write_config(file, **models):
    entries = "".join(f"config {{ name: '{k}' {text} }}\n" for k, text in models.items())
    file.write_text(f"model_config_list {{\n{entries}}}\n")
    return file
