"""Every way to run a model from NumPy arrays to NumPy arrays, each with the settings to try."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfcy
from bench import workloads
from bench.timing import looped, race

onnxruntime.disable_telemetry_events()
THREADS = sorted({1, os.cpu_count()})
PAUSE = 0.05  # seconds between turns, in which the last rival's threads stop spinning
v1 = tf.compat.v1


class Unsupported(Exception):
    """A peer cannot convert or run the model."""


class Subject:
    """A SavedModel with one output, and what the peers derive from it.

    Each method yields, for each setting, an expression and the names in it. The expression computes
    the output from the variables that `arguments` names.
    """

    def __init__(self, name, inputs):
        self.path = Path(workloads.saved_model(name))
        self.inputs = inputs
        self.keywords = ", ".join(f"{key}={key}" for key in inputs)
        self.positional = ", ".join(inputs)
        self.loaded = tf.saved_model.load(str(self.path))
        self.signature = self.loaded.signatures["serving_default"]
        [self.output] = self.signature.structured_outputs
        self._frozen = convert_variables_to_constants_v2(self.signature, lower_control_flow=False)

    def _dict(self, names):
        pairs = zip(names, self.inputs, strict=True)
        return "{" + ", ".join(f"{name!r}: {key}" for name, key in pairs) + "}"

    def tfcy(self, **options):
        signature = tfcy.load(self.path, **options).default_signature
        yield f"f({self.keywords})[{self.output!r}]", {"f": signature}

    def tfcy_frozen(self):
        return self.tfcy(freeze=True)

    def tfcy_on_tensorflow(self):
        return self.tfcy(backend="tensorflow")

    def tf_signature(self):
        tensors = ", ".join(f"{key}=tensor({key})" for key in self.inputs)
        names = {"f": self.signature, "tensor": tf.convert_to_tensor}
        yield f"f({tensors})[{self.output!r}].numpy()", names

    def tf_function(self):
        def call(*values):
            return self._frozen(**dict(zip(self.inputs, values, strict=True)))[0]

        specs = [self.signature.structured_input_signature[1][key] for key in self.inputs]
        for compiled in (False, True):
            function = tf.function(call, input_signature=specs, jit_compile=compiled)
            yield f"f({self.positional}).numpy()", {"f": function}

    def _sessions(self):
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(self._frozen.graph.as_graph_def(), name="")
        feeds, fetch = [f"{key}:0" for key in self.inputs], self._frozen.outputs[0].name
        for threads, executor in ((0, ""), (-1, ""), (-1, "SINGLE_THREADED_EXECUTOR")):
            config = v1.ConfigProto(inter_op_parallelism_threads=threads)
            config.experimental.executor_type = executor
            yield v1.Session(graph=graph, config=config), feeds, fetch

    def session_run(self):
        for session, feeds, fetch in self._sessions():
            yield f"f({fetch!r}, {self._dict(feeds)})", {"f": session.run}

    def make_callable(self):
        for session, feeds, fetch in self._sessions():
            yield f"f({self.positional})", {"f": session.make_callable(fetch, feeds)}

    def private_callable(self):
        for session, feeds, fetch in self._sessions():
            options = CallableOptions(feed=feeds, fetch=[fetch])
            yield f"f({self.positional})[0]", {"f": session._make_callable_from_options(options)}

    def _converted(self, suffix, program):
        target = self.path.with_suffix(suffix)
        if not target.exists():
            command = [sys.executable, "-c", program, self.path, target]
            if subprocess.run(command, capture_output=True).returncode:
                raise Unsupported
        return str(target)

    def onnx_runtime(self):
        # It takes strings only as str.
        texts = {
            k: v.astype(str).astype(object) for k, v in self.inputs.items() if v.dtype == object
        }
        for threads, stops in itertools.product(THREADS, "01"):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 4
            options.add_session_config_entry("session.force_spinning_stop", stops)
            try:
                session = onnxruntime.InferenceSession(self._converted(".onnx", _TO_ONNX), options)
            except Exception as error:
                raise Unsupported from error
            yield f"f([{self.output!r}], {self._dict(self.inputs)})[0]", {"f": session.run, **texts}

    def litert(self):
        for threads in THREADS:
            runtime = Interpreter(self._converted(".tflite", _TO_LITERT), num_threads=threads)
            runner = runtime.get_signature_runner()
            slots = {key: detail["index"] for key, detail in runner.get_input_details().items()}
            output = runner.get_output_details()[self.output]["index"]
            del runner
            for key, value in self.inputs.items():
                runtime.resize_tensor_input(slots[key], value.shape)
            runtime.allocate_tensors()
            puts = "".join(f"put({slots[key]}, {key}) or " for key in self.inputs)
            names = {"put": runtime.set_tensor, "run": runtime.invoke, "get": runtime.get_tensor}
            yield f"({puts}run() or get({output}))", names

    def openvino(self):
        if any(value.dtype == object for value in self.inputs.values()):
            raise Unsupported
        core = openvino.Core()
        for threads in THREADS:
            settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
            try:
                model = core.read_model(self.path)
                model.reshape({key: list(value.shape) for key, value in self.inputs.items()})
                compiled = core.compile_model(
                    model, "CPU", {**settings, "INFERENCE_NUM_THREADS": threads}
                )
            except RuntimeError as error:
                raise Unsupported from error
            request = compiled.create_infer_request()
            yield f"f({self._dict(self.inputs)}, share_inputs=True)[0]", {"f": request.infer}
            # Filling its own tensors, and calling the method below its Python wrapper, is faster.
            request = compiled.create_infer_request()
            names = {f"into_{key}": request.get_tensor(key).data for key in self.inputs}
            names |= {"put": np.copyto, "run": super(type(request), request).infer, "r": request}
            puts = "".join(f"put(into_{key}, {key}) or " for key in self.inputs)
            yield f"({puts}next(iter(run({{}}, False, True).values())))", names


_TO_ONNX = """
import runpy, sys
sys.argv[1:] = "--saved-model", sys.argv[1], "--output", sys.argv[2], "--opset", "18"
runpy.run_module("tf2onnx.convert", run_name="__main__")
"""
_TO_LITERT = """
import pathlib, sys, tensorflow as tf
converter = tf.lite.TFLiteConverter.from_saved_model(sys.argv[1], ["serving_default"])
pathlib.Path(sys.argv[2]).write_bytes(converter.convert())
"""

RIVALS = {
    "tfcy": Subject.tfcy,
    "tfcy, frozen": Subject.tfcy_frozen,
    "tfcy on TF": Subject.tfcy_on_tensorflow,
    "TF signature": Subject.tf_signature,
    "tf.function": Subject.tf_function,
    "Session.run": Subject.session_run,
    "make_callable": Subject.make_callable,
    "private callable": Subject.private_callable,
    "ONNX Runtime": Subject.onnx_runtime,
    "LiteRT": Subject.litert,
    "OpenVINO": Subject.openvino,
}
CONVERTERS = ["LiteRT", "ONNX Runtime", "OpenVINO"]


def assert_agree(actual, expected):
    if expected.dtype == object:
        assert [v.encode() if isinstance(v, str) else v for v in actual] == expected.tolist()
    else:
        assert np.abs(expected).max() > 1e-3
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3 * np.abs(expected).max())


def at_their_best(subject, template="{}", only=RIVALS, **extra_names):
    """Return each rival that supports the model, with its fastest setting, after a check.

    `template` is the statement to time, around the rival's expression.
    """
    tensors = {key: tf.constant(value) for key, value in subject.inputs.items()}
    expected = subject.signature(**tensors)[subject.output].numpy()
    best = {}
    for name in only:
        candidates = {}
        try:
            for expression, names in RIVALS[name](subject):
                names = {**subject.inputs, **names, **extra_names}
                try:
                    result = eval(expression, names)
                except tf.errors.OpError:  # XLA and the single-threaded executor refuse some graphs
                    continue
                assert_agree(result, expected)
                candidates[len(candidates)] = looped(template.format(expression), **names)
        except Unsupported:
            continue
        best[name] = candidates[min(candidates, key=race(candidates, 5, pause=PAUSE).seconds)]
    return best
