"""Opens each kind of Keras's files, and finds the architecture and the weights in it."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from tfcy._formats import content
from tfcy._formats.keras import hdf5
from tfcy._formats.keras.architecture import parse_json
from tfcy._formats.keras.archives import Archive, Folder, Zip, read_text_file
from tfcy._formats.keras.layer import EXPORT_ADVICE
from tfcy._formats.keras.listed_store import ListedStore
from tfcy._formats.keras.stores import Store
from tfcy._formats.keras.tree_store import TreeStore
from tfcy.errors import DataLossError, InvalidArgumentError, UnimplementedError

_ONLY_WEIGHTS = (
    "it holds only weights, and the model's architecture is missing. Save the whole model with "
    "model.save('model.keras'), or write model.to_json() to a file and load that with this one as "
    "its weights=, or --weights"
)
_ONLY_ARCHITECTURE = (
    "it holds only the model's architecture, and the weights are missing. Give their file as "
    "weights=, or --weights"
)


class Saved(NamedTuple):
    description: dict[str, Any]
    version: str | None
    backend: str | None
    store: Store


class _Weights(NamedTuple):
    store: Store
    version: str | None = None
    backend: str | None = None


def open_model(path: Path, weights: Path | None, resources: ExitStack) -> Saved:
    """Open a model's files, which stay open until `resources` closes."""
    form = content.keras_form(path)
    if form == "json":
        return _open_json(path, weights, resources)
    if weights is not None:
        raise InvalidArgumentError(content.WEIGHTS_NEED_JSON)
    if form == "hdf5":
        root = _open_hdf5(resources.enter_context(path.open("rb")), resources)
        if (text := root.text("model_config")) is None:
            has_weights = {"layers", "vars", "model_weights"} & set(root.names())
            if has_weights or root.texts("layer_names") is not None:
                raise InvalidArgumentError(_ONLY_WEIGHTS)
            raise InvalidArgumentError("it is an HDF5 file, but holds no model of Keras")
        description = parse_json(text, "its architecture")
        store, version, backend = _weights_in_hdf5(root)
        return Saved(description, version, backend, store)
    archive = Folder(path, resources) if form == "folder" else Zip(path, resources)
    if "config.json" not in archive:
        raise InvalidArgumentError(
            "it lacks the config.json of a .keras file, so it is another zip archive. Unpack it "
            "and load the model inside"
        )
    description = _read_json(archive, "config.json")
    store, version, _ = _weights_in_archive(archive, resources)
    return Saved(description, version, None, store)


def _open_json(path: Path, weights: Path | None, resources: ExitStack) -> Saved:
    with path.open("rb") as stream:
        description = parse_json(read_text_file(stream, path.name), "it")
    if "weight_map" in description:
        raise InvalidArgumentError(_ONLY_WEIGHTS)
    if "class_name" not in description:
        raise InvalidArgumentError("it is JSON, but not the architecture of a Keras model")
    if weights is None:
        raise InvalidArgumentError(_ONLY_ARCHITECTURE)
    store, version, backend = _open_weights(weights, resources)
    return Saved(description, description.get("keras_version", version), backend, store)


def _open_weights(path: Path, resources: ExitStack) -> _Weights:
    form = content.keras_form(path)
    if form == "hdf5":
        return _weights_in_hdf5(_open_hdf5(resources.enter_context(path.open("rb")), resources))
    if form == "json":
        folder = Folder(path.parent, resources)
        return _Weights(TreeStore(_open_shards(folder, path.name, resources), {}))
    if form is None:
        content.refuse_lfs_pointer(path)
        raise InvalidArgumentError(f"{str(path)!r} is no file of Keras's weights, such as an .h5")
    archive = Folder(path, resources) if form == "folder" else Zip(path, resources)
    return _weights_in_archive(archive, resources)


def _weights_in_hdf5(root: hdf5.Group) -> _Weights:
    inner = root.child("model_weights")
    group = inner if isinstance(inner, hdf5.Group) else root
    version, backend = (root.text(key) or group.text(key) for key in ("keras_version", "backend"))
    if group.texts("layer_names") is None and {"vars", "layers"} & set(root.names()):
        return _Weights(TreeStore([root], {}), version)
    # Keras 1 wrote no version beside its weights, whose layout differs.
    return _Weights(ListedStore(group), version or "1", backend)


def _weights_in_archive(archive: Archive, resources: ExitStack) -> _Weights:
    if "model.weights.h5" in archive:
        roots = [_open_hdf5(archive.open("model.weights.h5"), resources)]
    elif "model.weights.json" in archive:
        roots = _open_shards(archive, "model.weights.json", resources)
    elif "model.weights.npz" in archive:
        raise UnimplementedError(
            f"its weights are pickled in an .npz file, and tfcy unpickles nothing. {EXPORT_ADVICE}."
        )
    else:
        raise DataLossError("its weights, model.weights.h5, are missing")
    assets: dict[str, Callable[[], bytes]] = {
        name: partial(_read, archive, name) for name in archive.assets()
    }
    metadata = _read_json(archive, "metadata.json") if "metadata.json" in archive else {}
    return _Weights(TreeStore(roots, assets), metadata.get("keras_version"))


def _open_shards(archive: Archive, name: str, resources: ExitStack) -> list[hdf5.Group]:
    places = _read_json(archive, name).get("weight_map")
    if not isinstance(places, dict):
        raise InvalidArgumentError(f"{name!r} is no list of the shards of Keras's weights")
    shards = (x for item in places.values() for x in (item if isinstance(item, list) else [item]))
    return [_open_hdf5(archive.open(shard), resources) for shard in dict.fromkeys(shards)]


def _open_hdf5(stream: IO[bytes], resources: ExitStack) -> hdf5.Group:
    return resources.enter_context(closing(hdf5.File(stream))).root


def _read(archive: Archive, name: str) -> bytes:
    return read_text_file(archive.open(name), name)


def _read_json(archive: Archive, name: str) -> dict[str, Any]:
    return parse_json(_read(archive, name), f"its {name}")


def parse_version(saved: Saved) -> tuple[tuple[int, ...], bool]:
    """Return the version of the Keras that wrote a model, and whether that was TensorFlow's."""
    text = saved.version
    if text is None:  # Of the versions that leave it out, only Keras 2 has this argument.
        text = "2.15.0" if "'batch_input_shape'" in repr(saved.description) else "3.16.0"
    version = tuple(map(int, re.findall("[0-9]{1,9}", str(text))[:3]))
    if not (2,) <= version < (4,):
        raise UnimplementedError(
            f"Keras {text!s:.20} wrote it, and tfcy reads the files of Keras 2 and 3. Save it "
            "again with one of those"
        )
    return version, version >= (2, 4) or "tf" in str(text)
