"""A SavedModel in the format of each peer.

Each conversion has a process of its own. It is kept beside its model, and so is the log of one that
failed. Delete either to have it done again.
"""

import os
import subprocess
import sys
from pathlib import Path

from bench import workloads


class Unsupported(Exception):
    """A peer cannot convert or run the model."""


def _without_erfc(nodes):
    """ONNX has no Erfc, which tf2onnx writes for GELU, so it becomes 1 - Erf."""
    from onnx.helper import make_node

    for node in nodes:
        if node.op_type == "Erfc":
            erf, one = f"{node.name}/erf", f"{node.name}/one"
            yield make_node("Erf", node.input, [erf])
            yield make_node("Constant", [], [one], value_float=1.0)
            yield make_node("Sub", [one, erf], node.output)
        else:
            yield node


def _to_onnx(model, target):
    import onnx
    from tf2onnx import convert

    partial = target.with_suffix(".partial")
    sys.argv[1:] = "--saved-model", model, "--output", str(partial), "--opset", "18"
    convert.main()
    written = onnx.load(partial, "protobuf")
    nodes = list(_without_erfc(written.graph.node))
    del written.graph.node[:]
    written.graph.node.extend(nodes)
    onnx.save(written, partial, "protobuf")
    partial.replace(target)


def _to_quantized_onnx(model, target):
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    # ONNX cannot infer the type of every value that tf2onnx writes.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    source = converted(model, "onnx")
    quantize_dynamic(source, target, weight_type=QuantType.QInt8, extra_options=options)


def _to_litert(model, target):
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_saved_model(str(model), ["serving_default"])
    target.write_bytes(converter.convert())


def _to_openvino(source, target):
    import openvino

    openvino.save_model(openvino.Core().read_model(source), target, compress_to_fp16=False)


FORMATS = {
    "onnx": _to_onnx,
    "int8.onnx": _to_quantized_onnx,
    "tflite": _to_litert,
    "xml": _to_openvino,
    "onnx.xml": lambda model, target: _to_openvino(converted(model, "onnx"), target),
}


def converted(model, form):
    """Return the path of a model in one of the `FORMATS`."""
    target, log = Path(f"{model}.{form}"), Path(f"{model}.{form}.failed")
    if not target.exists() and not log.exists():
        command = [sys.executable, "-m", "bench.conversions", model, form]
        environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
        if (
            form == "onnx"
        ):  # Protobuf's C code keeps a copy of the weights for each pass of tf2onnx.
            environment["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] = "python"
        done = subprocess.run(command, cwd=workloads.ROOT, env=environment, capture_output=True)
        if done.returncode < 0 or b"ModuleNotFoundError" in done.stderr:  # no fault of the model's
            raise RuntimeError(f"could not write {target}:\n{done.stderr.decode()}")
        if done.returncode:
            log.write_bytes(done.stderr)
    if log.exists():
        raise Unsupported(f"see {log}")
    return str(target)


if __name__ == "__main__":
    FORMATS[sys.argv[2]](sys.argv[1], Path(".".join(sys.argv[1:])))
