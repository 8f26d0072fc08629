"""Saves convolutional, recurrent and mixed models, with TensorFlow's results for calls in order.

It runs in a process of its own: `architectures.py FOLDER`.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)
MODELS = {}


def model(make):
    MODELS[make.__name__] = make
    return make


def weights(*shape):
    return tf.Variable(RANDOM.normal(0, 0.5, shape).astype(np.float32))


def module(function, *kept, **specs):
    """Return a module whose signature is `function`, and whose variables and tables are `kept`."""
    root = tf.Module()
    named = {key: tf.TensorSpec(*spec, name=key) for key, spec in specs.items()}
    root.kept, root.call = list(kept), tf.function(function).get_concrete_function(**named)
    return root


@model
def convolutions():
    x = keras.Input((None, None, 6))
    chosen = [
        layers.Conv2D(17, 3, padding="same", activation="swish"),
        layers.Conv2D(4, (2, 3), (2, 1), activation="gelu"),
        layers.Conv2D(5, 3, dilation_rate=2, padding="same"),
        layers.Conv2D(9, 3, 2, "same", groups=3, activation="relu"),
        layers.DepthwiseConv2D(3, 2, "same", depth_multiplier=3, activation="hard_swish"),
        layers.DepthwiseConv2D(3, dilation_rate=2, padding="same"),
        layers.SeparableConv2D(8, 5, padding="same"),
        layers.Conv2DTranspose(3, 3, 2, "same"),
        layers.Conv2DTranspose(3, 4, (3, 2)),
        *(layers.MaxPool2D(3, 2, "same"), layers.AveragePooling2D(3, 2, "same")),
        *(layers.GlobalAveragePooling2D(), layers.GlobalMaxPooling2D()),
        *(layers.UpSampling2D(), layers.UpSampling2D((2, 3), interpolation="bilinear")),
        *(layers.Resizing(5, 9), layers.ZeroPadding2D((1, 2)), layers.Cropping2D(1)),
    ]
    return keras.Model(x, [layer(x) for layer in chosen])


@model
def temporal():
    x = keras.Input((None, 5))
    chosen = [
        layers.Conv1D(7, 3, padding="causal", dilation_rate=2),
        layers.Conv1D(20, 4, 3, "same", activation="tanh"),
        *(layers.DepthwiseConv1D(3), layers.SeparableConv1D(4, 2), layers.Conv1DTranspose(2, 3, 2)),
        *(layers.MaxPool1D(), layers.AveragePooling1D(3, padding="same"), layers.UpSampling1D()),
    ]
    return keras.Model(x, [layer(x) for layer in chosen])


@model
def residual():
    x = given = keras.Input((None, None, 3))
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(24, 3, 2, "same")(x)))
    y = layers.ReLU(6.0)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, 1, "same")(x)))
    gate = layers.Conv2D(24, 1, activation="sigmoid")(
        layers.GlobalAveragePooling2D(keepdims=True)(y)
    )
    y = layers.BatchNormalization()(layers.Conv2D(24, 1)(y * gate))
    return keras.Model(
        given, layers.Dense(4)(layers.GlobalAveragePooling2D()(layers.ReLU()(x + y)))
    )


@model
def application():
    network = keras.applications.MobileNetV3Small(
        (64, 64, 3), weights=None, classes=7, classifier_activation=None
    )
    # Untrained statistics would shrink every output to zero, and any back end would agree on that.
    for layer in network.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    network(RANDOM.normal(0, 2, (16, 64, 64, 3)), training=True)
    return network


@model
def recurrent():
    x = keras.Input((None, 5))
    outputs = [
        layers.LSTM(19)(x),
        *layers.LSTM(4, return_sequences=True, return_state=True, go_backwards=True)(x),
        layers.GRU(6, reset_after=False)(layers.GRU(7, return_sequences=True)(x)),
        layers.Bidirectional(layers.SimpleRNN(3, return_sequences=True), "sum")(x),
        layers.RNN([layers.LSTMCell(3), layers.GRUCell(2)])(x),
    ]
    return keras.Model(x, outputs)


@model
def masked():
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(10, 8, mask_zero=True)(ids)
    both = layers.Bidirectional(layers.LSTM(6, return_sequences=True))(x)
    return keras.Model(ids, [both, layers.Bidirectional(layers.GRU(5))(x)])


@model
def unrolled():
    x = keras.Input((6, 4))
    return keras.Model(
        x, [layers.LSTM(5, unroll=True)(x), layers.TimeDistributed(layers.Dense(2))(x)]
    )


@model
def attention():
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(10, 32, mask_zero=True)(ids)
    outputs = [
        layers.MultiHeadAttention(2, 16)(x, x, use_causal_mask=True),
        layers.GroupQueryAttention(4, 4, 2)(x, x),
        layers.Attention()([x, x]),
        layers.AdditiveAttention()([x, x]),
    ]
    return keras.Model(ids, outputs)


@model
def transformer():
    ids = keras.Input((None,), dtype="int32")
    x = layers.LayerNormalization()(layers.Embedding(10, 24, mask_zero=True)(ids))
    x = layers.RMSNormalization()(x + layers.MultiHeadAttention(3, 8)(x, x, use_causal_mask=True))
    x = layers.Dense(40, "silu")(x) * layers.Dense(40)(x)
    return keras.Model(ids, layers.Dense(5, "hard_swish")(layers.Dense(24, "gelu")(x)))


@model
def loops():
    kernel = weights(4, 4)

    def call(x):
        limit = tf.cast(tf.shape(x)[1], tf.float32) * 50
        _, doubled = tf.while_loop(
            lambda n, y: tf.reduce_sum(tf.abs(y)) < limit, lambda n, y: (n + 1, y * 2), (0, x)
        )
        _, a, b = tf.while_loop(
            lambda i, a, b: i < 5, lambda i, a, b: (i + 1, b, a + b), (2, x, -x / 3)
        )

        def outer(state, step):
            inner = tf.foldl(lambda total, row: tf.tanh(total @ kernel + row), step[:, None], state)
            return tf.cond(tf.reduce_sum(inner) > 0, lambda: inner, lambda: inner @ kernel)

        items = tf.TensorArray(tf.float32, 9)
        count, items = tf.while_loop(
            lambda i, _: tf.logical_and(i < 9, tf.cast(i, tf.float32) < 1 + tf.abs(x[0, 0, 0])),
            lambda i, items: (i + 1, items.write(i, x[:, 0] * tf.cast(i, tf.float32))),
            (0, items),
        )
        total = x[:, 0]
        for i in tf.range(1, tf.shape(x)[1]):
            total = total * 0.5 + x[:, i]
        steps = tf.TensorArray(tf.float32, tf.shape(x)[1])
        for i in tf.range(tf.shape(x)[1] - tf.cast(x[0, 0, 0] > 0, tf.int32)):
            steps = steps.write(i, x[:, i] + 1)
        for i in tf.range(tf.shape(x)[1]):
            if x[0, i, 0] > 100:
                tf.Assert(False, ["never"])
            if x[0, i, 0] > 1:
                break
            total += 1
        which = tf.cast(x[0, 0, 1] * 2, tf.int32)
        return {
            **{"doubled": doubled, "a": a, "b": b, "count": count, "items": items.stack()},
            "nested": tf.scan(outer, x, tf.ones([1, 4])),
            "total": total,
            "steps": steps.stack(),
            "case": tf.switch_case(which, [lambda: x + 1, lambda: x @ kernel, lambda: -x]),
        }

    return module(call, kernel, x=([None, None, 4],))


@model
def clicks():
    word, key = (keras.Input((1,), dtype="string", name=name) for name in ("word", "key"))
    number = keras.Input((1,), name="number")
    columns = [
        layers.StringLookup(vocabulary=list("01234"))(word),
        layers.Hashing(9)(key),
        layers.Discretization([-1.0, 0.0, 2.0])(number),
    ]
    x = layers.Concatenate()([layers.Flatten()(layers.Embedding(9, 4)(x)) for x in columns])
    return keras.Model([word, key, number], layers.Dense(1)(layers.Dense(8, "relu")(x)))


@model
def stateful():
    x = keras.Input(batch_shape=(2, None, 3))
    return keras.Model(x, layers.Dense(2)(layers.LSTM(5, stateful=True)(x)))


@model
def streaming():
    """It writes first, computes on both sides of an uncovered op, and returns a string."""
    history, first, second, table = weights(4, 8), weights(8, 160), weights(81, 500), weights(10, 8)

    def call(ids):
        window = history.assign(
            tf.concat([history[1:], tf.cast(ids[:1, None], "float32") + history[:1] / 2], 0)
        )
        hidden = tf.nn.relu((tf.gather(table, ids) + tf.reduce_mean(window, 0)) @ first)
        y = tf.tanh(
            tf.cast(tf.abs(tf.signal.rfft(tf.cast(hidden, "float64"))), "float32") @ second / 1000
        )
        return {"y": y, "again": y, "ids": ids, "text": tf.strings.as_string(ids), "window": window}

    return module(call, history, first, second, table, ids=([None], tf.int32))


def version_1(path):
    """A recurrent layer as `dynamic_rnn` built it, behind a branch on a flag with a default."""
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, None, 3], "x")
        training = v1.placeholder_with_default(False, [])
        steps = tf.transpose(
            tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x * 2), [1, 0, 2]
        )
        kernel, length = (
            v1.Variable(RANDOM.normal(0, 0.5, (8, 5)).astype(np.float32)),
            tf.shape(steps)[0],
        )
        inputs = tf.TensorArray(tf.float32, length).unstack(steps)

        def turn(i, state, outputs):
            state = tf.tanh(tf.concat([inputs.read(i), state], 1) @ kernel)
            return i + 1, state, outputs.write(i, state)

        first = 0, tf.zeros([tf.shape(x)[0], 5]), tf.TensorArray(tf.float32, length)
        _, state, outputs = tf.while_loop(
            lambda i, *_: i < length, turn, first, maximum_iterations=length
        )
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(
            session, path, {"x": x}, {"state": state, "all": outputs.stack()}
        )
    v1.enable_control_flow_v2()


def sample(spec, rows):
    first, *others = spec.shape
    shape = [first or rows, *(size or 6 + rows * (i + 1) for i, size in enumerate(others))]
    if spec.dtype.is_floating:
        return RANDOM.normal(0, 2, shape).astype(np.float32)
    numbers = RANDOM.integers(0, 10, shape, np.int32)
    return numbers.astype(bytes).astype(object) if spec.dtype == tf.string else numbers


def record(path):
    loaded = tf.saved_model.load(path)
    signature, cases = loaded.signatures["serving_default"], []
    for rows in (2, 2, 2) if path.endswith("stateful") else (1, 5, 2):
        specs = signature.structured_input_signature[1]
        inputs = {key: sample(spec, rows) for key, spec in specs.items()}
        outputs = signature(**{key: tf.constant(value) for key, value in inputs.items()})
        cases.append((inputs, {key: np.asarray(value) for key, value in outputs.items()}))
    Path(f"{path}.pickle").write_bytes(pickle.dumps(cases))


def main(folder):
    keras.utils.set_random_seed(0)
    for name, make in MODELS.items():
        made, path = make(), str(folder / name)
        if not isinstance(made, keras.Model):
            tf.saved_model.save(made, path, made.call)
        else:
            for weight in made.weights if name != "application" else ():
                if weight.dtype == "float32" and len(weight.shape) == 1:
                    weight.assign(RANDOM.uniform(0.5, 1.5, weight.shape))
            made.export(path, verbose=False)
        record(path)
    version_1(str(folder / "version_1"))
    record(str(folder / "version_1"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
