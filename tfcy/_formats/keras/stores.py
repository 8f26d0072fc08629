"""What the two layouts of weights have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

from tfcy._formats.keras.hdf5 import Dataset
from tfcy._formats.keras.layer import Layer, Weight
from tfcy._ir.constant import Array
from tfcy.errors import DataLossError

Binding = tuple[Layer, Weight, Dataset]


class Store(Protocol):
    """The stored weights of a model."""

    def bind(self, model: Layer) -> Iterator[Binding]:
        """Pair each weight that the model has declared with an array, and leave none over."""

    def first_shape(self, layer: Layer) -> tuple[int, ...] | None:
        """Return the shape of the first weight of one of the model's first layers."""

    def asset(self, layer: Layer) -> bytes | None: ...

    def arrays(self, layer: Layer) -> dict[str, Array]:
        """Return what is stored for a layer, which then counts as used."""


def own_weights(layer: Layer) -> list[Weight]:
    """Return the stored weights of a layer without its parts, with the trainable ones first."""
    stored = (weight for weight in layer.weights.values() if not weight.is_state)
    return sorted(stored, key=lambda weight: not weight.is_trainable)


def family(layer: Layer) -> Iterator[Layer]:
    """Yield a layer, and then all those inside it."""
    yield layer
    for part in layer.parts.values():
        yield from family(part)


def check_count(layer: Layer, declared: Sequence[object], stored: Sequence[object]) -> None:
    if len(declared) != len(stored):
        raise DataLossError(
            f"{layer} has {len(declared)} weights, but {len(stored)} are stored for it"
        )
