"""Writes files as old versions of Keras did, which can no longer be installed."""

import json

import h5py
import numpy as np


def layer(kind, name, **config):
    return {"class_name": kind, "config": {"name": name, **config}}


def sequential(*layers):
    """Describe a Sequential model as Keras did before 2.2.3, with a bare list."""
    return {"class_name": "Sequential", "config": list(layers)}


def write_weights(group, weights, version="2.0.8", backend="tensorflow"):
    """Store each layer's arrays, which are a list, or a dict by their names."""
    group.attrs["keras_version"] = np.bytes_(version)
    group.attrs["backend"] = np.bytes_(backend)
    group.attrs["layer_names"] = np.array([name.encode() for name in weights], "S")
    for name, arrays in weights.items():
        if not isinstance(arrays, dict):
            arrays = {f"{name}/weight_{i}:0": array for i, array in enumerate(arrays)}
        own = group.create_group(name)
        own.attrs["weight_names"] = np.array([key.encode() for key in arrays], "S")
        for key, array in arrays.items():
            own[key] = array


def write_h5(path, description, weights, version="2.0.8", backend="tensorflow"):
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = version.encode()
        file.attrs["backend"] = backend.encode()
        file.attrs["model_config"] = json.dumps(description).encode()
        write_weights(file.create_group("model_weights"), weights, version, backend)
    return path
