"""The parts of neural networks. Images are (batch, height, width, channels)."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from tfcy import raw_ops as raw
from tfcy.building.values import Like, Value, alike, convert_to_tensor
from tfcy.errors import InvalidArgumentError
from tfcy.ops import _array, math, random
from tfcy.ops._makers import unary

__all__ = [
    "avg_pool2d",
    "batch_normalization",
    "bias_add",
    "conv2d",
    "depthwise_conv2d",
    "dropout",
    "elu",
    "embedding_lookup",
    "gelu",
    "l2_loss",
    "l2_normalize",
    "leaky_relu",
    "log_softmax",
    "max_pool2d",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "silu",
    "softmax",
    "softmax_cross_entropy_with_logits",
    "softplus",
    "sparse_softmax_cross_entropy_with_logits",
    "tanh",
    "top_k",
]

_Sizes = int | Sequence[int]
_Padding = str | Sequence[Sequence[int]]

relu = unary("relu", "Relu", "Return max(x, 0).")
relu6 = unary("relu6", "Relu6", "Return x limited to 0 to 6.")
elu = unary("elu", "Elu", "Return x, or exp(x) - 1 below 0.")
selu = unary("selu", "Selu", "Return the scaled `elu` that keeps a unit variance.")
softplus = unary("softplus", "Softplus", "Return log(1 + exp(x)).")
l2_loss = unary("l2_loss", "L2Loss", "Return half the sum of squares.")
sigmoid, tanh, top_k = math.sigmoid, math.tanh, math.top_k


def leaky_relu(features: Like, alpha: float = 0.2, name: str | None = None) -> Value:
    """Return x, or alpha * x below 0."""
    return raw.LeakyRelu(features, alpha, name)


def silu(features: Like, *, name: str | None = None) -> Value:
    """Return x * sigmoid(x), which is also called swish."""
    return math.multiply(features, sigmoid(features), name)


def gelu(features: Like, approximate: bool = False, name: str | None = None) -> Value:
    """Return x times the normal distribution's share below x."""
    x = convert_to_tensor(features)
    if approximate:
        return math.multiply(0.5 * x, 1 + tanh(0.7978845608028654 * (x + 0.044715 * x**3)), name)
    return math.multiply(0.5 * x, math.erfc(x * -(0.5**0.5)), name)


def softmax(logits: Like, axis: int | None = None, name: str | None = None) -> Value:
    """Turn scores into probabilities along `axis`, by default the last."""
    if axis in (None, -1):
        return raw.Softmax(logits, name=name)
    return math.exp(log_softmax(logits, axis), name)


def log_softmax(logits: Like, axis: int | None = None, name: str | None = None) -> Value:
    """Return the logarithm of `softmax`, precisely."""
    if axis in (None, -1):
        return raw.LogSoftmax(logits, name=name)
    shifted = logits - _array.stop_gradient(math.reduce_max(logits, axis, True))
    return math.subtract(shifted, math.log(math.reduce_sum(math.exp(shifted), axis, True)), name)


def bias_add(value: Like, bias: Like, *, name: str | None = None) -> Value:
    """Add a vector along the last dimension."""
    return raw.BiasAdd(value, bias, name=name)


def _window(sizes: _Sizes | None, argument: str) -> list[int]:
    listed: Any = [sizes or 1] if sizes is None or isinstance(sizes, numbers.Integral) else sizes
    if sizes == 0 or not isinstance(listed, list | tuple) or len(listed) not in (1, 2, 4):
        raise InvalidArgumentError(
            f"{argument}: expected 1, 2 or 4 positive integers, got {sizes!r}"
        )
    return list(listed) if len(listed) == 4 else [1, listed[0], listed[-1], 1]


def _padding(padding: _Padding) -> dict[str, Any]:
    if isinstance(padding, str):
        return {"padding": padding.upper()}
    try:
        return {"padding": "EXPLICIT", "explicit_paddings": [n for pair in padding for n in pair]}
    except TypeError:
        raise InvalidArgumentError(
            f"padding: expected 'SAME', 'VALID' or four pairs, got {padding!r}"
        ) from None


def conv2d(
    input: Like,
    filters: Like,
    strides: _Sizes,
    padding: _Padding,
    *,
    dilations: _Sizes | None = None,
    name: str | None = None,
) -> Value:
    """Slide `filters` of shape (height, width, channels in, channels out) over images."""
    steps = {"strides": _window(strides, "strides"), "dilations": _window(dilations, "dilations")}
    return raw.Conv2D(input, filters, **steps, **_padding(padding), name=name)


def depthwise_conv2d(
    input: Like, filter: Like, strides: _Sizes, padding: _Padding, *, name: str | None = None
) -> Value:
    """Slide a `filter` of shape (height, width, channels, multiplier) over each channel alone."""
    steps = _window(strides, "strides")
    return raw.DepthwiseConv2dNative(input, filter, steps, **_padding(padding), name=name)


def max_pool2d(
    input: Like, ksize: _Sizes, strides: _Sizes, padding: str, *, name: str | None = None
) -> Value:
    """Return the greatest element of each window."""
    sizes = _window(ksize, "ksize"), _window(strides, "strides")
    return raw.MaxPool(input, *sizes, **_padding(padding), name=name)


def avg_pool2d(
    input: Like, ksize: _Sizes, strides: _Sizes, padding: str, *, name: str | None = None
) -> Value:
    """Return the mean of each window, without its padding."""
    sizes = _window(ksize, "ksize"), _window(strides, "strides")
    return raw.AvgPool(input, *sizes, **_padding(padding), name=name)


def batch_normalization(
    x: Like,
    mean: Like,
    variance: Like,
    offset: Like,
    scale: Like,
    variance_epsilon: float,
    name: str | None = None,
) -> Value:
    """Return (x - mean) / sqrt(variance + epsilon) * scale + offset. Those two may be None."""
    x, mean, variance = alike(x, mean, variance)
    factor = math.rsqrt(variance + variance_epsilon) * (1 if scale is None else scale)
    return math.add(x * factor, (0 if offset is None else offset) - mean * factor, name)


def l2_normalize(
    x: Like, axis: Like = None, epsilon: float = 1e-12, name: str | None = None
) -> Value:
    """Scale vectors to length 1."""
    squares = math.reduce_sum(math.square(x), axis, True)
    return math.multiply(x, math.rsqrt(math.maximum(squares, epsilon)), name)


def dropout(
    x: Like, rate: Like, noise_shape: Like = None, seed: int | None = None, name: str | None = None
) -> Value:
    """Zero each element with the chance `rate`, and scale the others to keep the mean."""
    if isinstance(rate, numbers.Real) and not 0 <= float(rate) < 1:
        raise InvalidArgumentError(f"dropout: rate must be from 0 to below 1, got {rate}")
    x, rate = alike(x, rate)
    shape = _array.shape(x) if noise_shape is None else noise_shape
    noise = random.uniform(shape, _array.zeros_like(rate), dtype=x.dtype, seed=seed)
    return _array.where(noise >= rate, x / (1 - rate), 0, name)


def embedding_lookup(params: Like, ids: Like, *, name: str | None = None) -> Value:
    """Return the rows of `params` at `ids`."""
    return _array.gather(params, ids, name=name)


def softmax_cross_entropy_with_logits(
    labels: Like, logits: Like, axis: int = -1, name: str | None = None
) -> Value:
    """Return the loss of `logits` against probabilities."""
    logs = log_softmax(logits, axis)
    return math.negative(math.reduce_sum(raw.MulNoNan(logs, labels), axis), name)


def sparse_softmax_cross_entropy_with_logits(
    labels: Like, logits: Like, name: str | None = None
) -> Value:
    """Return the loss of `logits` against the numbers of the right classes."""
    classes, scores = convert_to_tensor(labels), convert_to_tensor(logits)
    if len(scores.shape or ()) == 2:
        return raw.SparseSoftmaxCrossEntropyWithLogits(scores, classes, name=name).loss
    leading = None if scores.shape is None else scores.shape[:-1]
    classes = _array.ensure_shape(classes, leading)
    rows = _array.reshape(scores, [-1, _array.shape(scores)[-1]])
    losses = raw.SparseSoftmaxCrossEntropyWithLogits(rows, _array.reshape(classes, [-1])).loss
    return _array.reshape(losses, _array.shape(classes), name)


def sigmoid_cross_entropy_with_logits(labels: Like, logits: Like, name: str | None = None) -> Value:
    """Return the loss of each logit against a probability."""
    scores, targets = alike(logits, labels)
    return math.add(softplus(scores) * (1 - targets), softplus(-scores) * targets, name)
