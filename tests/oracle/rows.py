"""Saves models whose outputs are named for how their rows relate, in the folder that is given.

An output whose name begins with 'own' depends on its row alone, and one with 'mixed' does not.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.feature_column import feature_column as feature_layers
from tensorflow.python.keras.layers.legacy_rnn import rnn_cell_impl

v1 = tf.compat.v1
WORDS = ["a", "b", "c", "dd", "e"]
TABLE = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)


def named(own, mixed):
    return {f"own_{k}": v for k, v in own.items()} | {f"mixed_{k}": v for k, v in mixed.items()}


def save_graph(path, function, **placeholders):
    with tf.Graph().as_default(), v1.Session() as session:
        inputs = {name: make() for name, make in placeholders.items()}
        outputs = function(**inputs)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(path), inputs, outputs, v1.tables_initializer())


def save_keras(path, inputs, outputs):
    """Give each output a signature, since a function runs all of its loops for any output."""
    module, specs = tf.Module(), [tf.TensorSpec(x.shape, x.dtype, x.name) for x in inputs]
    module.models = {key: keras.Model(inputs, y) for key, y in outputs.items()}

    def traced(key):
        function = tf.function(lambda *values: {key: module.models[key](list(values))})
        return function.get_concrete_function(*specs)

    tf.saved_model.save(module, path, {key: traced(key) for key in outputs})


def dense(dtype, *shape):
    return lambda: v1.placeholder(dtype, [None, *shape])


def keras_text():
    def vectorized(**options):
        return layers.TextVectorization(vocabulary=WORDS, **options)(text)

    text, number = keras.Input((1,), dtype="string", name="text"), keras.Input((1,), name="number")
    ids = keras.ops.cast(number, "int64")
    padded = vectorized()
    masked, unmasked = (layers.Embedding(9, 3, mask_zero=mask)(padded) for mask in (True, False))
    steps = layers.Bidirectional(layers.GRU(2, return_sequences=True))(masked)
    own = {
        "tokens": vectorized(output_sequence_length=3),
        "characters": vectorized(split="character", output_sequence_length=4),
        "counts": vectorized(output_mode="count", ngrams=2),
        "masked_mean": layers.GlobalAveragePooling1D()(masked),
        "masked_lstm": layers.Bidirectional(layers.LSTM(2))(masked),
        "masked_steps": keras.ops.sum(steps, 1),
        "crossed": layers.HashedCrossing(9, output_mode="one_hot")((text, ids)),
        "strict": layers.IntegerLookup(vocabulary=[*range(9)], num_oov_indices=0)(ids),
        "hashed": layers.Hashing(9, output_mode="multi_hot")(text),
    }
    mixed = {
        "padded": padded,
        "mean": layers.GlobalAveragePooling1D()(unmasked),
        "lstm": layers.LSTM(2)(unmasked),
        "convolved": layers.GlobalMaxPooling1D()(layers.Conv1D(2, 2, padding="same")(unmasked)),
    }
    return [text, number], named(own, mixed)


def texts(text):
    words = tf.strings.split(text)
    ids = tf.strings.to_hash_bucket_fast(words, 8) + 1
    vectors, padded = tf.gather(TABLE, ids), ids.to_tensor()
    rows, numbers = ids.nrows(), ids.value_rowids()
    cut, mask = padded[:, :3], tf.cast(padded > 0, tf.float32)
    width = tf.shape(cut)[1]
    unique, places = tf.unique(ids.values)
    sparse = ids.to_sparse()
    shards = [tf.constant(TABLE[:5]), tf.constant(TABLE[5:])]

    def at_least(filler):
        missing = tf.maximum(0, 3 - tf.shape(padded)[1])
        return tf.pad(padded, [[0, 0], [0, missing]], constant_values=filler)

    def appended(filler):
        return tf.concat([cut, tf.fill([tf.shape(cut)[0], 3 - width], np.int64(filler))], 1)

    def masked_sum(table):
        return tf.reduce_sum(tf.gather(table, padded) * mask, 1)

    own = {
        "appended": appended(0),
        "mapped": tf.map_fn(tf.reduce_sum, ids, fn_output_signature=tf.int64),
        "words": words,
        "letters": tf.strings.bytes_split(words),
        "characters": tf.strings.unicode_split(text, "UTF-8"),
        "pairs": tf.strings.ngrams(words, 2),
        "sparse": sparse,
        "of_a_column": tf.reduce_sum(tf.strings.length(tf.strings.split(text[:, None])), [1, 2]),
        "lengths": words.row_lengths(),
        "sum": tf.reduce_sum(vectors, 1),
        "max": tf.reduce_max(vectors, 1),
        "joined": tf.strings.reduce_join(words, 1, separator="-"),
        "first": words[:, :2],
        "last": words[:, -2:],
        "kept": tf.ragged.boolean_mask(words, tf.not_equal(words, "a")),
        "framed": tf.concat([tf.fill([rows, 1], "<"), words, words[:, :1]], 1),
        "fixed": ids.to_tensor(shape=[None, 3]),
        "filled_up": tf.pad(cut, [[0, 0], [0, 3 - width]]),
        "filled_at_least": tf.pad(cut, [[0, 0], [0, tf.maximum(3 - width, 0)]]),
        "cut_down": tf.pad(padded, [[0, 0], [0, 3]])[:, :3],
        "filled_then_cut": at_least(0)[:, :3],
        "from_sparse": tf.RaggedTensor.from_sparse(sparse),
        "from_numbers": tf.RaggedTensor.from_value_rowids(ids.values, numbers, rows),
        "padded_sum": tf.reduce_sum(padded, 1),
        "masked_sum": tf.reduce_sum(tf.gather(TABLE, padded) * mask[..., None], 1),
        "embedded": tf.nn.safe_embedding_lookup_sparse(tf.constant(TABLE), sparse),
        "sharded": tf.nn.safe_embedding_lookup_sparse(shards, sparse),
        "crossed": tf.sparse.cross_hashed([sparse, sparse], 9),
        "counted": tf.math.bincount(tf.cast(ids, tf.int32), minlength=9, maxlength=9, axis=-1),
    }
    frequency = tf.math.unsorted_segment_sum(tf.ones_like(places), places, tf.size(unique))
    lengths = ids.row_lengths()
    spectrum = tf.signal.fft(tf.cast(tf.pad(mask, [[0, 0], [0, 1]]), tf.complex64))
    mixed = {
        "appended": appended(7),
        "infinite_weight": masked_sum(np.float32([-np.inf, *range(8)])),
        "computed_weights": masked_sum(tf.math.log(tf.range(9.0))),
        "frequencies": lengths + tf.shape(spectrum, tf.int64)[1],
        "padded": padded,
        "padded_sum": tf.reduce_sum(ids.to_tensor(1), 1),
        "padded_min": tf.reduce_min(padded, 1),
        "padded_logs": tf.reduce_sum(tf.math.log(tf.cast(padded, tf.float32)) * mask, 1),
        "padded_end": tf.reverse(tf.pad(padded, [[0, 0], [1, 0]]), [1])[:, 0],
        "filled_up": tf.pad(cut, [[0, 0], [0, 3 - width]], constant_values=7),
        "filled_in_front": tf.pad(cut, [[0, 0], [3 - width, 0]]),
        "cut_down": tf.pad(padded, [[0, 0], [0, 3]], constant_values=7)[:, :3],
        "filled_then_cut": at_least(7)[:, :3],
        "filled": at_least(0),
        "longest": lengths - tf.reduce_max(lengths),
        "starts": ids.row_starts(),
        "numbers": ids.with_values(numbers),
        "places": ids.with_values(places),
        "frequency": ids.with_values(tf.gather(frequency, places)),
        "centered": vectors.with_values(vectors.values - tf.reduce_mean(vectors.values, 0)),
        "next_row": tf.math.unsorted_segment_sum(ids.values, (numbers + 1) % rows, rows),
        "reversed": words.with_values(words.values[::-1]),
        "regrouped": tf.RaggedTensor.from_row_lengths(ids.values, lengths[::-1], validate=False),
        "beyond": tf.gather(
            tf.pad(ids.values, [[0, 2]]), tf.ragged.range(ids.row_starts(), ids.row_limits() + 1)
        ),
        "framed": tf.concat([words, words[::-1]], 1),
        "padded_pairs": tf.strings.ngrams(words, 2, pad_values="#"),
        "bins": tf.reduce_mean(
            tf.cast(tf.math.bincount(tf.cast(ids, tf.int32), axis=-1), "float"), 1
        ),
    }
    return named(own, mixed)


def composites(ragged, sparse):
    weights = sparse.with_values(tf.cast(sparse.values, tf.float32) + 1)
    own = {
        "doubled": ragged * 2,
        "added": tf.ragged.map_flat_values(tf.add, ragged[:, :2], ragged[:, -2:]),
        "sums": tf.reduce_sum(ragged, 1) + tf.sparse.reduce_sum(sparse, 1),
        "weighted": tf.nn.safe_embedding_lookup_sparse(tf.constant(TABLE), sparse, weights),
        "indicator": tf.sparse.to_indicator(sparse, 9),
        "product": tf.sparse.sparse_dense_matmul(
            tf.SparseTensor(weights.indices, weights.values, [sparse.dense_shape[0], 9]), TABLE
        ),
    }
    mixed = {
        "dense": tf.sparse.to_dense(sparse),
        "share": tf.sparse.reduce_sum(weights, 1) / tf.sparse.reduce_sum(weights),
        "width": tf.sparse.reduce_sum(sparse, 1) + sparse.dense_shape[1],
        "sums": tf.reduce_sum(ragged, 1) + tf.reduce_sum(ragged),
        "shifted": ragged.with_values(tf.cumsum(ragged.values)),
        "rows": sparse.with_values(sparse.indices[:, 0]),
    }
    return named(own, mixed)


def examples(example):
    columns = tf.feature_column
    word = columns.categorical_column_with_vocabulary_list("word", WORDS, num_oov_buckets=1)
    ids = columns.categorical_column_with_identity("id", 9, default_value=0)
    buckets = columns.bucketized_column(columns.numeric_column("number"), [2.0, 5.0])
    weighted = columns.weighted_categorical_column(ids, "weight")
    crossed = columns.crossed_column([buckets, "word"], 9)
    deep = [columns.embedding_column(word, 2), *map(columns.indicator_column, (crossed, weighted))]
    features = tf.io.parse_example(example, columns.make_parse_example_spec(deep))

    def parsed(feature):
        return tf.io.parse_example(example, {"id": feature})["id"]

    def padded(default):
        return parsed(tf.io.FixedLenSequenceFeature([], tf.int64, True, default))

    own = {
        "deep": feature_layers.input_layer(features, deep),
        "wide": feature_layers.linear_model(features, [buckets, crossed, weighted]),
        "ragged": parsed(tf.io.RaggedFeature(tf.int64)),
        "sum": tf.reduce_sum(padded(0), 1),
    }
    return named(own, {"padded": padded(0), "sum": tf.reduce_sum(padded(1), 1)})


def loops(x, png):
    def each(function, items, dtype=tf.float32):
        return tf.map_fn(function, items, fn_output_signature=dtype)

    def decoded(file):
        return tf.image.resize(tf.io.decode_image(file, 3, expand_animations=False), [2, 2])

    rows = tf.shape(x)[0]
    half = tf.cast(tf.shape(x)[1] / 2, tf.int32)
    numbers, best = tf.range(rows), tf.argmax(x, 1, tf.int32)
    has_nan = tf.reduce_any(tf.math.is_nan(x))
    checks = [tf.debugging.assert_less(tf.reduce_max(x), 99.0), tf.Assert(~has_nan, [x])]
    with tf.control_dependencies(checks):
        checked = tf.identity(x)
    own = {
        "images": each(decoded, png),
        "branches": each(lambda row: tf.cond(row[0] > 0, lambda: row, lambda: tf.cumsum(row)), x),
        "distinct": each(lambda row: tf.size(tf.unique(tf.round(row)).y), x, tf.int32),
        "indexed": each(lambda i: x[i] * 2, numbers),
        "vectorized": tf.vectorized_map(tf.sort, x),
        "picked": tf.gather_nd(x, tf.stack([numbers, best], 1)),
        "picked_flat": tf.gather(tf.reshape(x, [-1]), numbers * 4 + best),
        "updated": tf.tensor_scatter_nd_update(x, tf.where(x > 0), x[x > 0] * 2),
        "unpadded": tf.RaggedTensor.from_tensor(tf.nn.relu(x), padding=0),
        "searched": tf.searchsorted(tf.tile([[0.0, 1.0]], [rows, 1]), x),
        "checked": checked,
        "cropped": tf.slice(x, [0, half], [-1, half]),
        "bins": tf.sparse.bincount(best[:, None], minlength=4, maxlength=4, axis=-1),
    }
    mixed = {
        "scanned": tf.scan(tf.add, x),
        "centered": each(lambda row: row - tf.reduce_mean(x, 0), x),
        "first": each(lambda row: row - x[0], x),
        "before": each(lambda i: x[tf.maximum(i - 1, 0)], numbers),
        "numbered": each(lambda i: x[i] * tf.cast(i, tf.float32), numbers),
        "counted": each(lambda row: row / tf.cast(rows, tf.float32), x),
        "backwards": each(lambda row: row, x[::-1]),
        "pairs": each(lambda row: tf.reduce_sum(each(lambda other: row * other, x), 0), x),
        "picked": tf.gather_nd(x, tf.stack([numbers // 2, best], 1)),
        "picked_flat": tf.gather(tf.reshape(x, [-1]), numbers * 3 + best),
        "rolled": tf.concat([x[half:], x[:half]], 0),
        "groups": tf.gather(tf.math.unsorted_segment_sum(x, best, 4), best),
    }
    return named(own, mixed)


def algebra(x, group):
    rows, weights = tf.shape(x)[0], np.tril(np.ones((4, 4), np.float32))
    matrices = tf.linalg.diag(tf.exp(x)) + weights
    stacked = tf.tanh(tf.concat([x, x * x], 0) @ weights)
    images, boxes = tf.reshape(x, [-1, 2, 2, 1]), tf.tile([[0.0, 0.0, 1.0, 1.0]], [rows, 1])
    by_column = tf.transpose(x)

    def quantized(limit, **options):
        return tf.quantization.quantize_and_dequantize_v2(x, -limit, limit, num_bits=3, **options)

    own = {
        "solved": tf.linalg.solve(matrices, x[..., None]),
        "fitted": tf.linalg.lstsq(matrices, x[..., None], fast=False),
        "distance": tf.norm(tf.linalg.triangular_solve(weights, by_column), axis=0),
        "twins": tf.subtract(*tf.split(stacked, 2)),
        "second": stacked[rows:],
        "averaged": tf.reduce_mean(tf.reshape(stacked, [2, -1, 4]), 0),
        "quantized": quantized(1.0, range_given=True),
        "quantized_by_row": quantized(tf.zeros([rows]), axis=0),
        "searched": tf.searchsorted([0.0, 1.0], x[:, 0]),
        "classes": tf.transpose(tf.math.segment_sum(by_column, [0, 0, 1, 1])),
        "crops": tf.image.crop_and_resize(images, boxes, tf.range(rows), [3, 3]),
    }
    kernel = tf.matmul(x, x, transpose_b=True) + tf.eye(rows)
    mixed = {
        "solved": tf.linalg.solve(kernel, x),
        "neighbours": tf.reshape(stacked, [-1, 8]),
        "shifted": stacked[1 : rows + 1],
        "alternate": stacked[::2],
        "quantized": quantized(0.0),
        "quantized_by_column": quantized(tf.zeros([4]), axis=1),
        "searched": tf.searchsorted(tf.sort(x[:, 1]), x[:, 0]),
        "crops": tf.image.crop_and_resize(images, boxes, tf.zeros([rows], tf.int32), [3, 3]),
        "groups": group + tf.shape(tf.math.segment_sum(x, group))[0],
    }
    return named(own, mixed)


def sequences(x, length):
    steps = x[:, :, None]

    def until_longest(step):
        def body(time, state):
            return time + 1, step(time >= length, state, state + x[:, time])

        limit = tf.minimum(4, tf.maximum(1, tf.reduce_max(length)))
        return tf.while_loop(lambda time, _: time < limit, body, (0, x[:, 0]))[1]

    cells = [rnn_cell_impl.GRUCell(2) for _ in range(2)]
    outputs, states = v1.nn.bidirectional_dynamic_rnn(*cells, steps, length, dtype=tf.float32)
    own = {"outputs": outputs[1], "state": states[0], "masked": until_longest(tf.where)}
    return named(own, {"unmasked": until_longest(lambda ended, old, new: new)})


def fixed():
    x = keras.Input(batch_shape=(4, 4), name="x")
    steps = layers.Reshape((2, 2))(x)
    own = {"flat": layers.Flatten()(layers.Dense(4)(steps)), "lstm": layers.LSTM(4)(steps)}
    mixed = {
        "weighted": x * np.arange(4, dtype=np.float32)[:, None],
        "turned": keras.ops.reshape(keras.ops.transpose(x), (4, 2, 2)),
        "centered": x - keras.ops.mean(x, 0),
    }
    return [x], named(own, mixed)


def main(folder):
    keras.utils.set_random_seed(0)
    save_keras(folder / "keras_text", *keras_text())
    save_keras(folder / "fixed", *fixed())
    save_graph(folder / "texts", texts, text=dense(tf.string))
    save_graph(folder / "examples", examples, example=dense(tf.string))
    save_graph(
        folder / "composites",
        composites,
        ragged=lambda: v1.ragged.placeholder(tf.int64, 1, []),
        sparse=lambda: v1.sparse_placeholder(tf.int64, [None, None]),
    )
    save_graph(folder / "loops", loops, x=dense(tf.float32, 4), png=dense(tf.string))
    save_graph(folder / "algebra", algebra, x=dense(tf.float32, 4), group=dense(tf.int32))
    v1.disable_control_flow_v2()
    save_graph(folder / "frames", loops, x=dense(tf.float32, 4), png=dense(tf.string))
    save_graph(folder / "sequences", sequences, x=dense(tf.float32, 4), length=dense(tf.int32))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
