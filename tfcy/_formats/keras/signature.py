"""The names, dtypes and shapes of a model's inputs, and the names of its outputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfcy import dtypes
from tfcy._formats.keras import networks, nodes
from tfcy._formats.keras.graph import DType, Shape, Tensor
from tfcy._formats.keras.layer import Layer
from tfcy.errors import DataLossError

_MAX_RANK = 32
_KEEP_THE_SHAPE = ("Dropout", "Activation", "Masking", "GaussianNoise", "Rescaling")


class Input(NamedTuple):
    name: str
    dtype: DType
    shape: Shape


def inputs_of(model: Layer, first_weight: Callable[[Layer], tuple[int, ...] | None]) -> list[Input]:
    """List a model's inputs. `first_weight` gives the stored shape of a layer's first weight."""
    if model.kind == "Sequential":
        return _sequential_inputs(model, first_weight)
    named = networks.members_by_name(model)
    ends = _named(nodes.read_ends(model["input_layers"]), lambda end: end.layer)
    return [_input(name, named[end.layer]) for name, end in ends.items()]


def name_outputs(model: Layer, result: Any) -> dict[str, Tensor]:
    """Name each output by its key, or else after the layer that gives it."""
    if model.kind == "Sequential":
        last = networks.members(model)[-1]
        return _named(result, lambda _: last.name)
    layers = (end.layer for end in nodes.leaves(nodes.read_ends(model["output_layers"])))
    return _named(result, lambda _: next(layers))


def _named(nest: Any, default: Callable[[Any], str]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    repeats: dict[str, int] = {}
    for keys, leaf in _with_keys(nest, ()):
        own = default(leaf)
        name = base = "_".join(keys) or own
        while name in named:
            repeats[base] = repeats.get(base, 0) + 1
            name = f"{base}_{repeats[base]}"
        named[name] = leaf
    return named


def _with_keys(nest: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(nest, dict):
        for key in sorted(nest):
            yield from _with_keys(nest[key], (*keys, key))
    elif isinstance(nest, list | tuple):
        for item in nest:
            yield from _with_keys(item, keys)
    else:
        yield keys, nest


def _input(name: str, layer: Layer, shape: Any = None, dtype: DType | None = None) -> Input:
    shape = networks.declared_shape(layer) or shape
    if not isinstance(shape, list) or len(shape) > _MAX_RANK or not all(map(_is_size, shape)):
        raise DataLossError(f"the input {name!r:.200} has the shape {shape!r:.200}")
    return Input(name, networks.input_dtype(layer) if dtype is None else dtype, tuple(shape))


def _is_size(size: Any) -> bool:
    return size is None or (type(size) is int and 0 <= size < 2**31)


def _sequential_inputs(
    model: Layer, first_weight: Callable[[Layer], tuple[int, ...] | None]
) -> list[Input]:
    members = networks.members(model)
    if not members:
        raise DataLossError(f"{model} has no layers")
    first = members[0]
    if first.kind == "InputLayer":
        return [_input(first.name, first)]
    shape = networks.declared_shape(first) or _built_shape(model) or _built_shape(first)
    if first.kind in networks.NETWORKS and (first.kind != "Sequential" or not shape):
        return inputs_of(first, first_weight)
    first.known_type()
    if not (shape := shape or _shape_from_weights(members, first_weight)):
        model.refuse("the file does not say what shape its input has; begin it with an Input")
    takes_text = first.kind == "TextVectorization" or (
        first.kind == "StringLookup" and not first.config.get("invert")
    )
    return [_input(f"{first.name}_input", first, shape, dtypes.string if takes_text else None)]


def _built_shape(layer: Layer) -> Any:
    built = layer.description.get("build_config") or {}
    return layer.config.get("build_input_shape") or built.get("input_shape")


def _shape_from_weights(
    members: list[Layer], first_weight: Callable[[Layer], tuple[int, ...] | None]
) -> list[int | None] | None:
    """Return the shape that a model's first kernel was made for."""
    layer = next((x for x in members if x.kind not in _KEEP_THE_SHAPE), members[0])
    if layer.kind == "Embedding":
        return [None, layer.config.get("input_length")]
    if not (kernel := first_weight(layer)) or len(kernel) < 2:
        return None
    if layer.kind == "Dense":
        return [None, kernel[0]]
    if re.fullmatch("SimpleRNN|(CuDNN)?(GRU|LSTM)|Bidirectional", layer.kind) and len(kernel) == 2:
        return [None, None, kernel[0]]
    if re.fullmatch(r"(Separable|Depthwise)?Conv\dD", layer.kind):
        channels, space = kernel[-2] * layer.config.get("groups", 1), [None] * (len(kernel) - 2)
        is_first = layer.config.get("data_format") == "channels_first"
        return [None, channels, *space] if is_first else [None, *space, channels]
    return None
