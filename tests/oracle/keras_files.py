"""Saves the models of some modules of `keras_cases` in each format, with Keras's results.

It runs in a process of its own: `keras_files.py LIBRARY MODULE=FOLDER...`. A case that fails leaves
its traceback in place of its results.
"""

import importlib
import os
import pickle
import shutil
import sys
import traceback
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.oracle.keras_cases import cases_of

RANDOM = np.random.default_rng(0)


def dtype_name(x):
    return getattr(x.dtype, "name", x.dtype)


def randomize(model):
    """Move each weight that begins as a constant, such as a bias, so that a mix-up shows."""
    for weight in model.weights:
        if "float" in dtype_name(weight) and np.unique(np.asarray(weight)).size == 1:
            low, high = (0.5, 1.5) if np.asarray(weight).any() else (-0.5, 0.5)
            weight.assign(tf.cast(RANDOM.uniform(low, high, weight.shape), dtype_name(weight)))


def producer(x):
    return x._keras_history[0].name


def declared_inputs(model):
    return getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))


def named_inputs(model):
    declared = declared_inputs(model)
    return declared if isinstance(declared, dict) else {producer(x): x for x in model.inputs}


def random_input(x, rows):
    shape = [x.shape[0] or rows, *(size or rows + 4 for size in x.shape[1:])]
    if dtype_name(x) == "string":
        return RANDOM.choice(np.array([b"a", b"bee", b"sea", b"", b"Dee, a BEE!"], object), shape)
    if "float" in dtype_name(x):
        return RANDOM.uniform(-2, 2, shape).astype(dtype_name(x))
    return RANDOM.integers(0, 2 if dtype_name(x) == "bool" else 5, shape).astype(dtype_name(x))


def results(model, inputs):
    """Return Keras's results, by the names that tfcy must give them."""
    declared = declared_inputs(model)
    given = {name: tf.constant(inputs[name]) for name in named_inputs(model)}
    if not isinstance(declared, dict):
        given = list(given.values()) if len(given) > 1 else next(iter(given.values()))
    found = model(given, training=False)
    if not isinstance(found, dict):
        names = [producer(x) for x in model.outputs]
        names = [f"{x}_{n}" if (n := names[:i].count(x)) else x for i, x in enumerate(names)]
        found = dict(zip(names, tf.nest.flatten(found), strict=True))
    return {
        name: np.asarray(y, object if y.dtype == tf.string else None) for name, y in found.items()
    }


def least_shard(model):
    return (max(np.asarray(weight).nbytes for weight in model.weights) + 1) / 2**30


def save(keras, model, form, stem):
    """Save a model as `stem` with a suffix, and return the arguments with which tfcy loads it."""
    path = f"{stem}.{form}"
    if form in ("keras", "h5"):
        model.save(path)
    elif form == "folder":
        keras.saving.save_model(model, path, zipped=False)
    elif form == "sharded":
        keras.saving.save_model(model, path, zipped=False)
        Path(path, "model.weights.h5").unlink()
        model.save_weights(f"{path}/model.weights.json", max_shard_size=least_shard(model))
        path = shutil.make_archive(path, "zip", path)
    else:
        Path(path := f"{stem}.json").write_text(model.to_json())
        weights = f"{stem}.{form.removeprefix('json+')}"
        options = {"max_shard_size": least_shard(model)} if form.endswith("json") else {}
        model.save_weights(weights, **options)
        return {"path": Path(path).name, "weights": Path(weights).name}
    return {"path": Path(path).name}


def record(keras, case, stem):
    keras.utils.set_random_seed(0)
    built = case.build(keras)
    model, calls = built if isinstance(built, tuple) else (built, None)
    if case.random_weights:
        randomize(model)
    files = {form: save(keras, model, form, stem) for form in case.formats}
    if case.refused:
        return files, []
    if calls is None:
        inputs = named_inputs(model)
        calls = [{name: random_input(x, rows) for name, x in inputs.items()} for rows in (3, 1)]
    return files, [(inputs, results(model, inputs)) for inputs in calls]


def main(library, targets):
    os.environ["TF_USE_LEGACY_KERAS"] = str(int(library == "tf_keras"))  # Some layers use tf.keras.
    keras = importlib.import_module(library)
    for module, folder in (target.split("=", 1) for target in targets):
        Path(folder).mkdir(parents=True, exist_ok=True)
        recorded = {}
        for name, case in cases_of(module).items():
            if library in case.libraries:
                try:
                    recorded[name] = record(keras, case, f"{folder}/{name}")
                except Exception:
                    recorded[name] = traceback.format_exc()
        Path(folder, "cases.pickle").write_bytes(pickle.dumps(recorded))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
