"""What tfcy and TensorFlow both compute. `m` has one library's `data`, `io` and `ops`."""

import numpy as np

ROWS = np.arange(21, dtype=np.float32).reshape(7, 3)
NEST = {"x": ROWS, "pair": (np.arange(7), [b"a", b"", b"c\0", b"d", b"e", b"f", b"g"])}


def features(m):
    return {
        "pixels": m.io.FixedLenFeature([2, 2], "float32"),
        "label": m.io.FixedLenFeature([], "int64", default_value=-1),
        "name": m.io.FixedLenFeature([], "string", default_value="none"),
    }


def _sparse_parts(m, records):
    words = m.io.parse_example(records, {"words": m.io.VarLenFeature("string")})["words"]
    return words.indices, words.values, words.dense_shape


def pipelines(m, folder):
    data = m.data
    dataset = data.Dataset
    ten, nest = dataset.range(10), dataset.from_tensor_slices(NEST)

    def file(name):
        return str(folder / name)

    examples = data.TFRecordDataset(file("examples"))
    return {
        "from_tensors": dataset.from_tensors((ROWS, {"a": 1, "b": [1.5, 2.5]})),
        "from_tensor_slices": nest,
        "slices of a list": dataset.from_tensor_slices([[1, 2], [3, 4]]),
        "no slices": dataset.from_tensor_slices(ROWS[:0]),
        "range": dataset.range(7, -5, -3),
        "range of floats": dataset.range(2, 5, output_type="float32"),
        "map": ten.map(lambda x: [x * x, {"half": m.ops.cast(x, "float32") / 2}]),
        "map of a tuple": dataset.zip(ten, ten.skip(3)).map(lambda a, b: a * b),
        "map to a constant": ten.map(lambda _: ("text", [1, 2])),
        "parallel map": dataset.range(500).map(lambda x: x % 7, num_parallel_calls=3),
        "tuned map": nest.map(lambda e: e["x"] + 1, data.AUTOTUNE).prefetch(data.AUTOTUNE),
        "filter": nest.filter(lambda e: e["pair"][0] % 3 == 0),
        "batch": nest.batch(3),
        "whole batches": nest.batch(3, drop_remainder=True).batch(2),
        "shuffle": dataset.range(50).shuffle(20, seed=3).repeat(2),
        "shuffle with seed 0": ten.shuffle(20, seed=0),
        "one shuffle": ten.shuffle(10, 1, reshuffle_each_iteration=False).repeat(2),
        "repeat": ten.repeat(3).skip(8).take(15),
        "for ever": ten.repeat().take(25),
        "never": ten.repeat(0),
        "all and none": dataset.zip((ten.take(-1), ten.skip(-1))),
        "zip": dataset.zip({"n": ten, "rest": (nest, ten.batch(2))}),
        "shard": ten.shard(4, 1),
        "prefetch": ten.batch(4).prefetch(2),
        "records": data.TFRecordDataset([file("records"), file("empty"), file("records")]),
        "GZIP records": data.TFRecordDataset(file("records.GZIP"), "GZIP"),
        "ZLIB records": data.TFRecordDataset(file("records.ZLIB"), "ZLIB", buffer_size=64),
        "names as data": data.TFRecordDataset(dataset.from_tensors(file("records")).repeat(2)),
        "shuffled names": data.TFRecordDataset(
            dataset.from_tensor_slices([file("records"), file("examples")] * 3).shuffle(6, seed=1)
        ),
        "lines": data.TextLineDataset([file("lines")]),
        "GZIP lines": data.TextLineDataset(file("lines.gz"), "GZIP"),
        "fixed": data.FixedLengthRecordDataset(file("lines"), 4, header_bytes=1, footer_bytes=2),
        "GZIP fixed": data.FixedLengthRecordDataset(file("lines.gz"), 3, compression_type="GZIP"),
        "one example": examples.map(lambda r: m.io.parse_single_example(r, features(m))),
        "examples": examples.batch(2).map(lambda r: m.io.parse_example(r, features(m))),
        "sparse": examples.batch(2).map(lambda r: _sparse_parts(m, r)),
    }


def two_passes(dataset):
    return [list(dataset.as_numpy_iterator()) for _ in range(2)]


def images(count=40):
    random = np.random.default_rng(0)
    return random.random((count, 8, 8, 2), np.float32), random.integers(0, 5, count)


def classifier(layers, model, last="softmax"):
    return model(
        [
            layers.Input((8, 8, 2)),
            layers.Conv2D(4, 3, padding="same", activation="tanh"),
            layers.MaxPool2D(),
            layers.Conv2D(3, (2, 1), strides=2, use_bias=False),
            layers.Dense(6, activation="relu"),
            layers.Flatten(),
            layers.Dense(5, activation=last),
        ]
    )


# The optimizer with its arguments, the last activation, and the loss.
TRAININGS = {
    "SGD": ("SGD", {"learning_rate": 0.1}, "softmax", "sparse_categorical_crossentropy"),
    "momentum": ("SGD", {"momentum": 0.9}, "sigmoid", "sparse_categorical_crossentropy"),
    "clipped": ("SGD", {"learning_rate": 0.1}, "softplus", "sparse_categorical_crossentropy"),
    "Nesterov": ("SGD", {"momentum": 0.8, "nesterov": True}, None, "mse"),
    "Adam": ("Adam", {}, "softmax", "sparse_categorical_crossentropy"),
    "other Adam": ("Adam", {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3}, None, "mse"),
}


def ten_steps(model, optimizers, name):
    optimizer, options, _, loss = TRAININGS[name]
    x, y = images()
    y = np.eye(5, dtype=np.float32)[y] if loss == "mse" else y
    model.compile(getattr(optimizers, optimizer)(**options), loss, metrics=["accuracy"])
    losses = [
        model.fit(x[i : i + 4], y[i : i + 4], verbose=0).history["loss"] for i in range(0, 40, 4)
    ]
    return {
        "losses": np.float32(losses),
        "weights": model.get_weights(),
        "evaluation": np.float32(model.evaluate(x, y, batch_size=16, verbose=0)),
        "predictions": model.predict(x, verbose=0),
    }


SEQUENCES = [[1, 2, 3, 4], [], [5]]
PADDINGS = [
    {},
    {"maxlen": 2},
    {"maxlen": 3, "padding": "post", "truncating": "post", "value": -1, "dtype": "float32"},
]


def write_summaries(summary, folder):
    random = np.random.default_rng(0)
    writer = summary.create_file_writer(str(folder))
    with writer.as_default(step=7):
        summary.scalar("loss", 0.25, step=1, description="How *wrong* it is")
        summary.scalar("loss", np.int64(3))
        summary.text("note", 'a "quoted" <b>é</b>\n')
        summary.text("table", [["a", "b"], ["c", "d"]])
        summary.histogram("spread", random.normal(size=(50, 4)), buckets=5)
        summary.histogram("on edges", np.arange(10, 31.0))
        summary.histogram("flat", [2, 2, 2])
        summary.histogram("nothing", np.zeros(0), buckets=2)
        summary.image("bytes", random.integers(0, 256, (5, 4, 6, 3), np.uint8), max_outputs=2)
        summary.image("floats", random.uniform(-0.5, 1.5, (1, 3, 2, 1)).astype(np.float32))
        summary.audio("tone", random.uniform(-1, 1, (4, 80, 2)).astype(np.float32), 8000)
    writer.close()
