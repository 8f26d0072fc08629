"""Writes the files that the cases read, and what TensorFlow and Keras make of the cases."""

import gzip
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf

from tests.oracle import training_cases as cases

folder = Path(sys.argv[1])


def write_records(name, records, compression=None):
    with tf.io.TFRecordWriter(str(folder / name), compression) as writer:
        for record in records:
            writer.write(record)


def example(i):
    message = tf.train.Example()
    feature = message.features.feature
    feature["pixels"].float_list.value.extend(np.arange(4) + i)
    feature["words"].bytes_list.value.extend([b"w"] * i)
    if i % 2:
        feature["label"].int64_list.value.append(i << 40)
        feature["name"].bytes_list.value.append(b"n\0")
    return message.SerializeToString()


def described(spec):
    return spec.dtype.name, None if spec.shape.rank is None else tuple(spec.shape)


for compression in (None, "GZIP", "ZLIB"):
    name = f"records.{compression}" if compression else "records"
    write_records(name, [b"first", b"", bytes(range(40)), b"last\0"], compression)
write_records("empty", [])
write_records("examples", map(example, range(5)))
(folder / "lines").write_bytes(lines := b"one\r\n\nthr\xc3\xa9e\nno")
(folder / "lines.gz").write_bytes(gzip.compress(lines[:5]) + gzip.compress(lines[5:]))

results = {"pipelines": {}, "trainings": {}}
library = SimpleNamespace(data=tf.data, io=tf.io, ops=tf)
for name, dataset in cases.pipelines(library, folder).items():
    specs = list(map(described, tf.nest.flatten(dataset.element_spec)))
    results["pipelines"][name] = cases.two_passes(dataset), specs, int(dataset.cardinality())
keras.utils.set_random_seed(0)
tf.config.run_functions_eagerly(True)  # tracing would take longer than these few steps
for name, (_, _, last, _) in cases.TRAININGS.items():
    model = cases.classifier(keras.layers, keras.Sequential, last)
    results["trainings"][name] = model.get_weights(), cases.ten_steps(model, keras.optimizers, name)
results["paddings"] = [keras.utils.pad_sequences(cases.SEQUENCES, **o) for o in cases.PADDINGS]
cases.write_summaries(tf.summary, folder / "events")
tf.train.Checkpoint(step=tf.Variable(7), parts={"a/b.c": [tf.Variable([1.5, 2.5])]}).save(
    str(folder / "checkpoints" / "ckpt")
)
(folder / "results.pickle").write_bytes(pickle.dumps(results))
