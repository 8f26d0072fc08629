"""Saves models for text and raw columns, with TensorFlow's answers, in the folder that is given."""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

CORPUS = ["The quick brown fox, jumps over", "the lazy dog. Héllo wörld!", "a b c a b"]
TEXTS = [
    ["The fox, the DOG & a b", "", "Héllo  WÖRLD<br/>12"],
    ["a"],
    [""],
    [b"caf\xe9 \0 the\tfox\n", "!!!"],
]
SPECS = {"text": tf.TensorSpec([None, 1], tf.string), "number": tf.TensorSpec([None, 1], tf.int64)}


def without_markup(text):
    return tf.strings.regex_replace(tf.strings.lower(text, "utf-8"), r"<br\s*/?>|\pP", " ")


def vectorized(library, text, number):
    options = {
        "int": {},
        "fixed": {"output_sequence_length": 4, "standardize": without_markup},
        "ragged": {"ragged": True, "standardize": "strip_punctuation"},
        "multi_hot": {"output_mode": "multi_hot", "max_tokens": 20, "pad_to_max_tokens": True},
        "count": {"output_mode": "count", "ngrams": 2},
        "tf_idf": {"output_mode": "tf_idf", "ngrams": (1, 3)},
        "character": {"split": "character", "standardize": "lower"},
        "whole": {"split": None, "standardize": None},
    }
    outputs = {}
    for name, chosen in options.items():
        words = ["the", "fox", "a", "b", "a b", "é", "héllo"]
        weights = {"idf_weights": np.linspace(1, 2, len(words))} if name == "tf_idf" else {}
        outputs[name] = library.layers.TextVectorization(vocabulary=words, **weights, **chosen)(
            text
        )
    return outputs


def columns(library, text, number):
    layers = library.layers
    space = library.utils.FeatureSpace
    features = {
        "text": space.string_hashed(7),
        "number": space.integer_hashed(5),
        "word": space.string_categorical(),
    }
    crossed = space(features, crosses=[("text", "number")], crossing_dim=6)
    crossed.adapt(
        tf.data.Dataset.from_tensor_slices({"text": CORPUS, "number": [1, 2, 3], "word": CORPUS})
    )
    encoder = library.Model(crossed.get_inputs(), crossed.get_encoded_features())
    return {
        "hashed": layers.Hashing(100)(text),
        "salted": layers.Hashing(100, mask_value="", salt=[3, 4])(text),
        "one_hot": layers.Hashing(9, output_mode="one_hot")(number),
        "crossed": layers.HashedCrossing(100)((text, number)),
        "found": layers.StringLookup(vocabulary=["a", "b"], num_oov_indices=3)(text),
        "counted": layers.StringLookup(vocabulary=["a"], output_mode="count")(text),
        "inverted": layers.StringLookup(vocabulary=["a", "b"], invert=True)(number),
        "space": encoder({"text": text, "number": number, "word": text}),
    }


def strings(text, number):
    words = tf.strings.split(text[:, 0])
    return {
        "nested": tf.strings.split(text, "o"),
        "bytes": tf.strings.bytes_split(text[:, 0]),
        "letters": tf.strings.unicode_split(text[:, 0], "UTF-8").to_tensor(),
        "codes": tf.strings.unicode_decode(text, "UTF-8").to_tensor(-1),
        "ngrams": tf.strings.ngrams(words, 2, pad_values="_"),
        "joined": tf.strings.reduce_join(tf.strings.substr(words, 0, 2), 1, separator="-"),
        "crossed": tf.ragged.cross_hashed([words, number], 50),
        "sparse": tf.sparse.to_dense(tf.sparse.cross([words.to_sparse(), text])),
        "numbers": tf.strings.to_number(tf.strings.as_string(number) + ".5"),
    }


def flat(outputs):
    parts = {key: tf.nest.flatten(y, expand_composites=True) for key, y in outputs.items()}
    return {f"{key}_{i}": part for key, own in parts.items() for i, part in enumerate(own)}


def save(folder, function, owner=None):
    module = tf.Module()
    module.owner = owner
    traced = tf.function(lambda text, number: flat(function(text, number)))
    signature = traced.get_concrete_function(**SPECS)
    tf.saved_model.save(module, folder, signature)
    cases = []
    for texts in TEXTS:
        text = np.array([[tf.compat.as_bytes(x)] for x in texts], object)
        inputs = {"text": text, "number": np.arange(len(texts))[:, None] * 2}
        outputs = signature(**{key: tf.constant(x) for key, x in inputs.items()})
        cases.append(("serving_default", inputs, {key: y.numpy() for key, y in outputs.items()}))
    folder.with_suffix(".pickle").write_bytes(pickle.dumps(cases))


def save_layers(folder, library, function):
    inputs = [library.Input((1,), dtype=spec.dtype.name, name=key) for key, spec in SPECS.items()]
    model = library.Model(inputs, function(library, *inputs))
    tables = [
        x for layer in model._flatten_layers() for x in vars(layer).values() if hasattr(x, "lookup")
    ]
    save(folder, lambda *values: model(list(values)), [model, tables])


if __name__ == "__main__":
    root = Path(sys.argv[1])
    save(root / "strings", strings)
    for library in (keras, tf_keras):
        for function in (vectorized, columns):
            save_layers(root / f"{library.__name__}_{function.__name__}", library, function)
