"""Attention with one head and no projections."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.sequences import masks


@layer_type("Attention AdditiveAttention", differs_in_training=True)
def _attention(
    layer: Layer,
    inputs: Sequence[Tensor],
    mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Tensor | list[Tensor]:
    layer.ignore("dropout")
    if not isinstance(inputs, list | tuple) or len(inputs) not in (2, 3):
        raise ops.ShapeError("it needs a list of the queries, the values and perhaps the keys")
    query, value, key = inputs[0], inputs[1], inputs[-1]
    query_mask, value_mask = map(masks.given_mask, mask[:2]) if mask else (query.mask, value.mask)
    score = _scores if layer.kind == "Attention" else _additive_scores
    scores = score(layer, query, key)
    is_causal = layer.get("causal") or use_causal_mask
    order = masks.causal(ops.size(query, -2), ops.size(key, -2)) if is_causal else None
    allowed = masks.both(masks.expanded(value_mask, -2), order)
    is_strict = layer.version >= (3, 16)
    if allowed:
        scores = masks.lowered(scores, allowed, adds=not is_strict)
    weights = ops.apply("Softmax", scores)
    if allowed and is_strict:
        weights = masks.zeroed(weights, allowed)
    result = ops.matmul(weights, value)
    if query_mask:
        result = masks.zeroed(result, ops.expand_dims(query_mask, -1)).with_mask(query_mask)
    return [result, weights] if return_attention_scores else result


def _scores(layer: Layer, query: Tensor, key: Tensor) -> Tensor:
    scale = layer.weight("scale", []) if layer.get("use_scale") else None
    if layer.choice("score_mode", "dot", "concat") == "dot":
        return _scaled(ops.matmul(query, key, transpose_b=True), scale)
    terms = ops.apply("Tanh", _scaled(_pair_sums(query, key), scale))
    return _scaled(ops.reduce("Sum", terms, [-1]), layer.weight("concat_score_weight", []))


def _additive_scores(layer: Layer, query: Tensor, key: Tensor) -> Tensor:
    is_scaled = layer.get("use_scale", True)
    scale = layer.weight("scale", [ops.fixed_size(query, -1)]) if is_scaled else None
    return ops.reduce("Sum", _scaled(ops.apply("Tanh", _pair_sums(query, key)), scale), [-1])


def _pair_sums(query: Tensor, key: Tensor) -> Tensor:
    return ops.add(ops.expand_dims(query, -2), ops.expand_dims(key, -3))


def _scaled(x: Tensor, scale: Tensor | None) -> Tensor:
    return x if scale is None else ops.multiply(x, scale)
