"""Writes files as old versions of Keras did, which can no longer be installed."""

import io
import json
import zipfile

import h5py
import numpy as np

_RANDOM = np.random.default_rng(0)
X = _RANDOM.standard_normal((5, 3), np.float32)
WEIGHTS = {
    name: [_RANDOM.standard_normal(shape, np.float32) for shape in ((3, 3), (3,))]
    for name in ("first", "second")
}


def y_of(x):
    """Return the result of `two_layers` with `WEIGHTS`."""
    for kernel, bias in WEIGHTS.values():
        x = np.tanh(x @ kernel + bias)
    return x


def two_layers(**first):
    common = {"units": 3, "activation": "tanh", "use_bias": True, "trainable": True}
    first = {**common, "batch_input_shape": [None, 3], **first}
    return sequential(layer("Dense", "first", **first), layer("Dense", "second", **common))


def layer(kind, name, **config):
    return {"class_name": kind, "config": {"name": name, **config}}


def sequential(*layers):
    """Describe a Sequential model as Keras did before 2.2.3, with a bare list."""
    return {"class_name": "Sequential", "config": list(layers)}


def network(layers, output):
    """Describe a Functional model of Keras 2 with the input 'x'. `layers` has their calls too."""
    layers = {"x": (layer("InputLayer", "x", batch_input_shape=[None, 3]), []), **layers}
    entries = [{**own, "name": key, "inbound_nodes": calls} for key, (own, calls) in layers.items()]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [output]}
    return layer("Model", "model", layers=entries, **ends)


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


def write_archive(
    path, members=(), places=("layers/dense", "layers/dense_1"), version="3.0.0", **zip_options
):
    """Write `two_layers` as a .keras file. `members` adds files, or removes those that are None."""
    with h5py.File(weights := io.BytesIO(), "w") as file:
        file.create_group("vars")
        for place, arrays in zip(places, [*WEIGHTS.values()] * 2, strict=False):
            file.create_group(f"{place}/vars").update({"0": arrays[0], "1": arrays[1]})
    own = {
        "metadata.json": json.dumps({"keras_version": version}),
        "config.json": json.dumps(two_layers()),
        "model.weights.h5": weights.getvalue(),
    }
    with zipfile.ZipFile(path, "w", **zip_options) as archive:
        for name, data in {**own, **dict(members)}.items():
            if data is not None:
                archive.writestr(name, data)
    return path
