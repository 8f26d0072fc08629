"""Saves Keras models for images and volumes, and a detector's last steps, with their answers.

It runs in a process of its own: `vision.py FOLDER`. Each NAME.pickle has calls of the model NAME.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

layers = keras.layers
FOLDER = Path(sys.argv[1])
RANDOM = np.random.default_rng(0)


def save(name, function, specs, calls, oracle=None, weights=()):
    """Save a function that gives a list, with what it or `oracle` gives for each call."""
    module = tf.Module()
    module.kept = [variable.value for variable in weights]
    specs = [tf.TensorSpec(shape, dtype, f"x{i}") for i, (dtype, shape) in enumerate(specs)]
    serve = tf.function(lambda *xs: {f"y{i:02}": y for i, y in enumerate(function(*xs))}, specs)
    tf.saved_model.save(module, str(FOLDER / name), serve.get_concrete_function())
    answer = oracle or (lambda *xs: serve(*xs).values())
    answers = [(xs, [np.asarray(y) for y in answer(*xs)]) for xs in calls]
    (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(answers))


def residual_network(x, axis):
    def block(x, filters, taps, strides=1):
        x = layers.Conv2D(filters, taps, strides, "same")(x)
        return layers.BatchNormalization(axis)(x)

    x = layers.ReLU()(block(layers.ZeroPadding2D(1)(layers.Rescaling(0.5)(x)), 16, 5, 2))
    x = layers.MaxPool2D(3, 2, "same")(x)
    x = layers.ReLU()(block(layers.ReLU()(block(x, 16, 3)), 16, 3) + x)
    x = layers.SeparableConv2D(16, 3, padding="same", dilation_rate=2)(x)
    gate = layers.GlobalAveragePooling2D(keepdims=True)(x)
    x = x * layers.Conv2D(16, 1, activation="sigmoid")(gate)
    wide = (
        layers.UpSampling2D(interpolation="bilinear")(x),
        layers.Conv2DTranspose(4, 3, 2, "same")(x),
    )
    x = layers.UpSampling2D()(layers.Cropping2D(1)(layers.Concatenate(axis)(list(wide))))
    return [layers.AveragePooling2D(3, padding="same")(x)]


def volume_network(x, axis):
    x = layers.BatchNormalization(axis)(layers.Conv3D(4, 3, padding="same", activation="relu")(x))
    small = layers.MaxPool3D()(x), layers.AveragePooling3D(3, 2, "same")(x)
    wide = layers.Conv3DTranspose(3, 3, 2, "same")(small[0]), layers.UpSampling3D()(small[1])
    x = layers.ZeroPadding3D()(layers.Concatenate(axis)([*wide, x]))
    return [layers.Conv3D(2, 2, dilation_rate=2)(x), layers.GlobalMaxPooling3D(keepdims=True)(x)]


def series_network(x, axis):
    x = layers.Conv1D(6, 3, padding="same", activation="relu")(x)
    x = layers.AveragePooling1D(2)(layers.Conv1DTranspose(4, 3, 2)(layers.MaxPool1D()(x)))
    return [layers.SeparableConv1D(3, 2)(x)]


def save_in_both_orders(name, network, shape):
    """TensorFlow runs the model with its channels last, to answer for both."""
    x, models = RANDOM.random((3, *shape), np.float32), []
    for order, axis in (("last", -1), ("first", 1)):
        keras.config.set_image_data_format(f"channels_{order}")
        given = keras.Input(np.moveaxis(x, -1, axis).shape[1:])
        models.append(keras.Model(given, network(given, axis)))
    keras.config.set_image_data_format("channels_last")
    weights = [w + RANDOM.uniform(0, 0.1, w.shape) for w in models[0].get_weights()]
    for model in models:
        model.set_weights(weights)
    answers = tf.nest.flatten(models[0](x))
    for order, axis, model in zip(("last", "first"), (-1, 1), models, strict=True):
        save(
            f"{name}_{order}",
            lambda x, model=model: tf.nest.flatten(model(x)),
            [(tf.float32, model.input_shape)],
            [[np.moveaxis(x, -1, axis)]],
            lambda _, axis=axis: [np.moveaxis(y, -1, axis) for y in answers],
            model.weights,
        )


def save_recurrent():
    cells = [
        layers.ConvLSTM1D(2, 3, return_sequences=True),
        layers.ConvLSTM2D(3, 3, padding="same"),
        layers.ConvLSTM3D(2, 2, strides=2, go_backwards=True),
    ]
    xs = [RANDOM.random((2, 3, *[5] * rank, 2), np.float32) for rank in (1, 2, 3)]
    for cell, x in zip(cells, xs, strict=True):
        cell.build(x.shape)
    save(
        "recurrent",
        lambda *xs: [cell(x) for cell, x in zip(cells, xs, strict=True)],
        [(tf.float32, (None, None, *x.shape[2:])) for x in xs],
        [xs],
        weights=[w for cell in cells for w in cell.weights],
    )


def save_resizes():
    methods = "bilinear nearest bicubic area lanczos3 lanczos5 gaussian mitchellcubic"

    def resizes(x, size):
        return [
            *(tf.image.resize(x, size, method) for method in methods.split()),
            tf.image.resize(x, [9, 7], antialias=True),
            tf.image.resize(x, size, preserve_aspect_ratio=True),
            tf.image.resize_with_pad(x, 12, 10),
            tf.image.resize_with_crop_or_pad(x, 12, 10),
            tf.image.central_crop(x, 0.7),
            layers.Resizing(8, 8, crop_to_aspect_ratio=True)(x),
            layers.CenterCrop(4, 4)(x),
        ]

    # At a height of 17, `resize_with_pad` depends on how a ratio is rounded.
    shapes = (1, 17, 9, 3), (2, 6, 14, 3), (1, 12, 10, 3), (0, 17, 9, 3)
    calls = [[RANDOM.integers(0, 256, shape, np.uint8), np.int32([12, 10])] for shape in shapes]
    save("resizes", resizes, [(tf.uint8, (None, None, None, 3)), (tf.int32, [2])], calls)


def save_detector():
    def detect(boxes, scores):
        best = tf.reduce_max(scores, 1)
        chosen = tf.image.non_max_suppression(boxes, best, 20, 0.5, 0.6)
        return [
            tf.pad(tf.gather(boxes, chosen), [[0, 20 - tf.size(chosen)], [0, 0]]),
            *tf.image.non_max_suppression_with_scores(boxes, best, 20, 0.5, 0.6, 0.5),
            *tf.image.non_max_suppression_padded(boxes, best, 20, 0.5, 0.6, True, tile_size=32),
            *tf.image.combined_non_max_suppression(
                boxes[None, :, None], scores[None], 5, 9, 0.5, 0.6
            ),
        ]

    corners = RANDOM.random((100, 2), np.float32)
    boxes, scores = np.hstack([corners, corners + 0.3]), RANDOM.random((100, 3), np.float32)
    calls = [[boxes, scores * np.float32(scale)] for scale in (0.5, 0.61, 1)]
    save("detector", detect, [(tf.float32, (None, 4)), (tf.float32, (None, 3))], calls)


save_in_both_orders("residual", residual_network, (20, 20, 3))
save_in_both_orders("volumes", volume_network, (4, 6, 6, 2))
save_in_both_orders("series", series_network, (12, 3))
save_recurrent()
save_resizes()
save_detector()
