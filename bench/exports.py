"""The models of the start-up benchmark, each for TensorFlow and for ONNX Runtime.

    python -m bench.exports NAME FOLDER

This writes `model/`, `model.onnx`, a request as `inputs.npz` and TensorFlow's answer as
`expected.npz`. The pretrained models come from Hugging Face's hub, and need these packages:

    pip install transformers==4.49.0    # later ones cannot read the weights into TensorFlow
    pip install --no-deps tf-keras      # of TensorFlow's version; it would replace tensorflow-cpu
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from bench import workloads


def _save(network, function, path, specs):
    import tensorflow as tf

    root = tf.Module()
    root.network_variables = list(network.variables)
    named = [tf.TensorSpec(shape, dtype, key) for key, (shape, dtype) in specs.items()]
    tf.saved_model.save(root, path, tf.function(function).get_concrete_function(*named))


def _small(path):
    shutil.copytree(workloads.saved_model("small"), path, dirs_exist_ok=True)
    return {"x": workloads.ordinary((1, 32))}


def _resnet50(path):
    import transformers

    network = transformers.TFResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    specs = {"pixel_values": ((None, 3, 224, 224), "float32")}
    _save(network, lambda pixels: {"logits": network(pixels).logits}, path, specs)
    return {"pixel_values": workloads.ordinary((1, 3, 224, 224))}


def _minilm(path):
    import tensorflow as tf
    import transformers

    network = transformers.TFBertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def sentence_vector(ids, mask):
        tokens = network(ids, attention_mask=mask)[0]
        counted = tf.expand_dims(tf.cast(mask, tokens.dtype), -1)
        mean = tf.reduce_sum(tokens * counted, axis=1) / tf.reduce_sum(counted, axis=1)
        return {"embedding": tf.nn.l2_normalize(mean, axis=1)}

    specs = dict.fromkeys(("input_ids", "attention_mask"), ((None, None), "int32"))
    _save(network, sentence_vector, path, specs)
    ids = np.random.default_rng(0).integers(1000, 30_000, (1, 128), np.int32)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


MODELS = {"small": _small, "resnet50": _resnet50, "minilm": _minilm}


def convert(folder):
    """Write `model.onnx`. ONNX has no Erfc, which GELU uses, so it becomes 1 - Erf."""
    import onnx

    partial = folder / "partial.onnx"
    arguments = "--saved-model", folder / "model", "--output", partial, "--opset", "18"
    subprocess.run([sys.executable, "-m", "tf2onnx.convert", *arguments], check=True)
    model = onnx.load(partial)
    nodes = []
    for node in model.graph.node:
        if node.op_type == "Erfc":
            erf, one = f"{node.name}/erf", f"{node.name}/one"
            nodes += [
                onnx.helper.make_node("Erf", node.input, [erf]),
                onnx.helper.make_node("Constant", [], [one], value_float=1.0),
                onnx.helper.make_node("Sub", [one, erf], node.output),
            ]
        else:
            nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    onnx.save(model, partial)
    partial.replace(folder / "model.onnx")


def export(name, folder):
    import tensorflow as tf

    inputs = MODELS[name](str(folder / "model"))
    loaded = tf.saved_model.load(str(folder / "model"))
    tensors = {key: tf.constant(value) for key, value in inputs.items()}
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "expected.npz", **loaded.signatures["serving_default"](**tensors))
    convert(folder)


def exported(name):
    """Return a model's folder. It is made once, in a process that gives its memory back."""
    folder = workloads.CACHE / "startup" / name
    if not (folder / "model.onnx").exists():
        command = [sys.executable, "-m", "bench.exports", name, folder]
        subprocess.run(command, cwd=workloads.ROOT, check=True)
    return folder


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
