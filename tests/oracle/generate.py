"""Make models with TensorFlow's Python package, and record what it computes for them.

It runs in a process of its own: `generate.py FOLDER`. Each model NAME comes with NAME.pickle.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
FOLDER = Path(sys.argv[1])
RANDOM = np.random.default_rng(0)
MAKERS = []


def maker(function):
    MAKERS.append(function)
    return function


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def to_numpy(value):
    if isinstance(value, tf.SparseTensor | v1.SparseTensorValue):
        return tuple(map(to_numpy, (value.indices, value.values, value.dense_shape)))
    if isinstance(value, tf.RaggedTensor | v1.ragged.RaggedTensorValue):
        return to_numpy(value.values), to_numpy(value.row_splits)
    value = value.numpy() if hasattr(value, "numpy") else value
    return np.array(value, object if isinstance(value, bytes) else None)


def record(name, cases):
    cases = [(key, given, {k: to_numpy(v) for k, v in got.items()}) for key, given, got in cases]
    (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(cases))


def record_calls(name, calls):
    model = tf.saved_model.load(str(FOLDER / name))
    record(
        name,
        [
            (key, given, model.signatures[key](**{k: tf.constant(v) for k, v in given.items()}))
            for key, given in calls
        ],
    )


def save_module(name, module, signatures, calls):
    """`signatures` maps each name to a function and the specs of its arguments."""
    functions = {
        key: tf.function(function, input_signature=specs)
        for key, (function, *specs) in signatures.items()
    }
    tf.saved_model.save(module, str(FOLDER / name), functions)
    record_calls(name, calls)


def save_keras(name, layers, shape):
    keras.Sequential([keras.Input(shape, name="x"), *layers]).export(FOLDER / name, verbose=False)
    record_calls(name, [("serving_default", {"x": normal(rows, *shape)}) for rows in (1, 5)])


@maker
def keras_models():
    layers = keras.layers
    save_keras(
        "dense", [layers.Dense(64, "tanh"), layers.Dense(64, "tanh"), layers.Dense(10)], (32,)
    )
    convolution = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU()]
    save_keras("conv", [*convolution, layers.MaxPool2D(), layers.Flatten()], (8, 8, 3))
    save_keras("lstm", [layers.LSTM(6), layers.Dense(2)], (5, 3))


@maker
def stateful():
    module = tf.Module()
    module.value = tf.Variable(np.zeros(16, np.float32))
    module.calls = tf.Variable(0)

    @tf.function
    def assign(x):
        module.value.assign(x)

    def store(x):
        assign(x)
        return {"calls": module.calls.assign_add(1)}

    def store_one(x, other):
        assign(x)
        return {"negated": -other}

    def add(x):
        return {"value": module.value.assign_add(x)}

    spec = tf.TensorSpec([16], name="x")
    save_module(
        "stateful",
        module,
        {
            "store": (store, spec),
            "store_one": (store_one, spec, tf.TensorSpec([None], name="other")),
            "add": (add, spec),
            "read": (lambda: {"value": module.value + 0},),
        },
        [("store", {"x": normal(16)}), ("add", {"x": normal(16)}), ("read", {})],
    )


@maker
def control_flow():
    module = tf.Module()
    module.step = tf.Variable(1.0)

    def branch(x):
        return {"y": tf.cond(x > 0, lambda: x * module.step, lambda: -x - 1)}

    def count(x):
        return {"y": tf.while_loop(lambda i: i < x, lambda i: [i + module.step], [0.0])[0]}

    @tf.function(jit_compile=True)
    def increment(i):
        return i + 1

    def compiled_loop(x):
        return {"y": tf.while_loop(lambda i: i < x, lambda i: [increment(i)], [0.0])[0]}

    functions = {"branch": branch, "count": count, "compiled_loop": compiled_loop}
    signatures = {key: (f, tf.TensorSpec([], name="x")) for key, f in functions.items()}
    calls = [(key, {"x": np.float32(x)}) for key in functions for x in (-2, 5)]
    save_module("control_flow", module, signatures, calls)
    save_module(
        "compiled",
        tf.Module(),
        {"serving_default": (lambda x: {"y": increment(x)}, tf.TensorSpec([None], name="x"))},
        [("serving_default", {"x": normal(3)})],
    )


@maker
def text_and_tables():
    vocabulary = FOLDER / "words.txt"
    vocabulary.write_text("zero\none\ntwo\n")
    module = tf.Module()
    module.file = tf.saved_model.Asset(str(vocabulary))
    module.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(module.file, tf.string, -2, tf.int64, -1), -1
    )
    module.embedding = tf.Variable(normal(4, 2))

    two = tf.constant(2.0)

    def look_up(words, scale=two):
        ids = module.table.lookup(words)
        return {
            "ids": ids,
            "upper": tf.strings.upper(words),
            "vectors": tf.gather(module.embedding, ids + 1) * scale,
            "file": tf.io.read_file(module.file),
        }

    specs = tf.TensorSpec([None], tf.string, "words"), tf.TensorSpec([], name="scale")
    words = np.array([b"two", b"a\0", b"", b"zero"], object)
    calls = [("serving_default", {"words": words, "scale": np.float32(3)})]
    save_module("tables", module, {"serving_default": (look_up, *specs)}, calls)
    vocabulary.unlink()


@maker
def variables_in_bodies():
    """Variables that loops, branches and nested calls read, and one that a loop writes."""
    module = tf.Module()
    module.table, module.gain = tf.Variable(normal(5, 3)), tf.Variable(normal(3))
    module.turns = tf.Variable(0)

    @tf.function
    def scaled(weights, x):
        return x * weights

    def step(i, total):
        row = tf.cond(i % 2 == 0, lambda: tf.gather(module.table, i), lambda: module.gain + 0)
        module.turns.assign_add(1)
        return i + 1, total + scaled(module.gain, row)

    def run(x):
        total = tf.while_loop(lambda i, _: i < tf.shape(module.table)[0], step, [0, x])[1]
        picked = tf.switch_case(
            module.turns // 5 % 2, [lambda: module.table.gather_nd([[1]])[0], lambda: x]
        )
        return {"y": total + picked + scaled(module.table, x)[0], "turns": module.turns + 0}

    calls = [("serving_default", {"x": normal(3)}) for _ in range(3)]
    signatures = {"serving_default": (run, tf.TensorSpec([3], name="x"))}
    save_module("variables_in_bodies", module, signatures, calls)


@maker
def mutable_table():
    module = tf.Module()
    module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    module.table.insert(["saved"], np.int64([7]))

    def count(words):
        before = module.table.lookup(words)
        module.table.insert(words, before + 1)
        return {"before": before}

    signatures = {"serving_default": (count, tf.TensorSpec([None], tf.string, "words"))}
    calls = [("serving_default", {"words": np.array([b"saved", b"new"], object)})] * 2
    save_module("mutable_table", module, signatures, calls)


@maker
def composites():
    builder = v1.saved_model.Builder(str(FOLDER / "composites"))
    with tf.Graph().as_default(), v1.Session() as session:
        sparse = v1.sparse_placeholder(tf.float32, [None, 3])
        ragged = v1.ragged.placeholder(tf.int32, 2, [])
        text = v1.placeholder(tf.string, [None])
        inputs = {"sparse": sparse, "ragged": ragged, "text": text}
        outputs = {
            "dense": tf.sparse.to_dense(sparse),
            "transposed": tf.sparse.transpose(sparse),
            "doubled": ragged * 2,
            "words": tf.strings.split(text),
        }
        infos = [
            {key: v1.saved_model.build_tensor_info(value) for key, value in side.items()}
            for side in (inputs, outputs)
        ]
        signatures = {"serving_default": v1.saved_model.build_signature_def(*infos)}
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
    builder.save()


@maker
def parts_and_anonymous_tables():
    module = tf.Module()
    entries = tf.lookup.KeyValueTensorInitializer([1, 2], [10, 20])
    module.table = tf.lookup.StaticHashTable(entries, 0, experimental_is_anonymous=True)

    @tf.function(
        input_signature=[tf.RaggedTensorSpec([None] * 2, tf.int32), tf.SparseTensorSpec([3])]
    )
    def total(r, s):
        return {"r": tf.reduce_sum(module.table.lookup(r), 1), "s": tf.sparse.to_dense(s)}

    tf.saved_model.save(module, str(FOLDER / "parts"), total)

    builder = v1.saved_model.Builder(str(FOLDER / "half_saved"))
    with tf.Graph().as_default(), v1.Session() as session:
        x, saved, unsaved = v1.placeholder(tf.float32), v1.Variable(1.0), v1.Variable(2.0, name="b")
        session.run(saved.initializer)
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * saved + unsaved})
        builder.add_meta_graph_and_variables(
            session, [], {"a": signature}, saver=v1.train.Saver([saved])
        )
        builder.add_meta_graph(["train"], saver=v1.train.Saver([saved]))
    builder.save()


@maker
def checkpoints():
    """A training run of TensorFlow 1, with variables of both kinds, and one in partitions."""
    with tf.Graph().as_default(), v1.Session() as session:
        x, label = (v1.placeholder(tf.float32, [None, 4], name) for name in ("x", "label"))
        weights = v1.get_variable("weights", [4, 4], partitioner=v1.fixed_size_partitioner(2))
        bias = v1.get_variable("bias", [4], use_resource=False)
        v1.Variable([b"a\0", b"b"], name="names")
        y = tf.add(tf.matmul(x, weights), bias, "y")
        train = v1.train.AdamOptimizer().minimize(tf.reduce_sum(tf.square(y - label)))
        session.run(v1.global_variables_initializer())
        saver, given = v1.train.Saver(), normal(2, 4)
        for step in (1, 2):
            session.run(train, {x: given, label: normal(2, 4)})
            saver.save(session, str(FOLDER / "training" / "model.ckpt"), step)
        values = {"y": y, "weights": tf.convert_to_tensor(weights), "bias": bias}
        record("training", [(None, {"x": given}, session.run(values, {x: given}))])


@maker
def foreign_formats():
    converter = tf.lite.TFLiteConverter.from_saved_model(str(FOLDER / "dense"))
    (FOLDER / "model.tflite").write_bytes(converter.convert())


@maker
def casts():
    """What each dtype's bytes mean to TensorFlow."""
    names = "float16 bfloat16 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
    names += " complex64 complex128 float8_e5m2 float8_e4m3fn int4 uint4"
    values = {}
    for name in names.split():
        source = tf.constant([0, 1, 2, 3, 6], tf.int32 if "int4" in name else tf.float32)
        values[name] = tf.cast(source, name).numpy()
    for name in ("qint8", "quint8", "qint16", "quint16", "qint32"):
        with tf.Graph().as_default(), v1.Session() as session:
            x = tf.constant([-1.0, 0.0, 0.5])
            values[name] = session.run(tf.quantization.quantize(x, -1, 1, name)[0])
    (FOLDER / "casts.pickle").write_bytes(pickle.dumps(values))


@maker
def version_1_graphs():
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [], "x")
        tf.identity(v1.cond(x > 0, lambda: tf.square(x, "inner"), lambda: -x), "branch")
        tf.identity(v1.while_loop(lambda i: i < x, lambda i: tf.add(i, 1, "next"), [0.0]), "loop")
    v1.enable_control_flow_v2()
    tf.io.write_graph(graph, str(FOLDER), "switches.pb", as_text=False)

    builder = v1.saved_model.Builder(str(FOLDER / "tagged"))
    for factor, tags in ((2.0, ["serve"]), (3.0, ["serve", "gpu"]), (4.0, ["train"])):
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None], "x")
            with tf.device("/job:worker/task:1/device:GPU:0"):
                y = x * factor
            signatures = {"scale": v1.saved_model.predict_signature_def({"in put": x}, {"y/0": y})}
            if factor == 2:
                builder.add_meta_graph_and_variables(session, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
    builder.save()


keras.utils.set_random_seed(0)
for make in MAKERS:
    make()
