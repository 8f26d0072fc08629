"""Exports Keras 3 models of every layer that dense models contain, with TensorFlow's results."""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

RANDOM = np.random.default_rng(0)


def activations():
    x = keras.Input((12,))
    names = [
        n
        for n in dir(keras.activations)
        if n[0] != "_" and n not in ("get", "serialize", "deserialize", "threshold")
    ]
    outputs = {name: layers.Activation(name)(x) for name in names}
    outputs["threshold"] = keras.activations.threshold(x, 0.3, -2.0)
    outputs["approximate_gelu"] = keras.activations.gelu(x, approximate=True)
    outputs["clipped_relu"] = layers.ReLU(2.0, 0.1, 0.5)(x)
    outputs["prelu"] = layers.PReLU("random_normal")(x)
    return keras.Model(x, outputs)


def normalizations():
    x = keras.Input((5, 12))
    y = layers.Dense(8)(x)
    chosen = [
        *(layers.BatchNormalization(), layers.BatchNormalization(axis=1), layers.Dropout(0.5)),
        *(layers.LayerNormalization(), layers.LayerNormalization(axis=[1, 2])),
        *(layers.UnitNormalization(), layers.RMSNormalization(), layers.GroupNormalization(2)),
        *(
            layers.Normalization(mean=1.0, variance=4.0),
            layers.Rescaling(0.3, 1),
            layers.Softmax(1),
        ),
    ]
    return keras.Model(x, [layer(y) for layer in chosen])


def tabular():
    ids, numbers = keras.Input((3,), dtype="int32"), keras.Input((7,))
    category, flag = keras.Input((1,), dtype="int64"), keras.Input((1,), dtype="bool")
    embedded = layers.Embedding(10, 6, mask_zero=True)(ids)
    parts = [
        layers.GlobalAveragePooling1D()(embedded),
        layers.Flatten()(layers.Embedding(10, 4)(category)),
        layers.CategoryEncoding(10, "one_hot")(category),
        layers.CategoryEncoding(10, "multi_hot")(ids),
        keras.ops.where(flag, numbers, -numbers[:, ::-1]),
    ]
    x = layers.Concatenate()(parts)
    a, b = layers.Dense(9, "relu")(x), layers.Dense(9, use_bias=False)(x)
    merges = layers.Add, layers.Subtract, layers.Multiply, layers.Average, layers.Maximum
    outputs = [merge()([a, b]) for merge in merges]
    outputs += [layers.Dot(1, normalize=True)([a, b]), keras.ops.argmax(b, -1)]
    return keras.Model([ids, numbers, category, flag], outputs)


def sequences():
    x = keras.Input((None, 8))
    attended = layers.MultiHeadAttention(2, 4)(x, x)
    y = layers.EinsumDense("abc,cde->abde", (None, 3, 2), "gelu", bias_axes="de")(x + attended)
    y = layers.Dense(5)(layers.Reshape((-1, 6))(y))
    pooled = layers.GlobalMaxPooling1D()(y)
    return keras.Model(x, [layers.Permute((2, 1))(y), layers.RepeatVector(3)(pooled)])


def checked():
    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="x")])
    def call(x):
        tf.debugging.assert_less(x, 50.0, message="too large")
        wide = tf.reshape(tf.tensordot(x, tf.ones([4, 2, 3]), 1), [1, -1, 6, 1])
        ones, zeros = (fill(tf.shape(wide)[1:2]) for fill in (tf.ones, tf.zeros))
        # Keras 2 makes its layer normalization of this.
        normalized, _, _ = tf.compat.v1.nn.fused_batch_norm(
            wide * tf.range(6.0)[:, None], ones, zeros, data_format="NCHW"
        )
        return {"y": tf.math.l2_normalize(x, 1), "normalized": normalized}

    return call


def sample(spec, rows):
    shape = [rows, *(rows + 2 if size is None else size for size in spec.shape[1:])]
    dtype = spec.dtype.as_numpy_dtype
    if spec.dtype.is_floating:
        return RANDOM.normal(0, 2, shape).astype(dtype)
    return RANDOM.integers(spec.dtype.is_integer, 2 if spec.dtype.is_bool else 10, shape).astype(
        dtype
    )


def main(folder):
    keras.utils.set_random_seed(0)
    for make in (activations, normalizations, tabular, sequences, checked):
        model, path = make(), str(folder / make.__name__)
        if isinstance(model, keras.Model):
            for weight in model.weights:
                if weight.dtype == "float32" and len(weight.shape) == 1:
                    weight.assign(RANDOM.uniform(0.5, 1.5, weight.shape))
            model.export(path, verbose=False)
        else:
            tf.saved_model.save(tf.Module(), path, model)
        loaded = tf.saved_model.load(path)
        signature, cases = loaded.signatures["serving_default"], []
        for rows in (1, 6):
            specs = signature.structured_input_signature[1]
            inputs = {key: sample(spec, rows) for key, spec in specs.items()}
            outputs = signature(**{key: tf.constant(value) for key, value in inputs.items()})
            cases.append((inputs, {key: value.numpy() for key, value in outputs.items()}))
        Path(f"{path}.pickle").write_bytes(pickle.dumps(cases))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
