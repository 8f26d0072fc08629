"""Layers that prepare numbers, categories, text, images and audio."""

import importlib

import numpy as np

from tests.oracle.keras_cases import case

TEXTS = ["The cat, the HAT!", "a cat sat on a mat; naïve café", "", "  on\tthe\nmat  "]
NEW_TEXTS = ["the dog sat on the CAT's mat.", "", "café on a hat"]
WORDS = ["cat", "hat", "naïve"]
COUNTING_MODES = ("multi_hot", "count")


def _is_keras_3(keras):
    return hasattr(keras, "ops")


def _adapted(layer, data):
    layer.adapt(data)
    return layer


def _model(keras, layers_by_input, calls):
    """Apply each of the layers that are listed for an input to that input."""
    inputs, outputs = [], {}
    for name, layers in layers_by_input.items():
        examples = [call[name] for call in calls]
        shape = [n if len(set(dims)) == 1 else None for n, *dims in _sizes(examples)]
        dtype = "string" if examples[0].dtype == object else examples[0].dtype.name
        inputs.append(keras.Input(shape, name=name, dtype=dtype))
        outputs.update({f"{name}_{i}": layer(inputs[-1]) for i, layer in enumerate(layers)})
    return keras.Model(inputs, outputs), calls


def _sizes(examples):
    return [(dims[0], *dims) for dims in zip(*(x.shape[1:] for x in examples), strict=True)]


@case(random_weights=False)
def numbers(keras):
    layers, random = keras.layers, np.random.default_rng(0)
    data = random.normal(2, 3, (300, 2, 3)).astype("float32")
    bounds = [-1.5, 0.0, 2.0]
    by_input = {
        "x": [
            layers.Rescaling(0.5, -1),
            layers.Rescaling([1.0, 2.0, 3.0]),
            *(_adapted(layers.Normalization(axis), data) for axis in (-1, None, 1, (1, 2))),
            _adapted(layers.Normalization(invert=True), data),
            layers.Normalization(1, mean=[1, 2], variance=[4, 0.25]),
            layers.Normalization(mean=3.0, variance=2.0),
            layers.Discretization(bounds),
            _adapted(layers.Discretization(num_bins=5), data),
        ],
        "row": [layers.Discretization(bounds, output_mode=mode) for mode in COUNTING_MODES],
        "one": [layers.Discretization(bounds, output_mode="one_hot")],
    }
    return _model(keras, by_input, [{"x": data[:9], "row": data[:9, 0], "one": data[:9, 0, :1]}])


def _categories():
    return {
        "words": np.array([["cat", "dog", "", "cat"], ["naïve", "[UNK]", "hat", "x"]], object),
        "word": np.array([["hat"], ["cow"]], object),
        "ids": np.array([[0, 3, 3, 1], [2, 4, 0, 7]], "int64"),
        "id": np.array([[3], [0]], "int32"),
    }


@case(random_weights=False)
def categories(keras):
    layers, data = keras.layers, _categories()
    strings, integers = layers.StringLookup, layers.IntegerLookup
    idf = {"output_mode": "tf_idf", "idf_weights": [0.5, 2.0, 1.0]}
    by_input = {
        "words": [
            strings(vocabulary=WORDS),
            strings(vocabulary=["", "[UNK]", *WORDS], mask_token=""),
            strings(vocabulary=WORDS, num_oov_indices=3, mask_token=""),
            *(strings(vocabulary=WORDS, mask_token="", output_mode=m) for m in COUNTING_MODES),
            strings(vocabulary=WORDS, max_tokens=6, pad_to_max_tokens=True, **idf),
            layers.Hashing(7),
            layers.Hashing(7, mask_value="", salt=[3, 4]),
            layers.Hashing(5, salt=9, output_mode="count"),
        ],
        "word": [
            strings(vocabulary=WORDS, output_mode="one_hot"),
            layers.Hashing(4, output_mode="one_hot"),
        ],
        "ids": [
            integers(vocabulary=[3, 7, 2], mask_token=0, num_oov_indices=2),
            integers(vocabulary=list(range(8))[::-1], num_oov_indices=0),
            integers(vocabulary=[30, 70], invert=True),
            strings(vocabulary=WORDS, invert=True, mask_token=""),
            *(layers.CategoryEncoding(8, mode) for mode in COUNTING_MODES),
            layers.Hashing(5, mask_value=0),
        ],
        "id": [
            layers.CategoryEncoding(4, "one_hot"),
            integers(vocabulary=[3], output_mode="one_hot"),
        ],
    }
    if _is_keras_3(keras):
        by_input["words"].append(strings(vocabulary=WORDS, num_oov_indices=4, salt=5))
        by_input["ids"] += [
            integers(vocabulary=[3], num_oov_indices=4, oov_method="farmhash"),
            layers.CategoryEncoding(5, "one_hot"),
        ]
    model, calls = _model(keras, by_input, [data])
    _, word, ids, one_id = model.inputs
    weighted = layers.CategoryEncoding(8, "count")(ids, count_weights=layers.Rescaling(0.5)(ids))
    crosses = {m: layers.HashedCrossing(9, m)((word, one_id)) for m in ("int", "one_hot")}
    return keras.Model(model.inputs, {**model.output, **crosses, "weighted": weighted}), calls


def _adapted_lookups(keras, modes):
    layers, data = keras.layers, _categories()
    by_input = {
        "words": [_adapted(layers.StringLookup(output_mode=m), WORDS + WORDS[1:]) for m in modes],
        "ids": [_adapted(layers.IntegerLookup(mask_token=0, num_oov_indices=2), [3, 3, 7, 0, -5])],
        "text": [_adapted(layers.TextVectorization(output_mode=m), TEXTS) for m in modes],
    }
    call = {"words": data["words"][[0, 1, 0]], "ids": data["ids"][[0, 1, 1]]}
    return _model(keras, by_input, [{**call, "text": np.array(NEW_TEXTS, object)}])


@case(formats=("keras",), random_weights=False)
def vocabularies_in_assets(keras):
    return _adapted_lookups(keras, ("int", "count", "tf_idf"))


@case(formats=("keras",), random_weights=False)
def a_feature_space(keras):
    data = {"a": [1.0, 4.0], "b": ["x", "y"], "c": [1.0, 2.0], "d": [1, 2], "e": [0.5, 7.0]}
    kinds = (
        "float_normalized",
        "string_categorical",
        "float",
        "integer_hashed",
        "float_discretized",
    )
    space = keras.utils.FeatureSpace(dict(zip(data, kinds, strict=True)), crosses=[("b", "d")])
    space.adapt(importlib.import_module("tensorflow").data.Dataset.from_tensor_slices(data))
    inputs = space.get_inputs()
    types = {"b": object, "d": getattr(inputs["d"].dtype, "name", inputs["d"].dtype)}
    call = {key: np.array(x, types.get(key, "float32"))[:, None] for key, x in data.items()}
    return keras.Model(inputs, space.get_encoded_features()), [call]


@case(libraries=("keras",), formats=("h5",), random_weights=False, refused="hold its vocabulary")
def a_vocabulary_that_was_not_saved(keras):
    return _adapted_lookups(keras, ("int",))


@case(formats=("keras",), random_weights=False)
def text(keras):
    def vectorize(texts=TEXTS, **options):
        return _adapted(keras.layers.TextVectorization(**options), texts)

    tokens = np.array([["the", "cat", "sat"], ["On", "a", "mat"], ["", "a", "cat"]], object)
    by_input = {
        "text": [
            vectorize(output_sequence_length=4, max_tokens=6),
            vectorize(standardize="lower", ngrams=2),
            vectorize(standardize="strip_punctuation", ngrams=(1, 3), output_mode="multi_hot"),
            vectorize(TEXTS[:3], standardize=None, split="character", output_sequence_length=20),
            vectorize(output_mode="count", max_tokens=30, pad_to_max_tokens=True),
            keras.layers.TextVectorization(vocabulary=WORDS),
        ],
        "tokens": [
            vectorize(tokens, split=None, output_sequence_length=5),
            vectorize(tokens, split=None, ngrams=2),
            vectorize(tokens, split=None, output_mode="count"),
        ],
    }
    calls = [
        {"text": np.array(texts, object)[:, None], "tokens": tokens}
        for texts in (NEW_TEXTS, TEXTS[1:], ["", "!", ""])
    ]
    return _model(keras, by_input, calls)


def _standardize(text):
    return text


@case(formats=("keras",), random_weights=False, refused="standardize is a custom function")
def a_custom_standardization(keras):
    layer = keras.layers.TextVectorization(standardize=_standardize, vocabulary=WORDS)
    return _model(keras, {"text": [layer]}, [{"text": np.array(TEXTS, object)}])


@case(random_weights=False)
def images(keras):
    layers, random = keras.layers, np.random.default_rng(0)
    methods = ("bilinear", "nearest", "bicubic", "lanczos3", "lanczos5")
    by_input = {
        "fixed": [
            *(layers.Resizing(5, 14, method) for method in methods),
            layers.Resizing(4, 7, crop_to_aspect_ratio=True),
            layers.CenterCrop(4, 5),
            layers.CenterCrop(12, 5),
            layers.RandomCrop(4, 7),
            layers.RandomFlip(),
        ],
        "free": [layers.Resizing(6, 4, crop_to_aspect_ratio=True), layers.CenterCrop(4, 4)],
    }
    if _is_keras_3(keras):
        by_input["fixed"] += [
            layers.Resizing(4, 4, antialias=True, data_format="channels_first"),
            layers.Resizing(8, 4, pad_to_aspect_ratio=True, fill_value=7),
        ]
        by_input["free"].append(layers.Resizing(5, 5, pad_to_aspect_ratio=True))
    else:
        by_input["fixed"] += [layers.RandomHeight(0.2), layers.RandomWidth(0.2)]
        by_input["fixed"] += [
            layers.Resizing(5, 6, m) for m in ("area", "gaussian", "mitchellcubic")
        ]
        by_input["free"] += [layers.CenterCrop(6, 6), layers.RandomCrop(3, 4)]
    calls = [
        {
            "fixed": random.uniform(0, 255, (2, 9, 11, 3)).astype("float32"),
            "free": random.random((2, *size, 3), "float32"),
        }
        for size in ((7, 10), (9, 5))
    ]
    return _model(keras, by_input, calls)


# Keras 3 cannot write most of these to an .h5 file.
@case(formats=("keras",), random_weights=False)
def contrast_and_augmentations(keras):
    layers, random = keras.layers, np.random.default_rng(0)
    kinds = ("Rotation", "Zoom", "Contrast", "Brightness")
    own = [getattr(layers, f"Random{kind}")(0.2) for kind in kinds]
    own.append(layers.RandomTranslation(0.1, 0.1))
    if _is_keras_3(keras):
        own += [
            layers.AutoContrast(),
            layers.AutoContrast((0, 200), data_format="channels_first"),
            layers.ContrastLimitedAdaptiveHistogramEqualization(tile_grid_size=(2, 3)),
        ]
    return _model(keras, {"x": own}, [{"x": random.uniform(0, 255, (2, 9, 11, 3)).astype("f")}])


@case(libraries=("keras",), formats=("keras",), random_weights=False)
def augmentations_and_a_pipeline(keras):
    layers, data = keras.layers, np.random.default_rng(0).random((2, 4, 4, 3), "float32")
    plain = """AugMix CutMix Equalization MixUp Mosaic RandAugment RandomColorJitter RandomShear
        RandomElasticTransform RandomErasing RandomGaussianBlur RandomGrayscale RandomInvert
        RandomPerspective Solarization"""
    with_factor = ("ColorDegeneration", "Hue", "Saturation", "Sharpness")
    pipeline = layers.Pipeline(
        [
            *(_adapted(layers.Normalization(), data * scale) for scale in (2, 3)),
            *(getattr(layers, name)() for name in plain.split()),
            *(getattr(layers, f"Random{name}")(0.5) for name in with_factor),
            layers.RandomPosterization(4),
            layers.MaxNumBoundingBoxes(3),
        ]
    )
    x = keras.Input((4, 4, 3), name="x")
    # Keras would otherwise take minutes to trace the layers as they train.
    return keras.Model(x, pipeline(x, training=False)), [{"x": data}]


@case(formats=("keras",), refused="training=True")
def an_augmentation_that_always_acts(keras):
    x = keras.Input((4, 4, 3), name="x")
    return keras.Model(x, keras.layers.RandomFlip()(x, training=True))


@case(libraries=("keras",), formats=("keras",), random_weights=False, tolerance=1e-3)
def audio(keras):
    layers, random = keras.layers, np.random.default_rng(0)
    modes = ("log", "magnitude", "psd", "real", "imag", "stft")
    mel = {"fft_length": 64, "sequence_stride": 24, "num_mel_bins": 6}
    by_input = {
        "mono": [
            layers.MelSpectrogram(**mel, top_db=10, ref_power=2),
            layers.MelSpectrogram(**mel, sequence_length=41, window="hamming", mag_exp=1),
            layers.MelSpectrogram(**mel, power_to_db=False, window=None, max_freq=5000),
        ],
        "stereo": [
            *(layers.STFTSpectrogram(mode, 12) for mode in modes),
            layers.STFTSpectrogram("log", 16, 4, 32, padding="same", expand_dims=True),
        ],
        "first": [
            layers.STFTSpectrogram(
                frame_length=8, data_format="channels_first", expand_dims=expands
            )
            for expands in (False, True)
        ],
    }
    calls = [
        {
            name: random.normal(size=shape).astype("float32")
            for name, shape in (("mono", (2, n)), ("stereo", (2, 40, 2)), ("first", (2, 2, 40)))
        }
        for n in (200, 131)
    ]
    return _model(keras, by_input, calls)
