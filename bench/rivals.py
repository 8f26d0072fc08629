"""Every way to run a model from NumPy arrays to NumPy arrays, each with the settings to try."""

import functools
import hashlib
import itertools
import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
from ai_edge_litert.interpreter import Interpreter

import tfcy
from bench import exports
from bench.conversions import Unsupported, converted
from bench.timing import looped, race

onnxruntime.disable_telemetry_events()
THREADS = sorted({1, os.cpu_count()})
PAUSE = 0.05  # seconds between turns, in which the last rival's threads stop spinning


class Subject:
    """A SavedModel with some inputs, and the ways to run it.

    Each way takes a setting, and returns an expression and the names in it. From variables named as
    the inputs, the expression computes the model's output, or a sequence if it has several.
    TensorFlow is imported only for its own ways, and for an answer that is not yet on the disk.
    """

    def __init__(self, name, inputs):
        self.path = Path(exports.saved_model(name))
        self.inputs = inputs
        self.keywords = ", ".join(f"{key}={key}" for key in inputs)
        self.positional = ", ".join(inputs)
        self.notes = Path(f"{self.path}.races") / self._digest()
        self.notes.mkdir(parents=True, exist_ok=True)
        self.expected = self._answer()
        self.outputs = list(self.expected)

    def _digest(self):
        """Return a name that changes with the inputs, and when the model is exported again."""
        digest = hashlib.sha256(str((self.path / "saved_model.pb").stat().st_mtime_ns).encode())
        for key, value in self.inputs.items():
            digest.update(f"{key}{value.dtype}{value.shape}".encode())
            digest.update(b"\0".join(value.flat) if value.dtype == object else value.tobytes())
        return digest.hexdigest()[:16]

    def _answer(self):
        path = self.notes / "expected.npz"
        if not path.exists():
            import tensorflow as tf

            results = self._signature(**{key: tf.constant(x) for key, x in self.inputs.items()})
            np.savez(path, **{key: results[key].numpy() for key in sorted(results)})
        with np.load(path, allow_pickle=True) as stored:  # Strings are objects.
            return dict(stored)

    def _dict(self, names):
        pairs = zip(names, self.inputs, strict=True)
        return "{" + ", ".join(f"{name!r}: {key}" for name, key in pairs) + "}"

    def _pick(self, call, keys=None, then=""):
        """Return an expression for the outputs in what `call` returns, which has them at `keys`."""
        keys = self.outputs if keys is None else list(keys)
        if len(keys) == 1:
            return f"{call}[{keys[0]!r}]{then}"
        return f"(got := {call}, {', '.join(f'got[{key!r}]{then}' for key in keys)})[1:]"

    def _pick_in_order(self, call, then=""):
        return self._pick(call, range(len(self.outputs)), then)

    def results(self, expression, names):
        """Run one way once, and return its outputs by name."""
        result = eval(expression, {**self.inputs, **names})
        return dict(zip(self.outputs, [result] if len(self.outputs) == 1 else result, strict=True))

    def tfcy(self, **options):
        signature = tfcy.load(self.path, **options).default_signature
        return self._pick(f"f({self.keywords})"), {"f": signature}

    @functools.cached_property
    def _signature(self):
        import tensorflow as tf

        self._loaded = tf.saved_model.load(str(self.path))  # It owns the variables.
        return self._loaded.signatures["serving_default"]

    @functools.cached_property
    def _frozen(self):
        from tensorflow.python.framework import convert_to_constants

        freeze = convert_to_constants.convert_variables_to_constants_v2
        return freeze(self._signature, lower_control_flow=False)

    def _unless_refused(self, expression, names):
        """XLA and the single-threaded executor refuse some graphs."""
        import tensorflow as tf

        try:
            self.results(expression, names)
        except tf.errors.OpError as error:
            raise Unsupported from error
        return expression, names

    def tf_signature(self):
        import tensorflow as tf

        tensors = ", ".join(f"{key}=tensor({key})" for key in self.inputs)
        names = {"f": self._signature, "tensor": tf.convert_to_tensor}
        return self._pick(f"f({tensors})", then=".numpy()"), names

    def tf_function(self, xla):
        import tensorflow as tf

        frozen = self._frozen

        def call(*values):
            return frozen(**dict(zip(self.inputs, values, strict=True)))

        specs = [self._signature.structured_input_signature[1][key] for key in self.inputs]
        function = tf.function(call, input_signature=specs, jit_compile=xla)
        expression = self._pick_in_order(f"f({self.positional})", ".numpy()")
        return self._unless_refused(expression, {"f": function})

    def _session(self, executor):
        import tensorflow as tf

        graph_def = self._frozen.graph.as_graph_def()
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-(executor != "pool"))
        if executor == "single":
            config.experimental.executor_type = "SINGLE_THREADED_EXECUTOR"
        feeds, fetches = [f"{key}:0" for key in self.inputs], [x.name for x in self._frozen.outputs]
        return tf.compat.v1.Session(graph=graph, config=config), feeds, fetches

    def session_run(self, executor):
        session, feeds, fetches = self._session(executor)
        expression = f"f({_bare_if_alone(fetches)!r}, {self._dict(feeds)})"
        return self._unless_refused(expression, {"f": session.run})

    def make_callable(self, executor):
        session, feeds, fetches = self._session(executor)
        function = session.make_callable(_bare_if_alone(fetches), feeds)
        return self._unless_refused(f"f({self.positional})", {"f": function})

    def private_callable(self, executor):
        import tensorflow as tf
        from tensorflow.core.protobuf.config_pb2 import CallableOptions

        session, feeds, fetches = self._session(executor)
        try:
            run = session._make_callable_from_options(CallableOptions(feed=feeds, fetch=fetches))
        except tf.errors.OpError as error:
            raise Unsupported from error
        return self._unless_refused(self._pick_in_order(f"f({self.positional})"), {"f": run})

    def onnx_runtime(self, threads, spins, form="onnx"):
        # It takes strings only as str.
        texts = {
            k: v.astype(str).astype(object) for k, v in self.inputs.items() if v.dtype == object
        }
        options, path = onnxruntime.SessionOptions(), converted(self.path, form)
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.force_spinning_stop", "0" if spins else "1")
        try:
            session = onnxruntime.InferenceSession(path, options)
        except Exception as error:
            raise Unsupported from error
        call = f"f({self.outputs!r}, {self._dict(self.inputs)})"
        return self._pick_in_order(call), {"f": session.run, **texts}

    def litert(self, threads):
        runtime = Interpreter(converted(self.path, "tflite"), num_threads=threads)
        runner = runtime.get_signature_runner()
        slots = {key: detail["index"] for key, detail in runner.get_input_details().items()}
        gets = ", ".join(f"get({runner.get_output_details()[k]['index']})" for k in self.outputs)
        del runner
        for key, value in self.inputs.items():
            runtime.resize_tensor_input(slots[key], value.shape)
        try:
            runtime.allocate_tensors()
        except RuntimeError as error:
            raise Unsupported from error
        puts = "".join(f"put({slots[key]}, {key}) or " for key in self.inputs)
        names = {"put": runtime.set_tensor, "run": runtime.invoke, "get": runtime.get_tensor}
        return f"({puts}run() or ({gets}))", names

    def openvino(self, form, threads, shares_inputs, precision="f32"):
        if any(value.dtype == object for value in self.inputs.values()):
            raise Unsupported
        core, path = openvino.Core(), converted(self.path, form)
        settings = {
            "INFERENCE_PRECISION_HINT": precision,
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
        }
        try:
            model = core.read_model(path)
            model.reshape({key: list(value.shape) for key, value in self.inputs.items()})
            compiled = core.compile_model(model, "CPU", settings)
        except RuntimeError as error:
            raise Unsupported from error
        request = compiled.create_infer_request()
        places = [compiled.outputs.index(compiled.output(key)) for key in self.outputs]
        if shares_inputs:
            call = f"f({self._dict(self.inputs)}, share_inputs=True)"
            return self._pick(call, places), {"f": request.infer}
        # Filling its own tensors, and calling the method below its Python wrapper, can be faster.
        names = {f"into_{key}": request.get_tensor(key).data for key in self.inputs}
        names |= {"put": np.copyto, "run": super(type(request), request).infer, "r": request}
        puts = "".join(f"put(into_{key}, {key}) or " for key in self.inputs)
        return self._pick(f"({puts}[*run({{}}, False, True).values()])", places), names


def _bare_if_alone(items):
    return items[0] if len(items) == 1 else items


def _settings(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


_EXECUTORS = _settings(executor=["pool", "inline", "single"])
_ONNX_RUNTIME = {"threads": THREADS, "spins": [True, False]}
_OPENVINO = {"form": ["xml", "onnx.xml"], "threads": THREADS, "shares_inputs": [True, False]}
FLOAT32 = {
    "tfcy": (Subject.tfcy, [{}]),
    "tfcy, frozen": (Subject.tfcy, [{"freeze": True}]),
    "tfcy on TF": (Subject.tfcy, [{"backend": "tensorflow"}]),
    "TF signature": (Subject.tf_signature, [{}]),
    "tf.function": (Subject.tf_function, _settings(xla=[False, True])),
    "Session.run": (Subject.session_run, _EXECUTORS),
    "make_callable": (Subject.make_callable, _EXECUTORS),
    "private callable": (Subject.private_callable, _EXECUTORS),
    "ONNX Runtime": (Subject.onnx_runtime, _settings(**_ONNX_RUNTIME)),
    "LiteRT": (Subject.litert, _settings(threads=THREADS)),
    "OpenVINO": (Subject.openvino, _settings(**_OPENVINO)),
}
RIVALS = FLOAT32 | {
    "tfcy, int8": (Subject.tfcy, [{"precision": "int8"}]),
    "tfcy, bfloat16": (Subject.tfcy, [{"precision": "bfloat16"}]),
    "ONNX Runtime, int8": (Subject.onnx_runtime, _settings(**_ONNX_RUNTIME, form=["int8.onnx"])),
    "OpenVINO, bfloat16": (Subject.openvino, _settings(**_OPENVINO, precision=["bf16"])),
}
CONVERTERS = ["LiteRT", "ONNX Runtime", "OpenVINO"]


def assert_agree(actual, expected):
    if expected.dtype == object:
        assert [v.encode() if isinstance(v, str) else v for v in actual] == expected.tolist()
    else:
        assert np.abs(expected).max() > 1e-3
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3 * np.abs(expected).max())


def least_cosine(results, expected):
    """Return the cosine between a row of a result and that of float32, for the worst row."""
    cosines = []
    for key, wanted in expected.items():
        a, b = (np.float64(x).reshape(len(wanted), -1) for x in (results[key], wanted))
        cosines.append((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))
    return np.concatenate(cosines).min()


def _checked(subject, name, setting):
    way = RIVALS[name][0](subject, **setting)
    results = subject.results(*way)
    if name in FLOAT32:
        for key, expected in subject.expected.items():
            assert_agree(results[key], expected)
    return way, results


class Field(dict):
    """Rivals by name, for `race`. It also has the setting and the outputs of each."""

    def __init__(self):
        self.settings, self.results = {}, {}


def at_their_best(subject, template="{}", only=FLOAT32, is_quick=False, **extra_names):
    """Return each rival that supports the model, with its fastest setting, after a check.

    `template` is the statement to time, around the rival's expression. With `is_quick`, a rival
    keeps the setting that won the last time.
    """
    record = subject.notes / "settings.json"
    winners = json.loads(record.read_text()) if record.exists() else {}
    field = Field()
    for name in only:
        settings = RIVALS[name][1]
        if is_quick and winners.get(name) in settings:
            settings = [winners[name]]
        candidates, results = {}, {}
        for i, setting in enumerate(settings):
            try:
                (expression, names), results[i] = _checked(subject, name, setting)
            except Unsupported:
                continue
            names = {**subject.inputs, **names, **extra_names}
            candidates[i] = looped(template.format(expression), **names)
        if not candidates:
            continue
        [best, *others] = candidates
        if others:
            best = min(candidates, key=race(candidates, 5, pause=PAUSE).seconds)
        field[name], field.results[name] = candidates[best], results[best]
        field.settings[name] = winners[name] = settings[best]
    record.write_text(json.dumps(winners))
    return field
