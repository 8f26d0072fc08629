"""Activations, as arguments of layers and as layers of their own."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, constant, emit, emit_all
from tfcy._formats.keras.layer import Layer, is_float, layer_type
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.ops import add, apply, divide, multiply, subtract, where


def activation(layer: Layer, spec: Any, x: Tensor) -> Tensor:
    """Apply an activation that a layer's argument names or describes."""
    if isinstance(spec, dict) and spec.get("class_name") != "function":
        result: Tensor = layer.part(_key_of(layer, spec), spec)(x)
        return result.with_mask(None)
    if spec is None or spec == "linear":
        return x
    return _function(layer, spec)(x if is_float(x.dtype) else ops.cast(x, "float32"))


def _key_of(layer: Layer, spec: Any) -> str:
    return next((key for key, value in layer.config.items() if value is spec), "activation")


def _function(layer: Layer, spec: Any) -> Callable[[Tensor], Tensor]:
    name, module = (
        (spec.get("config"), str(spec.get("module")))
        if isinstance(spec, dict)
        else (spec, "keras.activations")
    )
    package, *path = module.split(".")
    is_built_in = package in ("keras", "tf_keras", "tensorflow") and isinstance(name, str)
    # Before Keras had a function of some name, that name was the user's own.
    if not is_built_in or name not in FUNCTIONS or layer.version < _FIRST_VERSIONS.get(name, ()):
        layer.refuse(f"its activation {name!r:.100} is a custom one, or one tfcy does not know")
    if name == "hard_sigmoid" and (layer.version < (3,) or "legacy" in path):
        return _old_hard_sigmoid
    if name == "gelu" and package == "keras" and "activations" not in path:
        return partial(gelu, approximate=True)  # That is the default of `keras.ops.gelu`.
    return partial(sparsemax, version=layer.version) if name == "sparsemax" else FUNCTIONS[name]


def clip(x: Tensor, least: float, most: float) -> Tensor:
    return apply("Maximum", apply("Minimum", x, most), least)


def relu(
    x: Tensor, negative_slope: float = 0, max_value: float | None = None, threshold: float = 0
) -> Tensor:
    if negative_slope and max_value is None and not threshold:
        return leaky_relu(x, negative_slope)
    if max_value == 6 and not threshold:
        y = apply("Relu6", x)
    else:
        y = where(apply("Greater", x, threshold), x, 0) if threshold else apply("Relu", x)
        y = y if max_value is None else clip(y, 0, max_value)
    if not negative_slope:
        return y
    return subtract(y, multiply(apply("Relu", subtract(threshold, x)), negative_slope))


def leaky_relu(x: Tensor, negative_slope: float = 0.2) -> Tensor:
    return apply("LeakyRelu", x, alpha=negative_slope)


def elu(x: Tensor, alpha: float = 1) -> Tensor:
    y = apply("Elu", x)
    return y if alpha == 1 else where(apply("Greater", x, 0), y, multiply(y, alpha))


def celu(x: Tensor, alpha: float = 1) -> Tensor:
    curve = apply("Expm1", divide(apply("Minimum", x, 0), alpha))
    return add(apply("Maximum", x, 0), multiply(curve, alpha))


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    if not approximate:
        return multiply(multiply(0.5, x), apply("Erfc", multiply(x, -math.sqrt(0.5))))
    cubic = add(x, multiply(0.044715, apply("Pow", x, 3)))
    gate = add(1, apply("Tanh", multiply(math.sqrt(2 / math.pi), cubic)))
    return multiply(multiply(0.5, x), gate)


def glu(x: Tensor, axis: int = -1) -> Tensor:
    if ops.fixed_size(x, axis) % 2:
        raise ops.ShapeError(f"glu cannot halve an axis of {x.shape[axis]}")
    values, gates = ops.split(x, 2, axis)
    return multiply(values, apply("Sigmoid", gates))


def silu(x: Tensor) -> Tensor:
    return multiply(x, apply("Sigmoid", x))


def hard_sigmoid(x: Tensor) -> Tensor:
    return divide(apply("Relu6", add(x, 3)), 6)


def _old_hard_sigmoid(x: Tensor) -> Tensor:
    return clip(add(multiply(x, 0.2), 0.5), 0, 1)


def hard_silu(x: Tensor) -> Tensor:
    return multiply(x, hard_sigmoid(x))


def hard_shrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return where(apply("Greater", apply("Abs", x), threshold), x, 0)


def soft_shrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    lower = where(apply("Less", x, -threshold), add(x, threshold), 0)
    return where(apply("Greater", x, threshold), subtract(x, threshold), lower)


def sparse_plus(x: Tensor) -> Tensor:
    upper = where(apply("Less", x, 1), multiply(apply("Square", add(x, 1)), 0.25), x)
    return where(apply("LessEqual", x, -1), 0, upper)


def squareplus(x: Tensor, b: float = 4) -> Tensor:
    return divide(add(x, apply("Sqrt", add(apply("Square", x), b))), 2)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return ops.move_axis(apply("Softmax", ops.move_axis(x, axis, -1)), -1, axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return ops.move_axis(apply("LogSoftmax", ops.move_axis(x, axis, -1)), -1, axis)


def sparsemax(x: Tensor, axis: int = -1, *, version: tuple[int, ...] = (3, 16)) -> Tensor:
    x = ops.move_axis(x, axis, -1)
    [ordered] = emit_all("TopKV2", x, *ops.as_sizes(ops.size(x, -1)), shapes=[x.shape])
    sums, ranks = (
        emit("Cumsum", terms, constant(-1, ops.INT32), shape=terms.shape)
        for terms in (ordered, ops.fill([ops.size(x, -1)], 1, x.dtype))
    )
    is_kept = apply("Greater", ordered, divide(subtract(sums, 1), ranks))
    # Earlier versions add up the running sums by mistake, and their models were trained so.
    total, count = (
        ops.reduce("Sum", terms, [-1], keepdims=True)
        for terms in (
            where(is_kept, ordered if version >= (3, 16) else sums, 0),
            ops.cast(is_kept, x.dtype),
        )
    )
    return ops.move_axis(apply("Relu", subtract(x, divide(subtract(total, 1), count))), -1, axis)


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "celu": celu,
    "elu": elu,
    "exponential": partial(apply, "Exp"),
    "gelu": gelu,
    "glu": glu,
    "hard_shrink": hard_shrink,
    "hard_sigmoid": hard_sigmoid,
    "hard_silu": hard_silu,
    "hard_swish": hard_silu,
    "hard_tanh": lambda x: clip(x, -1, 1),
    "leaky_relu": leaky_relu,
    "linear": lambda x: x,
    "log_sigmoid": lambda x: apply("Neg", apply("Softplus", apply("Neg", x))),
    "log_softmax": log_softmax,
    "log_softmax_v2": log_softmax,
    "mish": lambda x: multiply(x, apply("Tanh", apply("Softplus", x))),
    "relu": relu,
    "relu6": partial(apply, "Relu6"),
    "selu": partial(apply, "Selu"),
    "sigmoid": partial(apply, "Sigmoid"),
    "silu": silu,
    "soft_shrink": soft_shrink,
    "softmax": softmax,
    "softmax_v2": softmax,
    "softplus": partial(apply, "Softplus"),
    "softsign": partial(apply, "Softsign"),
    "sparse_plus": sparse_plus,
    "sparse_sigmoid": lambda x: clip(multiply(add(x, 1), 0.5), 0, 1),
    "sparsemax": sparsemax,
    "squareplus": squareplus,
    "swish": silu,
    "tanh": partial(apply, "Tanh"),
    "tanh_shrink": lambda x: subtract(x, apply("Tanh", x)),
}
"""Each activation, as Keras 3 defines it."""
_FIRST_VERSIONS: dict[str, tuple[int, ...]] = {
    "swish": (2, 3),
    "gelu": (2, 4),
    "mish": (2, 11),
    **dict.fromkeys(
        (
            *("celu", "glu", "hard_shrink", "hard_silu", "hard_swish", "hard_tanh", "soft_shrink"),
            *("sparse_plus", "sparse_sigmoid", "sparsemax", "squareplus", "tanh_shrink"),
        ),
        (3,),
    ),
}


@layer_type("Activation", keeps_mask=True)
def _activation(layer: Layer, inputs: Tensor) -> Tensor:
    return activation(layer, layer["activation"], inputs)


@layer_type("ReLU", keeps_mask=True)
def _relu(layer: Layer, inputs: Tensor) -> Tensor:
    most = None if layer.get("max_value") is None else arguments.number(layer, "max_value")
    slope = arguments.number(layer, "negative_slope", 0)
    return relu(inputs, slope, most, arguments.number(layer, "threshold", 0))


@layer_type("LeakyReLU", keeps_mask=True)
def _leaky_relu(layer: Layer, inputs: Tensor) -> Tensor:
    key = "alpha" if "alpha" in layer.config else "negative_slope"
    return relu(inputs, arguments.number(layer, key, 0.3))


@layer_type("ELU", keeps_mask=True)
def _elu(layer: Layer, inputs: Tensor) -> Tensor:
    return elu(inputs, arguments.number(layer, "alpha", 1))


@layer_type("ThresholdedReLU", keeps_mask=True)
def _thresholded_relu(layer: Layer, inputs: Tensor) -> Tensor:
    return where(apply("Greater", inputs, arguments.number(layer, "theta", 1)), inputs, 0)


@layer_type("PReLU", keeps_mask=True)
def _prelu(layer: Layer, inputs: Tensor) -> Tensor:
    shape = list(inputs.shape[1:])
    for axis in layer.get("shared_axes") or ():
        shape[axis - 1] = 1
    if None in shape:
        raise ops.ShapeError("each axis that is not shared needs a fixed size")
    alpha = layer.weight("alpha", [n for n in shape if n is not None])
    return subtract(apply("Relu", inputs), multiply(alpha, apply("Relu", apply("Neg", inputs))))


@layer_type("Softmax", keeps_mask=True)
def _softmax(layer: Layer, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
    mask = mask or _own_softmax_mask(layer, inputs)
    selects = layer.get("robust_masking") or layer.version >= (3, 13)
    x, lowest = inputs, -3e4 if inputs.dtype == "float16" else -1e9
    if mask and selects:
        mask = mask if mask.dtype == "bool" else apply("Greater", ops.cast(mask, x.dtype), 0.5)
        x = where(mask, x, lowest)
    elif mask:
        x = add(x, multiply(subtract(1, ops.cast(mask, x.dtype)), lowest))
    axes = [axis - inputs.rank for axis in arguments.axes(layer, inputs)]
    if len(axes) == 1:
        y = softmax(x, axes[0])
    else:
        powers = apply("Exp", subtract(x, ops.reduce("Max", x, axes, keepdims=True)))
        y = divide(powers, ops.reduce("Sum", powers, axes, keepdims=True))
    return multiply(y, ops.cast(mask, y.dtype)) if mask and layer.version >= (3, 10) else y


def _own_softmax_mask(layer: Layer, x: Tensor) -> Tensor | None:
    """Softmax has taken masks since TensorFlow 2.4, whose files have the version of 2.3's."""
    if x.mask is None or layer.version >= (2, 5):
        return x.mask
    if layer.version >= (2, 4) and x.mask.rank == x.rank:
        layer.refuse("it gets a mask, which TensorFlow 2.3 ignores and 2.4 applies")
    return None
