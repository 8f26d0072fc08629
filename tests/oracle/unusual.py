"""Saves models in the less common ways that TensorFlow can, and recurrent and convolutional ones.

It runs in a process of its own: `unusual.py FOLDER`.
"""

import pickle
import sys
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

v1, layers = tf.compat.v1, keras.layers
FOLDER = Path(sys.argv[1])
RANDOM = np.random.default_rng(0)


@contextmanager
def new_session():
    with tf.Graph().as_default(), v1.Session() as session:
        yield session


def save_session(session, name, inputs, outputs, main_op=None):
    v1.saved_model.simple_save(session, str(FOLDER / name), inputs, outputs, main_op)


def static_table(keys, values):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), -1)


def keras_models():
    """Each has independent rows. NAME.pickle has five of them, and the results."""

    def attention(x):
        return layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3, dropout=0.1)(x, x))

    ids, series = RANDOM.integers(0, 9, (5, 6), np.int32), RANDOM.random((5, 6, 4), np.float32)
    images = RANDOM.random((5, 8, 8, 3), np.float32)
    models = {
        "lstm_with_dropout": (
            ids,
            [layers.Embedding(9, 4), layers.LSTM(3, dropout=0.5, recurrent_dropout=0.5)],
        ),
        "masked_gru": (
            ids,
            [layers.Embedding(9, 4, mask_zero=True), layers.Bidirectional(layers.GRU(3))],
        ),
        "attention": (series, [attention, layers.GlobalAveragePooling1D()]),
        "dilated": (series, [layers.Conv1D(2, 2, dilation_rate=2), layers.MaxPool1D()]),
        "images": (
            images,
            [
                *(layers.SeparableConv2D(4, 3), layers.BatchNormalization()),
                *(layers.Conv2DTranspose(2, 3, 2), layers.UpSampling2D(), layers.Flatten()),
            ],
        ),
        "saved_by_tensorflow": (series, [layers.Dense(3), layers.BatchNormalization()]),
    }
    for name, (x, steps) in models.items():
        y = inputs = keras.Input(x.shape[1:], dtype=x.dtype.name, name="x")
        for step in steps:
            y = step(y)
        model = keras.Model(inputs, y)
        model.set_weights([RANDOM.random(w.shape) for w in model.get_weights()])
        if name == "saved_by_tensorflow":
            tf.saved_model.save(model, str(FOLDER / name))
        else:
            model.export(FOLDER / name, verbose=False)
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps((x, model(x).numpy())))


def input_pipelines():
    """The graph doubles the first part of a batch, and adds the second."""
    batch = np.ones((2, 3), np.float32), np.ones((2, 1), np.float32)
    sources = {
        "iterator": lambda: v1.data.make_initializable_iterator(
            tf.data.Dataset.from_tensor_slices(batch).batch(2)
        ).get_next(),
        "queue": lambda: v1.train.batch(
            [batch[0][0], batch[1][0]], 2, 1, 8, False, None, False, True
        ),
    }
    for name, source in sources.items():
        with new_session() as session:
            (rows, offsets), gain = source(), v1.Variable(2.0)
            tf.add(rows * gain, offsets, "y")
            session.run(gain.initializer)
            v1.train.Saver().save(session, str(FOLDER / name / "model"))


def checkpoint_layouts():
    """The graph computes 2 * x + 3."""
    layouts = {
        "no_prefix/": {},
        "first_format/model": {"write_version": 1},
        "first_format_in_shards/model": {"write_version": 1, "sharded": True},
        "shards/model": {"sharded": True},
    }
    for prefix, options in layouts.items():
        (FOLDER / prefix.partition("/")[0]).mkdir()
        config = v1.ConfigProto(device_count={"CPU": 2})
        with tf.Graph().as_default(), v1.Session(config=config) as session:
            with tf.device("/cpu:1"):
                gain = v1.Variable(2.0, name="gain")
            tf.add(v1.placeholder(tf.float32, [], "x") * gain, v1.Variable(3.0, name="bias"), "y")
            session.run(v1.global_variables_initializer())
            v1.train.Saver(**options).save(session, f"{FOLDER}/{prefix}")


def odd_signatures():
    with new_session() as session:
        x = v1.placeholder(tf.float32, [None])
        gain = v1.placeholder_with_default(tf.constant(1.0) + 1, [])
        offset = v1.placeholder_with_default(-x, [None])
        inputs = {"x": x, "same": x, "gain": gain, "offset": offset}
        save_session(session, "defaults", inputs, {"y": x * gain + offset})

    with new_session() as session:
        x = v1.placeholder(tf.float32, [1, 2], "x")
        save_session(session, "stale", {"x": x}, {"y": tf.tile(x, [1, 2]) + 1})
    file = FOLDER / "stale" / "saved_model.pb"
    saved = SavedModel.FromString(file.read_bytes())
    [meta] = saved.meta_graphs
    signature = meta.signature_def["serving_default"]
    for shape in (signature.inputs["x"].tensor_shape, signature.outputs["y"].tensor_shape):
        shape.dim[0].size = -1
    meta.graph_def.node[0].attr["shape"].shape.dim[0].size = -1
    file.write_bytes(saved.SerializeToString())


def initializers():
    with new_session() as session:
        words = v1.placeholder(tf.string, [None])
        ids = static_table(["a", "b"], [1, 2]).lookup(words)
        static_table(v1.placeholder(tf.string, [1]), [3])  # only training could fill it
        save_session(session, "tables_without_main_op", {"words": words}, {"ids": ids})

    with new_session() as session:
        local = [v1.GraphKeys.LOCAL_VARIABLES]
        starts, saved = v1.Variable(0), v1.Variable(0, collections=local)
        unsaved = v1.Variable(5, collections=local)
        session.run([starts.initializer, saved.assign(7)])
        outputs = {"starts": starts + 0, "saved": saved + 0, "unsaved": unsaved + 0}
        infos = {key: v1.saved_model.build_tensor_info(value) for key, value in outputs.items()}
        builder = v1.saved_model.Builder(str(FOLDER / "local_variables"))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": v1.saved_model.build_signature_def({}, infos)},
            main_op=tf.group(starts.assign_add(1)),
            saver=v1.train.Saver([starts, saved]),
        )
        builder.save()

    with new_session() as session:
        x, total = v1.placeholder(tf.int32, []), v1.Variable(0, collections=local)
        y = tf.CriticalSection().execute(lambda: total.assign_add(x) + 0)
        save_session(session, "locked_sum", {"x": x}, {"y": y}, v1.local_variables_initializer())


def version_1_loops():
    """Running sums over (rows, steps, 2), along the steps, along the rows, and of shifted rows."""
    v1.disable_control_flow_v2()
    bodies = {
        "scan_steps": (lambda total, x: total + x, [1, 0, 2]),
        "scan_rows": (lambda total, x: total + x, [0, 1, 2]),
        "scan_shifted": (lambda total, x: tf.roll(total + x, 1, 0), [1, 0, 2]),
    }
    for name, (body, order) in bodies.items():
        with new_session() as session:
            x = v1.placeholder(tf.float32, [None, None, 2])
            sums = tf.scan(body, moved := tf.transpose(x, order), tf.zeros_like(moved[0]))
            save_session(session, name, {"x": x}, {"y": tf.transpose(sums, order)})
    v1.enable_control_flow_v2()


def hidden_state():
    with new_session() as session:
        number = v1.data.make_one_shot_iterator(tf.data.Dataset.range(9)).get_next()
        x = v1.placeholder(tf.int64, [])
        save_session(session, "counting_iterator", {"x": x}, {"y": x + number})

    with new_session() as session:
        variable = v1.Variable(3.0, name="gain")
        session.run(variable.initializer)

        @tf.function
        def scale(x):
            handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="gain")
            return x * tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

        x = v1.placeholder(tf.float32, [])
        save_session(session, "variable_by_name", {"x": x}, {"y": scale(x)})


def table_in_function():
    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64, "x")])
    def remember(x):
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
        table.insert(x, x * x)
        return {"y": table.lookup(x + 1)}

    tf.saved_model.save(tf.Module(), str(FOLDER / "table_in_function"), remember)


keras_models()
input_pipelines()
checkpoint_layouts()
odd_signatures()
initializers()
table_in_function()
version_1_loops()
hidden_state()
