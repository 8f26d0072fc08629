"""Saves each built-in layer of Keras as a signature, with TensorFlow's results for some calls.

It runs in a process of its own: `keras_layers.py FOLDER LIBRARY`, which is keras or tf_keras.
"""

import importlib
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

RANDOM = np.random.default_rng(0)
WORDS = np.array([b"a", b"bee", b"sea", b"", b"Dee, a BEE!", b"sea a sea"], object)


def floats(*shape, low=-2, high=2):
    return lambda rows: RANDOM.uniform(low, high, (rows, *shape)).astype(np.float32)


def integers(*shape):
    return lambda rows: RANDOM.integers(0, 6, (rows, *shape))


def words(*shape):
    return lambda rows: RANDOM.choice(WORDS, (rows, *shape))


ROWS, SEQUENCES, PICTURES = floats(6), floats(6, 4), floats(8, 8, 3, low=0, high=9)
SPATIAL = {1: SEQUENCES, 2: floats(6, 5, 4), 3: floats(4, 5, 4, 2)}
ACTIVATIONS = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh
    leaky_relu log_sigmoid log_softmax mish relu relu6 selu sigmoid soft_shrink softmax softplus
    softsign sparse_plus sparse_sigmoid sparsemax squareplus swish tanh tanh_shrink"""
DROPOUTS = "AlphaDropout Dropout GaussianDropout GaussianNoise SpatialDropout1D"
MERGERS = "Add Average Concatenate Maximum Minimum Multiply Subtract"
AUGMENTATIONS = {
    (): """AugMix AutoContrast ContrastLimitedAdaptiveHistogramEqualization CutMix Equalization
        MixUp Mosaic RandAugment RandomColorJitter RandomElasticTransform RandomErasing RandomFlip
        RandomGaussianBlur RandomGrayscale RandomInvert RandomPerspective RandomShear
        Solarization""",
    (0.2,): """RandomBrightness RandomColorDegeneration RandomContrast RandomHeight RandomHue
        RandomRotation RandomSaturation RandomSharpness RandomWidth RandomZoom SpatialDropout2D""",
    (0.2, 0.2): "RandomTranslation",
    (4,): "RandomPosterization",
    (5, 6): "CenterCrop RandomCrop",
}
INTERPOLATIONS = "nearest bilinear bicubic area lanczos3 lanczos5"


def case(inputs, kind, *arguments, call=None, **options):
    """Describe a layer. `call` applies it to the inputs, if it does not just take them in turn."""
    return inputs if isinstance(inputs, list) else [inputs], kind, arguments, options, call


def as_list(layer, *inputs):
    return layer(list(inputs))


def plain_cases(keras):
    layers = keras.layers
    for name in ACTIVATIONS.split():
        if hasattr(keras.activations, name):
            yield case(ROWS, "Activation", name)
    kinds = """ActivityRegularization BatchNormalization ELU Flatten Identity LayerNormalization
        LeakyReLU Masking PReLU ReLU RMSNormalization Softmax ThresholdedReLU UnitNormalization"""
    for kind in kinds.split():
        yield case(SEQUENCES, kind)
    for kind in DROPOUTS.split():
        yield case(SEQUENCES, kind, 0.5)
    for kind in MERGERS.split():
        yield case([SEQUENCES] * 2, kind, call=as_list)
    yield case([SEQUENCES] * 2, "Dot", 2, normalize=True, call=as_list)
    yield case(SPATIAL[3], "SpatialDropout3D", 0.5)
    yield case(SEQUENCES, "Dense", 3, "relu")
    yield case(SEQUENCES, "TernaryDense", 3)
    yield case(SEQUENCES, "EinsumDense", "abc,cde->abde", (6, 2, 3), bias_axes="de")
    yield case(SEQUENCES, "ReLU", max_value=1.0, negative_slope=0.1, threshold=0.5)
    yield case(SEQUENCES, "Softmax", (1, 2), call=lambda layer, x: layer(x, mask=x > -1))
    yield case(SEQUENCES, "LayerNormalization", (1, 2))
    yield case(SEQUENCES, "BatchNormalization", 1)
    yield case(SPATIAL[2], "GroupNormalization", 2)
    yield case(SEQUENCES, "Normalization", mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])
    yield case(SEQUENCES, "Permute", (2, 1))
    yield case(SEQUENCES, "Reshape", (-1, 3))
    yield case(ROWS, "RepeatVector", 3)
    yield case(ROWS, "Lambda", tf.square)
    if keras.__name__ == "keras":  # tf-keras fails to build it in a function
        yield case(ROWS, "SpectralNormalization", layers.Dense(3))
    yield case(SPATIAL[2], "TimeDistributed", layers.Conv1D(3, 2))
    yield case(integers(5), "Embedding", 6, 3, mask_zero=True)
    yield case(integers(5), "ReversibleEmbedding", 6, 3)
    for kind, options in [("Attention", {"score_mode": "concat"}), ("AdditiveAttention", {})]:
        yield case([SEQUENCES] * 2, kind, call=as_list, **options)
    yield case(SEQUENCES, "Attention", True, call=lambda f, x: f([x, x], use_causal_mask=True))
    yield case([SPATIAL[2]] * 2, "MultiHeadAttention", 2, 3, attention_axes=(1, 2))
    for kind, sizes in [("MultiHeadAttention", (2, 3)), ("GroupQueryAttention", (3, 4, 2))]:
        yield case(SEQUENCES, kind, *sizes, call=lambda f, x: f(x, x, use_causal_mask=True))


def spatial_cases(keras):
    for rank, x in SPATIAL.items():
        yield case(x, f"Conv{rank}D", 4, 3, 2, "same", activation="relu")
        yield case(x, f"Conv{rank}D", 4, 2, dilation_rate=2)
        yield case(x, f"Conv{rank}DTranspose", 3, 3, 2, "same")
        yield case(x, f"Conv{rank}DTranspose", 3, 2, 3, output_padding=1)
        yield case(x, f"DepthwiseConv{rank}D", 3, 2, "same", depth_multiplier=2)
        yield case(x, f"SeparableConv{rank}D", 3, 2, dilation_rate=2)
        yield case(x, f"LocallyConnected{rank}D", 3, 4)
        for kind in ("MaxPooling", "AveragePooling"):
            yield case(x, f"{kind}{rank}D", 3, 2, "same")
            yield case(x, f"Global{kind}{rank}D", keepdims=rank == 2)
            yield case(x, f"Adaptive{kind}{rank}D", 3)
        for kind in ("Cropping", "UpSampling", "ZeroPadding"):
            yield case(x, f"{kind}{rank}D", 1 if kind == "Cropping" else 2)
    yield case(SEQUENCES, "Conv1D", 4, 3, padding="causal")
    yield case(SPATIAL[2], "UpSampling2D", interpolation="bicubic")
    for method in INTERPOLATIONS.split():
        yield case(PICTURES, "Resizing", 5, 11, method)
    yield case(PICTURES, "Resizing", 4, 6, crop_to_aspect_ratio=True)
    if keras.__name__ == "keras":
        yield case(PICTURES, "Resizing", 4, 6, pad_to_aspect_ratio=True, antialias=True)
        yield case(PICTURES, "Pipeline", [keras.layers.Rescaling(2), keras.layers.CenterCrop(4, 4)])
    else:
        yield case(PICTURES, "Resizing", 5, 11, "gaussian")
        yield case(PICTURES, "Resizing", 5, 11, "mitchellcubic")
    yield case(PICTURES, "Rescaling", 1 / 127.5, -1)
    for arguments, kinds in AUGMENTATIONS.items():
        for kind in kinds.split():
            yield case(PICTURES, kind, *arguments)
    yield case(floats(400), "MelSpectrogram", 64, 32, num_mel_bins=8)
    yield case(floats(400, 1), "STFTSpectrogram", frame_length=32)


def recurrent_cases(keras):
    layers = keras.layers
    yield case(SEQUENCES, "SimpleRNN", 3, go_backwards=True)
    yield case(SEQUENCES, "GRU", 3, return_sequences=True)
    yield case(SEQUENCES, "GRU", 3, reset_after=False, unroll=True)
    yield case(SEQUENCES, "LSTM", 3, return_state=True, call=lambda f, x: f(x, mask=x[..., 0] > 0))
    yield case(SEQUENCES, "Bidirectional", layers.LSTM(3, return_sequences=True), "ave")
    yield case(SEQUENCES, "RNN", [layers.GRUCell(3), layers.LSTMCell(2), layers.SimpleRNNCell(2)])
    for rank, x in [(1, SPATIAL[2]), (2, SPATIAL[3]), (3, floats(2, 3, 3, 3, 2))]:
        yield case(x, f"ConvLSTM{rank}D", 2, 2, padding="same", return_sequences=rank == 2)


def column_cases(keras):
    for mode in ("int", "one_hot", "multi_hot", "count"):
        width = 1 if mode == "one_hot" else 3
        yield case(floats(width), "Discretization", [-1.0, 0.0, 1.0], output_mode=mode)
        yield case(words(width), "Hashing", 7, output_mode=mode)
        yield case(words(width), "StringLookup", vocabulary=["a", "sea"], output_mode=mode)
        yield case(integers(width), "IntegerLookup", vocabulary=[4, 2], output_mode=mode)
        if mode != "int":
            yield case(integers(width), "CategoryEncoding", 6, mode)
        if mode != "one_hot":
            yield case(words(1), "TextVectorization", vocabulary=["a", "bee"], output_mode=mode)
    yield case(integers(3), "Hashing", 7, mask_value=0, salt=3)
    yield case(words(3), "StringLookup", vocabulary=["a"], num_oov_indices=3, mask_token="")
    yield case(integers(3), "StringLookup", vocabulary=["a", "sea"], invert=True)
    yield case(integers(3), "IntegerLookup", vocabulary=[4, 2], num_oov_indices=2)
    weighted = {"vocabulary": ["a", "bee", "a bee"], "idf_weights": [1.0, 2.0, 3.0]}
    yield case(words(1), "TextVectorization", output_mode="tf_idf", ngrams=2, **weighted)
    letters = {"vocabulary": ["a", "e"], "split": "character", "output_sequence_length": 5}
    yield case(words(1), "TextVectorization", **letters)
    for mode in ("int", "one_hot"):
        yield case([words(1), integers(1)], "HashedCrossing", 7, mode, call=as_list)


def traced(function, makers):
    """Return a signature for any number of rows, which gives each result of `function`."""
    samples = [make(1) for make in makers]
    specs = [
        tf.TensorSpec((None, *x.shape[1:]), tf.as_dtype(x.dtype), f"x{i}")
        for i, x in enumerate(samples)
    ]

    def call(*inputs):
        return {f"y{i}": y for i, y in enumerate(tf.nest.flatten(function(*inputs)))}

    return tf.function(call, autograph=False).get_concrete_function(*specs)


def recorded(signature, makers):
    calls = [{f"x{i}": make(rows) for i, make in enumerate(makers)} for rows in (1, 3)]
    results = (signature(*map(tf.constant, inputs.values())) for inputs in calls)
    return [(x, {k: np.asarray(y[k]) for k in y}) for x, y in zip(calls, results, strict=True)]


def signature_of(keras, makers, kind, arguments, options, call):
    """Return a layer's signature for inference, and the variables and tables that it needs."""
    layer = getattr(keras.layers, kind)(*arguments, **options)

    def infer(*inputs, **settings):
        return layer(*inputs, training=False, **settings)

    signature = traced((lambda *inputs: call(infer, *inputs)) if call else infer, makers)
    for variable in signature.variables:
        if variable.dtype == tf.float32 and variable.shape.rank == 1:
            variable.assign(RANDOM.uniform(0.5, 1.5, variable.shape))
    tables = [x.lookup_table for x in layer._flatten_layers() if hasattr(x, "lookup_table")]
    return signature, [*signature.variables, *tables]


def save(path, signatures, kept, calls):
    root = tf.Module()
    root.kept = kept
    tf.saved_model.save(root, str(path), signatures)
    Path(f"{path}.pickle").write_bytes(pickle.dumps(calls))


def main(folder, keras):
    keras.utils.set_random_seed(0)
    for cases in (plain_cases, spatial_cases, recurrent_cases, column_cases):
        signatures, kept, calls = {}, [], {}
        for makers, kind, arguments, options, call in cases(keras):
            if hasattr(keras.layers, kind):
                settings = [x for x in (*arguments, *options.values()) if isinstance(x, str)]
                name = re.sub(r"\W+", "_", " ".join([kind, *settings, str(len(calls))]))
                signature, needed = signature_of(keras, makers, kind, arguments, options, call)
                calls[name] = recorded(signature, makers)
                signatures[name] = signature
                kept += needed
        save(folder / cases.__name__.removesuffix("_cases"), signatures, kept, calls)


if __name__ == "__main__":
    main(Path(sys.argv[1]), importlib.import_module(sys.argv[2]))
