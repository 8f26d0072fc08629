"""Attention with several heads, each of which has its own projections."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from tfcy._formats.keras import graph, ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.layers.sequences import masks

_MULTI_HEAD = "MultiHeadAttention"


class _Heads(NamedTuple):
    number: int
    groups: int
    """How many have keys and values of their own."""
    key_size: int
    value_size: int


@layer_type(f"{_MULTI_HEAD} GroupedQueryAttention GroupQueryAttention", differs_in_training=True)
def _multi_head(
    layer: Layer,
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    query_mask: Any = None,
    value_mask: Any = None,
    key_mask: Any = None,
    attention_mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Tensor | list[Tensor]:
    layer.ignore("query_shape", "key_shape", "value_shape", "flash_attention")
    knows_masks = layer.version >= (2, 10)
    takes_masks_away = layer.kind == _MULTI_HEAD and layer.version >= (3, 8)
    result_mask = query.mask if knows_masks else None
    own_masks = (
        masks.expanded(masks.given_mask(None if takes_masks_away else query_mask, query.mask), -1),
        masks.expanded(masks.given_mask(value_mask, value.mask), -2),
        masks.expanded(masks.given_mask(key_mask, key and key.mask), -2),
    )
    mask = masks.both(
        *(own_masks if knows_masks else ()),
        _mask_of_positions(layer, query, value, use_causal_mask),
        masks.given_mask(attention_mask),
    )
    key = key or value
    if takes_masks_away:
        for x in (query, value, key):
            x.lose_mask()

    heads = _heads(layer)
    queries = _project(layer, "query", query, 1, [heads.number, heads.key_size])
    keys = _project(layer, "key", key, 1, [heads.groups, heads.key_size])
    is_gated = layer.get("use_gate")
    gate = _project(layer, "gate", query, 1, [heads.number, heads.value_size]) if is_gated else None
    values = _project(layer, "value", value, 1, [heads.groups, heads.value_size])
    keys, values = (_repeated(x, heads) for x in (keys, values))
    result, weights = _attend(layer, queries, keys, values, mask, return_attention_scores)
    if gate:
        result = ops.multiply(result, ops.apply("Sigmoid", gate))
    shape = layer.get("output_shape") or ops.fixed_size(query, -1)
    result = _project(layer, "output", result, 2, [shape] if isinstance(shape, int) else shape)
    result = result.with_mask(result_mask)
    return [result, weights] if return_attention_scores else result


def _heads(layer: Layer) -> _Heads:
    if layer.kind == _MULTI_HEAD:
        count, size = arguments.size(layer, "num_heads"), arguments.size(layer, "key_dim")
        value_size = arguments.size(layer, "value_dim") if layer.get("value_dim") else size
        return _Heads(count, count, size, value_size)
    keys = "num_query_heads", "num_key_value_heads", "head_dim", "head_dim"
    heads = _Heads(*(arguments.size(layer, key) for key in keys))
    if heads.number % heads.groups:
        raise ops.ShapeError(f"{heads.number} heads cannot form {heads.groups} equal groups")
    return heads


def _mask_of_positions(
    layer: Layer, query: Tensor, value: Tensor, is_causal: bool
) -> Tensor | None:
    lengths = ops.size(query, 1), ops.size(value, 1)
    is_near = None
    if layer.get("sliding_window") is not None:
        distances = ops.apply("Abs", masks.distances(*lengths))
        is_near = ops.apply("Less", distances, arguments.size(layer, "sliding_window"))
    return masks.expanded(masks.both(masks.causal(*lengths) if is_causal else None, is_near), 0)


def _project(layer: Layer, role: str, x: Tensor, taken: int, sizes: Sequence[int]) -> Tensor:
    """Map the last axes of `x`, as many as are `taken`, to new ones of these sizes."""
    source, new = ascii_lowercase[: x.rank], ascii_uppercase[: len(sizes)]
    kept, summed = source[:-taken], source[-taken:]
    config = {
        "name": f"{layer.name}_{role}",
        "equation": f"{source},{summed}{new}->{kept}{new}",
        "output_shape": [*[None] * (len(kept) - 1), *sizes],
        "bias_axes": new if layer.get("use_bias", True) else None,
    }
    dense = layer.part(f"{role}_dense", {"class_name": "EinsumDense", "config": config})
    result: Tensor = dense(x)
    return result


def _repeated(x: Tensor, heads: _Heads) -> Tensor:
    """Give each head the keys or the values of its group."""
    if heads.groups == heads.number:
        return x
    *before, groups, size = ops.sizes(x)
    shape = [*before, groups, heads.number // heads.groups, size]
    copies = graph.emit(
        "BroadcastTo", ops.expand_dims(x, -2), ops.vector(shape), shape=ops.static(shape)
    )
    return ops.reshape(copies, [*before, heads.number, size])


def _attend(
    layer: Layer, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, shows: bool
) -> tuple[Tensor, Tensor]:
    """Return the mixed values, and the weights of the mixture, which the layer perhaps `shows`."""
    # Where it can, Keras 3 calls a function of its back end, which treats masks in its own way.
    has_dropout = arguments.number(layer, "dropout", 0) > 0
    is_native = layer.version >= (3, 7) and queries.rank == 4 and not (has_dropout or shows)
    axes = _attention_axes(layer, queries.rank)
    axes = [1] if is_native else axes
    query = ascii_lowercase[: queries.rank]
    key = "".join(label.upper() if axis in axes else label for axis, label in enumerate(query))
    pair = "".join(label for axis, label in enumerate(query[:-1]) if axis not in axes)
    pair += "".join(labels[axis] for labels in (query, key) for axis in axes)
    queries = ops.multiply(queries, ops.fixed_size(queries, -1) ** -0.5)
    scores = ops.einsum(f"{query},{key}->{pair}", queries, keys)
    while mask and mask.rank < scores.rank:
        mask = ops.expand_dims(mask, max(mask.rank - 2 * len(axes), 0))
    replaces = layer.get("softmax_robust_masking") or is_native or layer.version >= (3, 13)
    if mask:
        scores = masks.lowered(scores, mask, adds=not replaces)
    weights = _softmax(scores, len(axes))
    if mask and not is_native and layer.version >= (3, 10):
        weights = masks.zeroed(weights, mask)
    return ops.einsum(f"{pair},{key}->{query}", weights, values), weights


def _attention_axes(layer: Layer, rank: int) -> list[int]:
    """Return the axes to attend along, of projections that have this rank."""
    given = layer.get("attention_axes")
    if given is None:
        given = list(range(1, rank - 2))
    # Keras once counted from the end of the projections, and now from that of the inputs.
    end = rank - 1 if layer.version >= (3, 12) else rank
    axes = [n + end if n < 0 else n for n in ([given] if isinstance(given, int) else given)]
    if not axes or len(set(axes) & set(range(rank - 1))) != len(axes):
        raise ops.ShapeError(f"it cannot attend along the axes {given!r:.100}")
    return axes


def _softmax(scores: Tensor, count: int) -> Tensor:
    """Normalize over the last axes."""
    if count == 1:
        return ops.apply("Softmax", scores)
    # Keras's formula rounds the weights of a row that is wholly masked to 1, so it is kept.
    axes = range(-count, 0)
    top = ops.reduce("Max", scores, axes, keepdims=True)
    total = ops.reduce("Sum", ops.apply("Exp", ops.subtract(scores, top)), axes, keepdims=True)
    return ops.apply("Exp", ops.subtract(scores, ops.add(ops.apply("Log", total), top)))
