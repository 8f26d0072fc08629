"""The weights of an .h5 file, which has one list of arrays for each of the model's own layers."""

from __future__ import annotations

from collections.abc import Iterator

from tfcy._formats.keras import networks
from tfcy._formats.keras.hdf5 import Dataset, Group
from tfcy._formats.keras.layer import Layer, Weight
from tfcy._formats.keras.stores import Binding, check_count, family, own_weights
from tfcy._ir.constant import Array
from tfcy.errors import DataLossError

_Owned = tuple[Layer, Weight]
_Arrays = list[tuple[str, Dataset]]


class ListedStore:
    def __init__(self, group: Group) -> None:
        names = group.texts("layer_names")
        if names is None:
            raise DataLossError("it has no list of the layers' weights")
        self._lists = [(name, arrays) for name in names if (arrays := _arrays(group, name))]
        self._taken: set[Dataset] = set()

    def bind(self, model: Layer) -> Iterator[Binding]:
        """Leave out 'top_level_model_weights', since no layer can use those."""
        members = networks.members(model)
        layers = [layer for layer in members if _in_stored_order(layer)]
        unused = {layer.name for layer in members if not layer.is_called}
        lists = [
            (name, rest)
            for name, arrays in self._lists
            if name not in unused and (rest := [x for x in arrays if x[1] not in self._taken])
        ]
        if len(lists) != len(layers):
            raise DataLossError(_describe_difference(layers, [name for name, _ in lists]))
        # As in Keras, the order decides. The names may be those of another copy of the model.
        for layer, (_, arrays) in zip(layers, lists, strict=True):
            yield from _by_names(layer, arrays) or _by_order(layer, arrays)

    def first_shape(self, layer: Layer) -> tuple[int, ...] | None:
        return self._lists[0][1][0][1].shape if self._lists else None

    def asset(self, layer: Layer) -> None:
        return None

    def arrays(self, layer: Layer) -> dict[str, Array]:
        member = layer
        while member.parent and member.parent.parent:
            member = member.parent
        listed = dict(self._lists).get(member.name, [])
        own = {name: x for name, x in listed if member is layer or layer.name in name.split("/")}
        self._taken.update(own.values())
        return {name: x.read() for name, x in own.items()}


def _arrays(parent: Group, layer_name: str) -> _Arrays:
    group = parent.find(layer_name)
    if not isinstance(group, Group):
        raise DataLossError(f"the weights of the layer {layer_name!r:.200} are missing")
    arrays = []
    for name in group.texts("weight_names") or []:
        if not isinstance(found := group.find(name), Dataset):
            raise DataLossError(f"the weight {name!r:.200} of {layer_name!r:.200} is missing")
        arrays.append((name, found))
    return arrays


def _describe_difference(layers: list[Layer], stored: list[str]) -> str:
    counts = f"the model has {len(layers)} layers with weights, but {len(stored)} are stored"
    declared, known = {layer.name for layer in layers}, set(stored)
    if len(layers) > len(stored):
        lacking = next((layer for layer in layers if layer.name not in known), layers[-1])
        return f"{counts}: there are none for {lacking}"
    extra = next((name for name in stored if name not in declared), stored[-1])
    return f"{counts}: nothing uses those of {extra!r:.200}"


def _by_order(layer: Layer, arrays: _Arrays) -> list[Binding]:
    weights = _in_stored_order(layer)
    check_count(layer, weights, arrays)
    return [(*owned, array) for owned, (_, array) in zip(weights, arrays, strict=True)]


def _by_names(layer: Layer, arrays: _Arrays) -> list[Binding] | None:
    """Pair a nested model's weights by the layers' names in theirs, if that accounts for all.

    Their order depends on which models were frozen and which layers are shared, and some versions
    record neither.
    """
    inner = [x for x in _innermost(layer) if _in_stored_order(x)]
    if inner == [layer]:
        return None
    shares: dict[str, _Arrays] = {x.name: [] for x in inner}
    for name, array in arrays:
        owners = [scope for scope in name.split("/")[:-1] if scope in shares]
        if len(set(owners)) != 1:
            return None
        shares[owners[0]].append((name, array))
    if any(len(shares[x.name]) != len(_in_stored_order(x)) for x in inner):
        return None
    return [binding for x in inner for binding in _by_order(x, shares[x.name])]


def _innermost(layer: Layer) -> Iterator[Layer]:
    """Yield the layers that are not models, and that wrap none."""
    if any(x.kind in networks.NETWORKS for x in family(layer)):
        for part in layer.parts.values():
            yield from _innermost(part)
    else:
        yield layer


def _in_stored_order(layer: Layer) -> list[_Owned]:
    """Return the weights of a layer and of its parts: first those that were being trained."""
    if layer.version < (3,):
        trained, fixed = _split(layer)
        return trained + fixed
    weights = [(x, weight) for x in family(layer) for weight in own_weights(x)]
    if layer.is_trainable:
        weights.sort(key=lambda item: not (item[0].is_trainable and item[1].is_trainable))
    return weights


def _split(layer: Layer) -> tuple[list[_Owned], list[_Owned]]:
    """Return what Keras 2 calls a layer's trainable weights, and its others."""
    trained = [(layer, weight) for weight in own_weights(layer) if weight.is_trainable]
    fixed = [(layer, weight) for weight in own_weights(layer) if not weight.is_trainable]
    for inner_trained, inner_fixed in map(_split, layer.parts.values()):
        trained += inner_trained
        fixed += inner_fixed
    return (trained, fixed) if layer.is_trainable else ([], trained + fixed)
