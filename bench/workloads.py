"""The models and inputs that the benchmarks share. Models are built once, under build/bench."""

import functools
import os
from pathlib import Path

import numpy as np

import tfcy

ROOT = Path(__file__).parent.parent
CACHE = ROOT / "build" / "bench"
MODELS = Path(os.environ.get("TFCY_TEST_MODELS", ROOT.parent / "shared" / "models"))
LSTM = MODELS / "lstm_frozen" / "model"
LARGE = 2048, 4096, 4096, 4096, 1000  # the widths of a network whose memory is measured
PRODUCT = 2048  # each size of the product that is held against the peak rate


def _dense(*sizes):
    import keras

    # Keras's default biases are zeros, which any optimizer of constants would remove.
    dense = functools.partial(keras.layers.Dense, bias_initializer="random_normal")
    hidden = [dense(size, activation="relu") for size in sizes[1:-1]]
    return keras.Sequential([keras.Input(sizes[:1], name="x"), *hidden, dense(sizes[-1])])


def _ranker():
    import keras

    ids = [keras.Input((1,), dtype="int32", name=f"id{i}") for i in range(10)]
    numbers = keras.Input((13,), name="numbers")
    embedded = [keras.layers.Flatten()(keras.layers.Embedding(1000, 16)(x)) for x in ids]
    x = keras.layers.Concatenate()([*embedded, numbers])
    for size, activation in ((256, "relu"), (128, "relu"), (1, "sigmoid")):
        x = keras.layers.Dense(size, activation, bias_initializer="random_normal")(x)
    return keras.Model([*ids, numbers], x)


def _normalized():
    """Other widths and layers than those of the targets."""
    import keras
    from keras import layers

    x = given = keras.Input((100,), name="x")
    x = layers.Activation("gelu")(layers.BatchNormalization()(layers.Dense(300)(x)))
    x = layers.LayerNormalization()(x + layers.Dense(300, "swish")(x))
    return keras.Model(given, layers.Dense(37, "softmax")(layers.Dense(90, "tanh")(x)))


def _application(name):
    import keras

    image = keras.Input((224, 224, 3), name="x")
    model = getattr(keras.applications, name)(
        weights=None, input_tensor=image, classifier_activation=None
    )
    # Untrained statistics would shrink every output to zero, and any rival would agree on that.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model([np.random.default_rng(0).random((8, 224, 224, 3), np.float32)], training=True)
    return model


def _small_cnn():
    import keras
    from keras import layers

    x = given = keras.Input((28, 28, 1), name="x")
    for filters in (16, 32):
        x = layers.Conv2D(filters, 3, activation="relu", bias_initializer="random_normal")(x)
        x = layers.MaxPooling2D()(x)
    return keras.Model(given, layers.Dense(10)(layers.Flatten()(x)))


def _recurrent(kind):
    import keras
    from keras import layers

    given = keras.Input((50, 32), name="x")
    layer = layers.LSTM(64) if kind == "lstm" else layers.Bidirectional(layers.GRU(48))
    return keras.Model(given, layers.Dense(10)(layer(given)))


def _encoder():
    import keras
    from keras import layers

    dense = functools.partial(layers.Dense, bias_initializer="random_normal")
    x = given = keras.Input((64, 256), name="x")
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        x = layers.LayerNormalization()(x + dense(256)(dense(1024, "gelu")(x)))
    return keras.Model(given, x)


def _attention():
    import keras

    x = keras.Input((None, 256), name="x")
    return keras.Model(x, keras.layers.MultiHeadAttention(4, 64)(x, x))


def _clicks():
    import keras
    from keras import layers

    inputs, columns = [], []
    for i in range(10):
        for name, dtype, layer in (
            ("word", "string", layers.StringLookup(vocabulary=[f"w{n}" for n in range(999)])),
            ("key", "string", layers.Hashing(1000)),
            ("number", "float32", layers.Discretization(np.linspace(0, 1, 20).tolist())),
        ):
            inputs.append(keras.Input((1,), dtype=dtype, name=f"{name}{i}"))
            columns.append(layers.Flatten()(layers.Embedding(1000, 8)(layer(inputs[-1]))))
    x = layers.Concatenate()(columns)
    for size, activation in ((128, "relu"), (64, "relu"), (1, "sigmoid")):
        x = layers.Dense(size, activation, bias_initializer="random_normal")(x)
    return keras.Model(inputs, x)


def _save_function(path, function, **specs):
    import tensorflow as tf

    named = {key: tf.TensorSpec(*spec, name=key) for key, spec in specs.items()}
    concrete = tf.function(lambda **inputs: {"y": function(tf, **inputs)}).get_concrete_function
    tf.saved_model.save(tf.Module(), path, concrete(**named))


def _lstm(tf, x):
    graph_def = tf.compat.v1.GraphDef.FromString(next(LSTM.glob("*.pb")).read_bytes())
    feeds = {"X:0": x, "keep_prob:0": tf.constant(1.0)}
    return tf.import_graph_def(graph_def, feeds, ["output:0"])[0]


def _heavy(tf, x):
    square = tf.fill([512, 512], x[0])
    for _ in range(4):
        square = tf.tanh(square @ square)
    return tf.reduce_max(square, [0, 1])[None]


_KERAS_MODELS = {
    "small": lambda: _dense(32, 64, 64, 10),
    "wide": lambda: _dense(512, 1024, 1024, 10),
    "large": lambda: _dense(*LARGE),
    "product": lambda: _dense(PRODUCT, PRODUCT),
    "ranker": _ranker,
    "normalized": _normalized,
    "mobilenet": lambda: _application("MobileNetV2"),
    "resnet": lambda: _application("ResNet50"),
    "efficientnet": lambda: _application("EfficientNetB0"),
    "small_cnn": _small_cnn,
    "keras_lstm": lambda: _recurrent("lstm"),
    "keras_gru": lambda: _recurrent("gru"),
    "encoder": _encoder,
    "attention": _attention,
    "clicks": _clicks,
}
_FUNCTIONS = {
    "one_op": (lambda tf, x: -x, {"x": ([None],)}),
    "first_element": (lambda tf, x: tf.gather(x, [0]), {"x": ([None],)}),
    "strings": (lambda tf, x: tf.reverse(x, [0]), {"x": ([None], "string")}),
    "heavy": (_heavy, {"x": ([None],)}),
    "lstm": (_lstm, {"x": ([None, 784],)}),
    "many_inputs": (
        lambda tf, **inputs: tf.concat([inputs[key] for key in sorted(inputs)], 1),
        {f"x{i}": ([None, 4],) for i in range(50)},
    ),
}


def saved_model(name):
    path = str(CACHE / name)
    if Path(path, "saved_model.pb").exists():
        return path
    if name in _FUNCTIONS:
        function, specs = _FUNCTIONS[name]
        _save_function(path, function, **specs)
    else:
        import keras

        model, _, policy = name.partition(".")  # as in "encoder.mixed_float16"
        keras.utils.set_random_seed(0)
        keras.config.set_dtype_policy(policy or "float32")
        _KERAS_MODELS[model]().export(path, verbose=False)
    return path


def placed(shape, offset=0):
    """Return random float32 values that start `offset` bytes after a 64-byte boundary."""
    nbytes = int(np.prod(shape)) * 4
    array = tfcy.empty(nbytes + offset, np.uint8)[offset:].view(np.float32).reshape(shape)
    np.random.default_rng(0).random(out=array, dtype=np.float32)
    return array


def ordinary(shape):
    """Return an array placed as malloc usually places them: 16 bytes off."""
    return placed(shape, 16)


def one_op_graph(op_type):
    """Return a graph that computes `y` from the float32 vector `x`."""
    graph = tfcy.Graph()
    x = graph.add_op("Placeholder", [], {"dtype": np.float32, "shape": [None]}, "x").outputs[0]
    return graph, x, graph.add_op(op_type, [x], {}, "y").outputs[0]


def tf_session(graph, **config):
    """Return TensorFlow's own session on the same graph, and that graph."""
    import tensorflow as tf

    with tf.Graph().as_default() as tf_graph:
        graph_def = tf.compat.v1.GraphDef.FromString(graph.as_graph_def().SerializeToString())
        tf.import_graph_def(graph_def, name="")
    return tf.compat.v1.Session(graph=tf_graph, config=tf.compat.v1.ConfigProto(**config))


@functools.cache
def _floor_module():
    import pyximport

    pyximport.install(
        build_dir=str(CACHE / "floor"),
        setup_args={"include_dirs": [str(ROOT), np.get_include()]},
        language_level=3,
    )
    from bench import floor

    return floor


def floor(plan, *arrays):
    """Return the C floor for a callable or a signature's plan, as a rival."""
    return functools.partial(_floor_module().run, plan.executable, arrays)
