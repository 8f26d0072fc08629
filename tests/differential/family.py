"""Makes random models with TensorFlow's Python package, and records what plain calls of them give.

    python family.py FOLDER FIRST LAST

It saves each model that is not there yet, and records under the present oneDNN setting. A model is
a chain of the layers below, each of which takes and returns WIDTH floats for each row.
"""

import os
import pickle
import random
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
WIDTH = 8
SPECS = {
    "x": tf.TensorSpec([None, WIDTH], tf.float32, "x"),
    "ids": tf.TensorSpec([None], tf.int32, "ids"),
    "words": tf.TensorSpec([None], tf.string, "words"),
}
STYLES = ["2", "2", "2", "1 with references", "1 with resources", "1 saved again by 2"]
LAYERS = {}


def layer(*traits):
    """A layer makes its variables and tables, and returns a function of the rows and the inputs."""

    def register(make):
        LAYERS[make.__name__] = make, set(traits)
        return make

    return register


class Parts:
    """What a model's layers are made of."""

    def __init__(self, seed, style):
        self.rng, self.style = np.random.default_rng(seed), style
        self.module = tf.Module()
        self.module.kept, self.state = [], {}

    def keep(self, item):
        self.module.kept.append(item)
        return item

    def variable(self, value):
        if self.style == "2":
            return self.keep(tf.Variable(value))
        return v1.Variable(value, use_resource=self.style != "1 with references")

    def weights(self, *shape):
        return self.variable(self.rng.normal(0, 0.5, shape).astype(np.float32))

    def observe(self, read):
        self.state[f"state{len(self.state)}"] = read


def column(values):
    return tf.cast(values, tf.float32)[:, None]


@layer("dense")
def dense(parts):
    kernel, bias = parts.weights(WIDTH, WIDTH), parts.weights(WIDTH)
    activation = parts.rng.choice([tf.nn.relu, tf.nn.relu6, tf.tanh, tf.nn.elu, tf.nn.leaky_relu])
    return lambda h, _: activation(tf.nn.bias_add(tf.matmul(h, kernel), bias))


@layer("dense")
def large_transposed_kernel(parts):
    up, down = parts.weights(WIDTH, 2**16), parts.weights(WIDTH, 2**16)
    return lambda h, _: tf.matmul(tf.tanh(tf.matmul(h, up)), tf.transpose(down * 0.001))


@layer("dense")
def layer_norm(parts):
    gain = parts.weights(WIDTH)

    def apply(h, _):
        mean, variance = tf.nn.moments(h, 1, keepdims=True)
        return (h - mean) * tf.math.rsqrt(variance + 0.1) * gain

    return apply


@layer("dense")
def embedding(parts):
    table = parts.weights(6, WIDTH)
    return lambda h, inputs: h + tf.gather(table, after(h, inputs["ids"]))


@layer("dense")
def check_numerics(parts):
    return lambda h, _: tf.debugging.check_numerics(h, "not finite")


@layer()
def convolution(parts):
    is_depthwise = parts.rng.random() < 0.5
    kernel = parts.weights(2, 2, 2, 1 if is_depthwise else 2)
    scale, shift = parts.weights(2), parts.weights(2)
    padding = "SAME" if parts.rng.random() < 0.6 else [[0, 0], [1, 0], [0, 1], [0, 0]]
    convolve = tf.nn.depthwise_conv2d if is_depthwise else tf.nn.conv2d

    def apply(h, _):
        y = convolve(tf.reshape(h, [-1, 2, 2, 2]), kernel, [1] * 4, padding)
        return tf.reshape(tf.nn.relu(y * tf.math.rsqrt(scale * scale + 1) + shift), [-1, WIDTH])

    return apply


@layer()
def pooling_and_resizing(parts):
    kernel, pool = parts.weights(3, 3, 2, 2), parts.rng.choice([tf.nn.avg_pool2d, tf.nn.max_pool2d])

    def apply(h, _):
        # With oneDNN, TensorFlow's own pooling treats NaN and -inf in yet another way.
        y = tf.reshape(tf.where(tf.math.is_finite(h), h, 0.0), [-1, 2, 2, 2])
        y = tf.nn.conv2d_transpose(y, kernel, tf.shape(y) * [1, 2, 2, 1], 2)
        return tf.reshape(pool(tf.image.resize(y, [5, 3]), [3, 2], [3, 2], "SAME"), [-1, WIDTH])

    return apply


@layer()
def recurrence(parts):
    inward, around = parts.weights(2, 2), parts.weights(2, 2)

    def apply(h, _):
        steps = tf.transpose(tf.reshape(h, [-1, 4, 2]), [1, 0, 2])
        states = tf.scan(lambda state, x: tf.tanh(x @ inward + state @ around), steps, steps[0])
        return tf.reshape(tf.transpose(states, [1, 0, 2]), [-1, WIDTH])

    return apply


@layer()
def branch_on_variable(parts):
    flag, gain = parts.weights(), parts.weights(WIDTH)
    return lambda h, _: tf.cond(flag > 0, lambda: h * gain, lambda: h - gain)


@layer()
def loop(parts):
    kernel, turns = parts.weights(WIDTH, WIDTH), parts.variable(3)

    def turn(i, h):
        return i + 1, tf.tanh(tf.matmul(h, kernel))

    return lambda h, _: tf.while_loop(lambda i, _: i < turns, turn, (0, h))[1]


@layer()
def nested_call(parts):
    gain = parts.weights(WIDTH)
    inner = tf.function(lambda h: h * gain + 1) if parts.style == "2" else lambda h: h * gain
    return lambda h, _: inner(inner(h))


@layer()
def map_over_rows(parts):
    gain = parts.weights(WIDTH)
    return lambda h, _: tf.reshape(tf.map_fn(lambda row: row * gain, h), [-1, WIDTH])


@layer("words")
def vocabulary(parts):
    entries = tf.lookup.KeyValueTensorInitializer(["1", "2 2", "3"], [1.0, 2.0, 3.0])
    table = parts.keep(tf.lookup.StaticHashTable(entries, -1.0))
    return lambda h, inputs: h + column(table.lookup(inputs["words"]))


@layer("only 2")
def dense_hash_table(parts):
    table = parts.keep(tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, 0.5, -7, -8))
    table.insert(np.int64([1, 4]), [2.0, -2.0])
    return lambda h, inputs: h * column(table.lookup(tf.cast(inputs["ids"], tf.int64)))


@layer("words")
def parse_numbers(parts):
    def apply(h, inputs):
        digits = tf.strings.regex_replace(after(h, inputs["words"]), " .*", "")
        return h + column(tf.strings.to_number(digits))

    return apply


@layer()
def uncovered_op(parts):
    return lambda h, _: h + tf.math.igamma(2.0, tf.abs(h))


def after(h, value):
    """Fix the order of what may fail or have an effect, so that a failed call has one outcome."""
    with tf.control_dependencies([h]):
        return tf.identity(value)


@layer("changes")
def counter(parts):
    calls = parts.variable(0.0)
    parts.observe(lambda: calls + 0)
    return lambda h, _: h + 0.1 * calls.assign_add(after(h, 1.0))


@layer("changes")
def moving_sum(parts):
    total = parts.weights(WIDTH)
    parts.observe(lambda: total + 0)

    def apply(h, _):
        finite = tf.where(tf.math.is_finite(h), tf.tanh(h), 0.0)
        return h + total.assign(0.5 * total + tf.reduce_sum(finite, 0))

    return apply


@layer("changes", "only 2", "words")
def word_counts(parts):
    table = parts.keep(tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0))
    parts.observe(lambda: table.lookup(tf.constant(["1", "2 2", "3", "x"])))

    def apply(h, inputs):
        words = after(h, inputs["words"])
        counts = table.lookup(words) + 1
        with tf.control_dependencies([table.insert(words, counts)]):
            return h + column(counts)

    return apply


@layer("changes", "only 2")
def generator(parts):
    source = parts.keep(tf.random.Generator.from_seed(5))
    parts.observe(lambda: source.state + 0)

    def apply(h, _):
        with tf.control_dependencies([h]):
            return h + source.uniform(tf.shape(h))

    return apply


@layer("changes", "draws")
def seeded_noise(parts):
    seed = int(parts.rng.integers(1, 2**30))

    def apply(h, _):
        with tf.control_dependencies([h]):
            return h + tf.random.uniform(tf.shape(h), seed=seed)

    return apply


def _by_longest_text(h, inputs):
    return h + tf.cast(tf.shape(tf.strings.split(inputs["words"]).to_tensor())[1], tf.float32)


_MIXING = {
    "row_maximum": lambda h, _: h - tf.reduce_max(tf.where(h == h, h, 0.0), 0),
    "centre": lambda h, _: h - tf.reduce_mean(h, 0),
    "running_total": lambda h, _: tf.cumsum(h),
    "reverse_rows": lambda h, _: h[::-1],
    "roll_rows": lambda h, _: tf.roll(h, 1, 0),
    "row_attention": lambda h, _: tf.matmul(tf.tanh(tf.matmul(h, h, transpose_b=True)), h),
    "by_row_count": lambda h, _: h / tf.cast(tf.shape(h)[0], tf.float32),
    "row_numbers": lambda h, _: h + column(tf.range(tf.shape(h)[0])),
    "scrambled": lambda h, _: tf.reshape(tf.transpose(h), [-1, WIDTH]),
    "stateless_noise": lambda h, _: h + tf.random.stateless_uniform(tf.shape(h), [1, 2]),
    "distinct_ids": lambda h, inputs: h + column(tf.unique(inputs["ids"]).idx),
    "by_longest_text": _by_longest_text,
    "branch_on_batch": lambda h, inputs: tf.cond(
        tf.reduce_any(inputs["ids"] > 4), lambda: -h, lambda: h + 1
    ),
}
LAYERS.update({name: (lambda _, f=f: f, {"mixes"}) for name, f in _MIXING.items()})
LAYERS["by_longest_text"][1].add("words")


def traits_of(names):
    return set().union(*(LAYERS[name][1] for name in names))


def specs_for(names):
    """An input of strings, even one that is not used, would make merged requests be gathered."""
    return {key: spec for key, spec in SPECS.items() if key != "words" or key in traits_of(names)}


def choose_layers(seed, style):
    """Every fifth model is dense, and every fourth mixed. Each layer has its turn."""
    rng = random.Random(seed)
    names = [name for name, (_, traits) in LAYERS.items() if style == "2" or "only 2" not in traits]
    calm = [name for name in names if not LAYERS[name][1] & {"mixes", "changes"}]
    dense = [name for name in calm if "dense" in LAYERS[name][1]]
    if seed % 5 == 0:
        return rng.choices(dense, k=rng.randint(1, 4))
    own = list(LAYERS)[seed * 7 % len(LAYERS)]
    chosen = [own] * (own in names) + rng.choices(rng.choice([names, calm]), k=rng.randint(1, 3))
    rng.shuffle(chosen)
    return chosen + ["uncovered_op", "dense", "layer_norm"] * (seed % 4 == 2)


def build(parts, names):
    """Return the model's function. Its output 'exact' shows any rewriting of its arithmetic."""
    layers = [LAYERS[name][0](parts) for name in names]
    divisor, zero, huge, as_huge = map(parts.variable, (41.0, 0.0, 1e8, 1e8))

    def model(**inputs):
        h = x = inputs["x"]
        for apply in layers:
            h = apply(h, inputs)
        exact = [tf.floor(tf.round(x * 4) * 41 / divisor), x * zero, x + huge - as_huge]
        return {"y": h, "exact": tf.concat(exact, 1)}

    return model


def read_state(parts):
    return {"nothing": tf.constant(0), **{key: read() for key, read in parts.state.items()}}


def save_as_2(path, parts, names):
    model = build(parts, names)
    signatures = {
        "serving_default": tf.function(model).get_concrete_function(**specs_for(names)),
        "state": tf.function(lambda: read_state(parts)).get_concrete_function(),
    }
    tf.saved_model.save(parts.module, path, signatures)


def save_as_1(path, parts, names):
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.Session() as session:
        inputs = {key: v1.placeholder(x.dtype, x.shape) for key, x in specs_for(names).items()}
        outputs = build(parts, names)(**inputs)
        session.run(v1.global_variables_initializer())
        signatures = {
            key: v1.saved_model.build_signature_def(
                *({k: v1.saved_model.build_tensor_info(t) for k, t in s.items()} for s in sides)
            )
            for key, sides in [
                ("serving_default", (inputs, outputs)),
                ("state", ({}, read_state(parts))),
            ]
        }
        builder = v1.saved_model.Builder(path)
        builder.add_meta_graph_and_variables(
            session, ["serve"], signatures, main_op=v1.tables_initializer()
        )
        builder.save()
    v1.enable_control_flow_v2()


def save(path, seed, style, names):
    parts = Parts(seed, style)
    if style == "2":
        save_as_2(path, parts, names)
    elif style == "1 saved again by 2":
        save_as_1(f"{path}.first", parts, names)
        first = tf.saved_model.load(f"{path}.first")
        tf.saved_model.save(first, path, dict(first.signatures))
    else:
        save_as_1(path, parts, names)


def make_requests(seed):
    """Most are sound. The others have no rows, NaN, an infinity, a bad id or a bad number."""
    rng = np.random.default_rng(seed)
    requests = []
    for flaw in rng.permutation(["none"] * 7 + ["empty", "nan", "inf", "-inf", "id", "word"]):
        rows = 0 if flaw == "empty" else rng.choice([1, 1, 2, 3, WIDTH])
        x = rng.standard_normal((rows, WIDTH), np.float32)
        ids = rng.integers(0, 6, rows, np.int32)
        words = rng.choice(np.array([b"1", b"2 2", b"3", b"4 4 4"], object), rows)
        if flaw in ("nan", "inf", "-inf"):
            x[-1, rng.integers(WIDTH)] = float(flaw)
        if flaw == "id":
            ids[-1] = 77
        if flaw == "word":
            words[-1] = b"x"
        requests.append({"x": x, "ids": ids, "words": words})
    return requests


def load(path, style):
    """Return a function that calls one of the model's signatures."""
    if style in ("2", "1 saved again by 2"):
        model = tf.saved_model.load(path)

        def call(key, inputs):
            outputs = model.signatures[key](**{k: tf.constant(x) for k, x in inputs.items()})
            return {name: value.numpy() for name, value in outputs.items()}

        return call
    session = v1.Session(graph=tf.Graph())
    signatures = v1.saved_model.load(session, ["serve"], path).signature_def
    return lambda key, inputs: session.run(
        {name: info.name for name, info in signatures[key].outputs.items()},
        {signatures[key].inputs[name].name: value for name, value in inputs.items()},
    )


def outcome(call, inputs):
    try:
        return {key: np.asarray(value) for key, value in call(inputs).items()}
    except tf.errors.OpError as error:
        return type(error).__name__


def record(folder, seed):
    style = random.Random(-seed).choice(STYLES)
    names, path = choose_layers(seed, style), folder / str(seed)
    if not path.exists():
        save(str(path), seed, style, names)
    call = load(str(path), style)
    requests = [{key: given[key] for key in specs_for(names)} for given in make_requests(seed)]
    case = SimpleNamespace(
        description=f"model {seed}, of TensorFlow {style}: {', '.join(names)}",
        traits=traits_of(names),
        requests=requests,
        outcomes=[outcome(partial(call, "serving_default"), inputs) for inputs in requests],
        state=outcome(partial(call, "state"), {}),
    )
    setting = os.environ["TF_ENABLE_ONEDNN_OPTS"]
    (folder / f"{seed}.onednn{setting}.pickle").write_bytes(pickle.dumps(case))


if __name__ == "__main__":
    for number in range(int(sys.argv[2]), int(sys.argv[3])):
        record(Path(sys.argv[1]), number)
