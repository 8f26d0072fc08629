"""Turns a model's files into a MetaGraphDef and the values of its variables."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from tfcy import dtypes, protos, specs
from tfcy._formats.keras import architecture, files, graph, layers, networks, signature, stores
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.hdf5 import Dataset
from tfcy._formats.keras.layer import STRAY_ERRORS, Layer, Origin, Weight, is_float
from tfcy._formats.keras.signature import Input
from tfcy._formats.keras.tree_store import TreeStore
from tfcy._ir.collector import full_collections_postponed
from tfcy._ir.constant import Array
from tfcy.errors import DataLossError, OpError, _in_context

__all__ = ["layers", "read_model"]  # Importing the layers fills their table.


@full_collections_postponed()
def read_model(path: Path, weights: Path | None) -> tuple[bytes, dict[str, Array]]:
    """Return the serialized MetaGraphDef, and each variable's value by the name of its op."""
    try:
        with ExitStack() as resources:
            return _convert(files.open_model(path, weights, resources))
    except OpError as error:
        raise _in_context(error, f"cannot load {str(path)!r}") from None
    except STRAY_ERRORS as error:
        raise DataLossError(
            f"cannot load {str(path)!r}: its architecture is malformed ({error!r:.200})"
        ) from error


def _convert(saved: files.Saved) -> tuple[bytes, dict[str, Array]]:
    version, is_tensorflows = files.parse_version(saved)
    description = architecture.decoded(saved.description)

    def new_model() -> Layer:
        store, backend = saved.store, saved.backend or "tensorflow"
        facts = version, is_tensorflows, backend, isinstance(store, TreeStore)
        return Layer(description, Origin(*facts, store.asset, store.arrays))

    model = new_model()
    if model.kind not in networks.NETWORKS:
        model.refuse("it is no Sequential or Functional model, so its code is not in the file")
    declared = signature.inputs_of(model, saved.store.first_shape)
    # Keras takes any number of rows, whatever the model declares, unless a layer depends on it.
    inputs = [x._replace(shape=(None, *x.shape[1:])) if x.shape else x for x in declared]
    try:
        meta = _write(model, inputs)
    except OpError:
        if inputs == declared:
            raise
        meta = _write(model := new_model(), declared)
    return meta.SerializeToString(deterministic=True), _read_values(model, saved.store)


def _write(model: Layer, inputs: list[Input]) -> Any:
    with graph.writing() as writer:
        fed = {x.name: graph.placeholder(*x) for x in inputs}
        given = list(fed.values())
        outputs = signature.name_outputs(model, model(given[0] if len(given) == 1 else given))
        outputs = graph.finish(outputs)
    meta = protos.MetaGraphDef(graph_def=writer.graph_def, meta_info_def={"tags": ["serve"]})
    meta.collection_def["saved_model_main_op"].node_list.value.extend(writer.initializers)
    default = meta.signature_def["serving_default"]
    default.method_name = "tensorflow/serving/predict"
    for infos, tensors in ((default.inputs, fed), (default.outputs, outputs)):
        for key, x in tensors.items():
            _describe(x, infos[key])
    return meta


def _describe(x: Tensor, info: Any) -> None:
    info.name, info.dtype = x.name, dtypes._to_code(x.dtype)
    specs.shape_to_proto(x.shape, info.tensor_shape)


def _read_values(model: Layer, store: stores.Store) -> dict[str, Array]:
    bindings = list(store.bind(model))
    for layer, weight, stored in bindings:
        if stored.shape != (shape := weight.variable.value.shape):
            raise DataLossError(
                f"{layer} needs a weight of the shape {shape}, but {stored.path!r:.200} has "
                f"{stored.shape}"
            )
    values = {weight.variable.name: _read(layer, weight, x) for layer, weight, x in bindings}
    for layer in stores.family(model):
        for state in (weight.variable for weight in layer.weights.values() if weight.is_state):
            values[state.name] = np.zeros(state.value.shape, state.value.dtype)
    return values


def _read(layer: Layer, weight: Weight, stored: Dataset) -> Array:
    array, dtype = stored.read(), weight.variable.value.dtype
    if is_float(dtype) and not is_float(array.dtype) and array.ndim:
        layer.refuse(f"its weight {stored.path!r:.200} is quantized, or is not stored as floats")
    return array.astype(dtype, copy=False)
