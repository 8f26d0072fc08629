"""The weights of a .keras or a .weights.h5 file, whose groups nest as the model's objects do."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tfcy._formats.keras import networks
from tfcy._formats.keras.hdf5 import Dataset, Group
from tfcy._formats.keras.layer import Layer
from tfcy._formats.keras.stores import Binding, check_count, family, own_weights
from tfcy._ir.constant import Array
from tfcy.errors import DataLossError

_FOR_TRAINING = re.compile(r"optimizer|.*metrics?(_.*)?|loss.*|.*_loss|(seed|random)_generator")
_RENAMED = {"layer_checkpoint_dependencies": "layers"}  # Keras 2.12 and 2.13 wrote the first.


@dataclass(eq=False)
class _Place:
    """What is stored for one object, and the places of those inside it."""

    children: dict[str, _Place] = field(default_factory=dict)
    arrays: dict[str, Dataset] = field(default_factory=dict)
    read_vocabulary: Callable[[], bytes] | None = None

    def at(self, path: str) -> _Place:
        """Return a place inside this one, which is empty if nothing is stored there."""
        place = self
        for name in _steps(path):
            place = place.children.setdefault(name, _Place())
        return place

    def walk(self) -> Iterator[_Place]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def is_empty(self) -> bool:
        return not any(place.arrays or place.read_vocabulary for place in self.walk())


def _steps(path: str) -> list[str]:
    """Split a path. Versions differ in which attributes are private, and in Windows's slashes."""
    names = (name.lstrip("_") for name in re.split(r"[/\\]", path) if name)
    return [_RENAMED.get(name, name) for name in names]


class TreeStore:
    """The weights in some files, which are shards if there are several."""

    def __init__(self, roots: list[Group], assets: dict[str, Callable[[], bytes]]) -> None:
        self._root = _Place()
        self._places: dict[Layer, _Place] = {}
        self._taken: set[_Place] = set()
        for root in roots:
            _index(root, self._root)
        for path, read in assets.items():
            folder, _, name = path.removeprefix("assets").rpartition("/")
            if name == "vocabulary.txt":
                self._root.at(folder).read_vocabulary = read

    def bind(self, model: Layer) -> Iterator[Binding]:
        # Neither the model's own weights, nor a layer for its losses, can change a result.
        used = self._taken | set(self._root.walk()) - set(self._root.at("layers").walk())
        for layer in family(model):
            place = self._place(layer)
            if _is_member(layer) and not layer.is_called:
                used.update(place.walk())
            if place in used and not layer.weights:
                continue
            used.add(place)
            weights = own_weights(layer)
            check_count(layer, weights, list(place.arrays))
            for position, weight in enumerate(weights):
                if str(position) not in place.arrays:
                    raise DataLossError(f"weight {position} of {layer} is missing")
                yield layer, weight, place.arrays[str(position)]
        for place in self._root.walk():
            if place.arrays and place not in used:
                array = next(iter(place.arrays.values()))
                raise DataLossError(f"no layer uses the stored weight {array.path!r:.200}")

    def first_shape(self, layer: Layer) -> tuple[int, ...] | None:
        return next(
            (x.arrays["0"].shape for x in self._place(layer).walk() if "0" in x.arrays), None
        )

    def asset(self, layer: Layer) -> bytes | None:
        read = next(filter(None, (x.read_vocabulary for x in self._place(layer).walk())), None)
        return None if read is None else read()

    def arrays(self, layer: Layer) -> dict[str, Array]:
        places = list(self._place(layer).walk())
        self._taken.update(places)
        return {name: x.read() for place in reversed(places) for name, x in place.arrays.items()}

    def _place(self, layer: Layer) -> _Place:
        if (parent := layer.parent) is None:
            return self._root
        if layer not in self._places:
            if parent.kind in networks.NETWORKS:
                self._place_members(parent)
            else:
                key = next(key for key, part in parent.parts.items() if part is layer)
                self._places[layer] = self._place(parent).at(key)
        if layer not in self._places:
            self._places[layer] = self._place(_first_mention(layer))
        return self._places[layer]

    def _place_members(self, network: Layer) -> None:
        """Pair a model's layers of each class with the places that are named after that class.

        Versions number those with different gaps, so only the order of the numbers counts.
        """
        numbered: dict[str, list[tuple[int, _Place]]] = defaultdict(list)
        for name, place in self._place(network).at("layers").children.items():
            found = re.fullmatch(r"(.*)_([0-9]{1,9})", name)
            stem, number = (found[1], int(found[2])) if found else (name, 0)
            numbered[stem.replace("_", "")].append((number, place))
        classes: dict[str, list[Layer]] = defaultdict(list)
        for member in networks.members(network):
            if member.kind.startswith("ops."):
                self._places[member] = _Place()
            else:
                classes[member.kind.lower().replace("model", "functional")].append(member)
        for kind, layers in classes.items():
            places = [place for _, place in sorted(numbered[kind], key=lambda item: item[0])]
            if len(places) < len(layers):  # A shared layer is stored where it is first met.
                layers = [layer for layer in layers if _first_mention(layer) is layer]
            if len(places) != len(layers):
                if not all(place.is_empty() for place in places):
                    raise DataLossError(
                        f"{network} has {len(layers)} layers of the class "
                        f"{classes[kind][0].kind:.100}, but {len(places)} are stored"
                    )
                places = [_Place() for _ in layers]
            for layer, place in zip(layers, places, strict=True):
                self._places.setdefault(layer, place)


def _is_member(layer: Layer) -> bool:
    return layer.parent is not None and layer.parent.kind in networks.NETWORKS


def _first_mention(layer: Layer) -> Layer:
    """Return the first layer in the whole model that is the same object as this one."""
    model = layer
    while model.parent:
        model = model.parent
    same = [x for x in family(model) if (x.kind, x.name) == (layer.kind, layer.name)]
    same = same[: same.index(layer) + 1]
    # Keras 3 leaves the mark off a mention that is inside a nested model.
    mark = layer.description.get("shared_object_id")
    marked = [x for x in same if mark and x.description.get("shared_object_id") == mark]
    return marked[0] if len(marked) > 1 else same[0]


def _index(group: Group, place: _Place) -> None:
    for name in group.names():
        steps = _steps(name)
        is_member = _steps(group.path)[-1:] == ["layers"]
        if not is_member and steps and _FOR_TRAINING.fullmatch(steps[0]):
            continue
        found = group.child(name)
        if isinstance(found, Dataset):
            place.arrays[name] = found
        elif found is not None:
            _index(found, place if name == "vars" else place.at(name))
