"""Saves models on sparse and ragged values and on `tf.Example`, with TensorFlow's results.

It runs in a process of its own: `sparse_models.py FOLDER`. Each model's last call has no items.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

v1, columns, layers = tf.compat.v1, tf.feature_column, keras.layers
FOLDER = Path(sys.argv[1])
RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(10, 8)).astype(np.float32)
LENGTHS = [[2, 0, 5, 1], [3], [0, 0]]  # of the rows in each call


def spec(name, dtype, *shape):
    return tf.TensorSpec(shape, dtype, name)


def save(name, function, specs, calls, *owned):
    module = tf.Module()
    module.owned, module.serve = (
        owned,
        tf.function(function, input_signature=specs, autograph=False),
    )
    tf.saved_model.save(module, FOLDER / name, module.serve)
    cases = []
    for call in calls:
        outputs = {key: np.asarray(x) for key, x in module.serve(*call).items()}
        inputs = {x.name: value for x, value in zip(specs, call, strict=True)}
        cases.append(("serving_default", inputs, outputs))
    (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(cases))


def items(lengths):
    count = sum(lengths)
    return RANDOM.integers(0, 10, count), RANDOM.uniform(0.5, 2, count).astype(np.float32)


ITEMS = [spec("ids", tf.int64, None), spec("weights", tf.float32, None)]


def save_sparse(name, function, *owned):
    def serve(ids, weights, indices, shape):
        return function(*(tf.SparseTensor(indices, x, shape) for x in (ids, weights)))

    calls = [
        (*items(x), np.argwhere(np.arange(10) < np.c_[x]), np.int64([len(x), 10])) for x in LENGTHS
    ]
    specs = [*ITEMS, spec("indices", tf.int64, None, 2), spec("shape", tf.int64, 2)]
    save(name, serve, specs, calls, *owned)


def save_ragged(name, function, validate=False):
    def serve(ids, weights, splits):
        parts = (
            tf.RaggedTensor.from_row_splits(x, splits, validate=validate) for x in (ids, weights)
        )
        results = function(*parts)
        return {
            k: x.to_tensor() if isinstance(x, tf.RaggedTensor) else x for k, x in results.items()
        }

    calls = [(*items(x), np.cumsum([0, *x])) for x in LENGTHS]
    save(name, serve, [*ITEMS, spec("splits", tf.int64, None)], calls)


def lookups(ids, weights):
    shards = [TABLE[:5], TABLE[5:]]
    return {
        "mean": tf.nn.embedding_lookup_sparse(TABLE, ids, None, "mean"),
        "weighted": tf.nn.embedding_lookup_sparse(TABLE, ids, weights, "sqrtn", max_norm=2.0),
        "fast": tf.nn.embedding_lookup_sparse(TABLE, ids, None, "sum", allow_fast_lookup=True),
        "safe": tf.nn.safe_embedding_lookup_sparse(TABLE, ids),
        "safe_weighted": tf.nn.safe_embedding_lookup_sparse(TABLE, ids, weights, default_id=1),
        "sharded": tf.nn.safe_embedding_lookup_sparse(list(map(tf.constant, shards)), ids),
    }


def sparse_arithmetic(ids, weights):
    dense, sparse = tf.sparse.to_dense, tf.sparse
    return {
        "product": sparse.sparse_dense_matmul(weights, TABLE),
        "sums": sparse.reduce_sum(weights * TABLE[:, 0], 1),
        "joined": dense(sparse.concat(1, [weights, sparse.add(weights, weights)])),
        "turned": dense(sparse.transpose(sparse.expand_dims(ids, 1))),
        "kept": dense(sparse.retain(ids, ids.values > 4), -1),
        "indicator": sparse.to_indicator(ids, 10),
        "counts": dense(sparse.bincount(ids, axis=-1, minlength=10)),
        "ragged": tf.RaggedTensor.from_sparse(ids).to_tensor(),
    }


def ragged_reductions(ids, weights):
    vectors = tf.gather(TABLE, ids)
    return {
        "mean": tf.reduce_mean(vectors, 1),
        "weighted": tf.reduce_sum(vectors * tf.expand_dims(weights, -1), 1),
        "greatest": tf.reduce_max(weights, 1),
        "columns": tf.reduce_sum(weights, 0),
        "any": tf.reduce_any(ids > 4, 1),
        "softmax": tf.nn.softmax(weights),
        "counts": tf.math.bincount(tf.cast(ids, tf.int32), axis=-1, minlength=10),
        "lookup": tf.nn.safe_embedding_lookup_sparse(TABLE, ids, weights),
    }


def ragged_arrays(ids, weights):
    marks = tf.fill([ids.nrows(), 1], np.int64(99))
    return {
        "framed": tf.concat([marks, ids, marks], 1),
        "cut": ids[:, :2].to_tensor(-1, shape=[None, 4]),
        "reversed": weights[::-1, ::-1],
        "masked": tf.ragged.boolean_mask(weights, ids > 4),
        "chosen": tf.where(ids > 4, weights, 0.0),
        "scaled": weights / tf.reduce_sum(weights, 1, keepdims=True),
        "positions": tf.ragged.range(ids.row_lengths()),
        "sparse": tf.sparse.to_dense(ids.to_sparse()),
        "again": tf.RaggedTensor.from_tensor(ids.to_tensor(), padding=0),
        "stacked": tf.stack([ids, ids], 1),
    }


def keras_layers():
    dense, embedding = layers.Dense(3), layers.Embedding(10, 4)
    counts = layers.IntegerLookup(vocabulary=[*range(1, 10)], output_mode="count", sparse=True)
    dense.build((None, 10))
    embedding.build()

    def model(ids, weights):
        return {
            "dense": dense(weights),
            "counted": dense(counts(tf.sparse.to_dense(ids))),
            "embedded": tf.reduce_sum(embedding(tf.RaggedTensor.from_sparse(ids)), 1),
        }

    save_sparse("keras_layers", model, dense, embedding, counts.lookup_table)


def feature(values):
    kind = {"f": "float_list", "i": "int64_list", "S": "bytes_list"}[values.dtype.kind]
    return {kind: {"value": values.tolist()}}


def features(length):
    ids, weights = items([length])
    values = {"ids": ids, "weights": weights, "words": RANDOM.choice([b"a", b"b", b"c"], length)}
    values |= {"age": np.float32([7 * length])} if length else {}
    return {"feature": {key: feature(x) for key, x in values.items()}}


def feature_columns():
    """As an estimator exports them."""
    age = columns.numeric_column("age", default_value=3.0)
    ages = columns.bucketized_column(age, [5, 15, 30])
    ids = columns.categorical_column_with_identity("ids", 10)
    words = columns.categorical_column_with_vocabulary_list("words", ["a", "b"], num_oov_buckets=1)
    weighted = columns.weighted_categorical_column(ids, "weights")
    wide = [ages, ids, weighted, columns.crossed_column([ages, words], 20)]
    deep = [age, ages, *map(columns.indicator_column, [words, weighted])]
    deep += [columns.embedding_column(x, 4) for x in (*wide[1:], words)]
    deep += [columns.embedding_column(columns.categorical_column_with_hash_bucket("words", 7), 2)]
    with tf.Graph().as_default(), v1.Session() as session:
        examples = v1.placeholder(tf.string, [None])
        parsed = tf.io.parse_example(examples, columns.make_parse_example_spec(deep))
        outputs = {
            "deep": v1.feature_column.input_layer(parsed, deep[:-1]),
            "hashed": v1.feature_column.input_layer(parsed, deep[-1:]),
            "wide": v1.feature_column.linear_model(parsed, wide, units=2),
        }
        set_up = v1.tables_initializer()
        session.run([set_up, *(x.assign(RANDOM.random(x.shape)) for x in v1.global_variables())])
        folder = str(FOLDER / "feature_columns")
        v1.saved_model.simple_save(session, folder, {"examples": examples}, outputs, set_up)
        cases = []
        for lengths in LENGTHS:
            batch = [tf.train.Example(features=features(n)).SerializeToString() for n in lengths]
            cases.append(
                ("serving_default", {"examples": batch}, session.run(outputs, {examples: batch}))
            )
    (FOLDER / "feature_columns.pickle").write_bytes(pickle.dumps(cases))


def sequences():
    def model(examples):
        context = {
            "age": tf.io.FixedLenFeature([], tf.float32, 1),
            "ids": tf.io.RaggedFeature(tf.int64),
        }
        lists = {
            "ids": tf.io.FixedLenSequenceFeature([2], tf.int64),
            "more": tf.io.RaggedFeature(tf.int64),
        }
        context, lists, lengths = tf.io.parse_sequence_example(examples, context, lists)
        return {
            "context": context["ids"].to_tensor(shape=[None, 3]),
            "age": context["age"],
            "steps": tf.gather(TABLE, lists["ids"]),
            "more": lists["more"].to_tensor(),
            "lengths": lengths["ids"],
        }

    def example(length):
        rows = {"feature": [feature(items([2])[0]) for _ in range(length)]}
        lists = {"feature_list": {"ids": rows, "more": rows}}
        return tf.train.SequenceExample(context=features(length), feature_lists=lists)

    calls = [([example(n).SerializeToString() for n in lengths],) for lengths in LENGTHS]
    save("sequences", model, [spec("examples", tf.string, None)], calls)


save_sparse("lookups", lookups)
save_sparse("sparse_arithmetic", sparse_arithmetic)
save_ragged("ragged_reductions", ragged_reductions)
save_ragged("ragged_arrays", ragged_arrays, validate=True)
keras_layers()
feature_columns()
sequences()
