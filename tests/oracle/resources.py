"""Exports models with tables and with state, and TensorFlow's results for a series of calls."""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

RANDOM = np.random.default_rng(0)
WORDS = ["ant", "bee", "cat", "dög", ""]


def spec(shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype, "x")


def signed(function, *specs):
    return tf.function(function).get_concrete_function(*specs)


def stateful_layers(_):
    x = keras.Input((None, 3), batch_size=2)
    y = layers.LSTM(8, stateful=True, return_sequences=True)(x)
    y = layers.GRU(600, stateful=True, return_sequences=True, dropout=0.2)(y)
    return keras.Model(x, layers.SimpleRNN(4, stateful=True)(y))


def seeds(_):
    x = keras.Input((5, 3))
    y = layers.LSTM(8, return_sequences=True, dropout=0.2, recurrent_dropout=0.1)(x)
    return keras.Model(x, layers.Bidirectional(layers.GRU(4, dropout=0.3))(y))


def lookup_layers(folder):
    (folder / "words.txt").write_text("cat\nbee\n")
    words, numbers = keras.Input((2,), dtype="string"), keras.Input((2,), dtype="int64")
    adapted = layers.StringLookup()
    adapted.adapt(WORDS[:4] + WORDS[:2])
    outputs = [
        adapted(words),
        layers.StringLookup(vocabulary=str(folder / "words.txt"), mask_token="")(words),
        layers.StringLookup(vocabulary=WORDS[:3], invert=True)(numbers),
        layers.IntegerLookup(vocabulary=[3, 1], num_oov_indices=2)(numbers),
    ]
    return keras.Model([words, numbers], outputs)


def checkpointed_tables(_):
    module = tf.Module()
    module.plain = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    module.rows = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.5, 1.5])
    module.dense = tf.lookup.experimental.DenseHashTable(tf.string, tf.int32, -1, "<", ">", 8)
    module.plain.insert(WORDS[:2], np.int64([4, 5]))
    module.rows.insert(WORDS[1:3], [[1.0, 2.0], [3.0, 4.0]])
    module.dense.insert(WORDS[:3], [7, 8, 9])
    module.dense.remove(tf.constant(WORDS[:1]))
    tables = module.plain, module.rows, module.dense

    def look_up(x):
        return [y for table in tables for y in (table.lookup(x), table.size())]

    return module, {"serving_default": signed(look_up, spec([None], tf.string))}


def exported_twice(folder):
    """In a model that was loaded, a function makes the table, and a variable has the path."""
    (folder / "pairs.txt").write_text("cat\t3\nbee\t9\n")
    inner = tf.Module()
    source = tf.lookup.TextFileInitializer(str(folder / "pairs.txt"), tf.string, 0, tf.int64, 1)
    inner.table = tf.lookup.StaticHashTable(source, -1)
    inner.find = tf.function(inner.table.lookup, input_signature=[spec([None], tf.string)])
    tf.saved_model.save(inner, str(folder / "inner"))
    module = tf.Module()
    module.inner = tf.saved_model.load(str(folder / "inner"))
    find = signed(lambda x: module.inner.find(x), spec([None], tf.string))
    return module, {"serving_default": find}


def control_flow(_):
    module = tf.Module()
    module.total, module.steps = tf.Variable([0.0, 1.0]), tf.Variable(0, dtype=tf.int64)
    module.matrix = tf.Variable(RANDOM.normal(size=(2, 2)).astype("f4"))

    @tf.function(jit_compile=False)
    def count(by):
        return module.steps.assign_add(by)

    def step(x):
        before = module.total + 0
        for row in x:
            if row[0] > 0:
                module.total.assign_add(tf.linalg.matvec(module.matrix, row))
                count(tf.constant(2, tf.int64))
            else:
                module.total[1].assign(module.total[0] * row[1])
        branches = [lambda: count(tf.constant(1, tf.int64)), lambda: module.steps + 0]
        return before, module.total + 0, tf.switch_case(tf.shape(x)[0] % 2, branches)

    return module, {
        "serving_default": signed(step, spec([None, 2])),
        "peek": signed(lambda: (module.total * 1, module.steps + 0)),
    }


def streaming(_):
    module = tf.Module()
    module.window = tf.Variable(tf.zeros([6, 2]))
    module.history = tf.Variable(tf.zeros([0, 2]), shape=[None, 2])
    module.last = tf.Variable(["none"], shape=[None])
    module.half = tf.Variable(tf.ones([2], tf.float16))

    def push(x):
        module.window.assign(tf.concat([module.window, x], 0)[-6:])
        module.history.assign(tf.concat([module.history, x], 0))
        module.half.assign_add(tf.cast(x[0], tf.float16))
        return module.window + 0, tf.reduce_sum(module.history, 0), module.half + 0

    def swap(x):
        old = module.last.read_value()
        module.last.assign(x)
        return old

    return module, {
        "serving_default": signed(push, spec([None, 2])),
        "swap": signed(swap, spec([None], tf.string)),
        "history": signed(lambda: module.history.read_value()),
    }


MODELS = [
    *(stateful_layers, seeds, lookup_layers, checkpointed_tables),
    *(exported_twice, control_flow, streaming),
]


def sample(described, size):
    shape = [size if dim is None else dim for dim in described.shape]
    if described.dtype == tf.string:
        return RANDOM.choice(np.array([word.encode() for word in WORDS], object), shape)
    if described.dtype.is_integer:
        return RANDOM.integers(0, 5, shape, described.dtype.as_numpy_dtype)
    return RANDOM.normal(size=shape).astype("f4")


def main(folder):
    for make in MODELS:
        model, path = make(folder), str(folder / make.__name__)
        if isinstance(model, keras.Model):
            model.export(path, verbose=False)
        else:
            tf.saved_model.save(model[0], path, model[1])
        loaded, calls = tf.saved_model.load(path), []
        for size in (2, 2, 2) if make is stateful_layers else (3, 1, 4, 2):
            for name, signature in loaded.signatures.items():
                specs = signature.structured_input_signature[1] if name != "serve" else None
                if specs is not None:
                    inputs = {key: sample(item, size) for key, item in specs.items()}
                    outputs = signature(**{key: tf.constant(x) for key, x in inputs.items()})
                    calls.append((name, inputs, {key: y.numpy() for key, y in outputs.items()}))
        Path(f"{path}.pickle").write_bytes(pickle.dumps(calls))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
