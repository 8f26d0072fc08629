"""Exports one Keras model of uint8 images under each dtype policy, with TensorFlow's results."""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

POLICIES = "mixed_float16", "mixed_bfloat16", "float16", "float64", "int8"


def network(is_convolutional):
    images = keras.Input((6, 6, 4), dtype="uint8")
    x = layers.Rescaling(1 / 255)(images)
    if is_convolutional:
        x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(8, 3)(x)))
    x = layers.Dense(16, "gelu")(layers.Reshape((4, -1))(x))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x))
    return keras.Model(images, layers.Dense(5)(layers.LSTM(8)(x)))


def export(policy, folder, images):
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy("float32" if policy == "int8" else policy)
    model = network(is_convolutional=policy != "float64")
    if policy == "int8":
        model.quantize("int8")
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    specs = [tf.TensorSpec(model.input_shape, tf.uint8, "x")]
    signature = tf.function(lambda x: {"y": model(x)}, input_signature=specs, autograph=False)
    tf.saved_model.save(module, folder / policy, signature)
    return policy, {"x": images}, signature(images)["y"].numpy()


def main(folder):
    images = np.random.default_rng(0).integers(0, 256, (9, 6, 6, 4), np.uint8)
    cases = [export(policy, folder, images) for policy in POLICIES]
    (folder / "dtypes.pickle").write_bytes(pickle.dumps(cases))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
