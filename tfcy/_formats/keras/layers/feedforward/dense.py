"""Products with a kernel, and embeddings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, is_float, layer_type
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.layers.feedforward.activations import activation

_TERM = r"(\.\.\.[a-zA-Z]+|[a-zA-Z]+(?:\.\.\.)?)"


def kernel_of(layer: Layer, name: str, shape: Sequence[int]) -> Tensor:
    """Return a weight that LoRA may have adapted, with what Keras merged into it on saving."""
    layer.ignore("lora_alpha")
    if layer.get("lora_rank") and not layer.origin.is_archive:
        layer.refuse("it has LoRA's weights, which tfcy reads only from a .keras file")
    layer.choice("quantization_config", None)
    return layer.weight(name, shape)


def with_bias(layer: Layer, x: Tensor, op: str = "BiasAdd") -> Tensor:
    """Add the layer's bias along the last axis, if it has one."""
    if not layer.get("use_bias", True):
        return x
    bias = layer.weight("bias", [ops.fixed_size(x, -1)])
    return ops.apply(op, x, bias)


@layer_type("Dense", keeps_mask=True)
def _dense(layer: Layer, inputs: Tensor) -> Tensor:
    shape = ops.fixed_size(inputs, -1), arguments.size(layer, "units")
    kernel = kernel_of(layer, "kernel", shape)
    product = ops.matmul(ops.cast(inputs, kernel.dtype), kernel)
    return activation(layer, layer.get("activation"), with_bias(layer, product))


@layer_type("EinsumDense")
def _einsum_dense(layer: Layer, inputs: Tensor) -> Tensor:
    equation = layer["equation"]
    layer.ignore("gptq_unpacked_column_size")
    if not (terms := re.fullmatch(f"{_TERM},([a-zA-Z]+)->{_TERM}", equation)):
        layer.refuse(f"tfcy does not know its equation {equation!r:.100}")
    source, weights, target = (term.strip(".") for term in terms.groups())
    is_elided_before = equation.startswith("...")
    given = layer["output_shape"]
    given = given if isinstance(given, list | tuple) else [given]
    known = inputs.shape[-len(source) :] if is_elided_before else inputs.shape
    sizes = dict(zip(source, known, strict=False))
    # `output_shape` leaves out the batch, whether a letter or the ellipsis stands for that.
    sizes |= {
        label: size
        for label, size in zip(target[::-1], given[::-1], strict=False)
        if label not in source
    }

    def size_of(label: str) -> int:
        return arguments.checked_size(layer, "output_shape", sizes.get(label))

    kernel = kernel_of(layer, "kernel", [size_of(label) for label in weights])
    result = ops.einsum(equation, ops.cast(inputs, kernel.dtype), kernel)
    if biased := layer.get("bias_axes"):
        labels = target[min(map(target.index, biased)) :]
        shape = [size_of(label) if label in biased else 1 for label in labels]
        shape += [] if is_elided_before else [1] * (result.rank - len(target))
        result = ops.add(result, layer.weight("bias", shape))
    return activation(layer, layer.get("activation"), result)


@layer_type("TernaryDense", keeps_mask=True)
def _ternary_dense(layer: Layer, inputs: Tensor) -> Tensor:
    arguments.require_version(layer, 3, 16)
    shape = ops.fixed_size(inputs, -1), arguments.size(layer, "units")
    stored = ops.cast(layer.weight("kernel", shape, casts=False), "float32")
    magnitudes = ops.apply("Abs", stored)
    mean = ops.reduce("Mean", magnitudes, [0, 1])
    is_scaled = layer.get("threshold") is None
    threshold = ops.multiply(mean, 0.5) if is_scaled else arguments.number(layer, "threshold")
    kernel = ops.where(ops.apply("Greater", magnitudes, threshold), ops.apply("Sign", stored), 0)
    kernel = ops.cast(ops.multiply(kernel, mean) if is_scaled else kernel, layer.dtype)
    product = ops.matmul(ops.cast(inputs, layer.dtype), kernel)
    return activation(layer, layer.get("activation"), with_bias(layer, product))


@layer_type("RandomFourierFeatures")
def _random_fourier_features(layer: Layer, inputs: Tensor) -> Tensor:
    layer.ignore("scale")
    units = arguments.size(layer, "output_dim")
    weight = partial(layer.weight, dtype="float32", casts=False)
    kernel = weight("unscaled_kernel", [ops.fixed_size(inputs, -1), units], trainable=False)
    bias = weight("bias", [units], trainable=False)
    kernel = ops.multiply(ops.divide(1, weight("kernel_scale", [1])), kernel)
    return ops.apply("Cos", ops.add(ops.matmul(ops.cast(inputs, "float32"), kernel), bias))


@layer_type("Embedding", casts_inputs=False)
def _embedding(layer: Layer, inputs: Tensor) -> Tensor:
    table = _table(layer)
    indices = inputs if inputs.dtype == "int64" else ops.cast(inputs, ops.INT32)
    if layer.version >= (3,):
        wrapped = ops.add(indices, table.shape[0])
        indices = ops.where(ops.apply("Less", indices, 0), wrapped, indices)
    mask = ops.apply("NotEqual", inputs, 0) if layer.get("mask_zero") else None
    return ops.gather(table, indices).with_mask(mask)


@layer_type("ReversibleEmbedding", casts_inputs=False)
def _reversible_embedding(layer: Layer, inputs: Tensor, reverse: bool = False) -> Tensor:
    arguments.require_version(layer, 3, 12)
    layer.ignore("mask_zero", "reverse_dtype", "logit_soft_cap")
    kernel = _table(layer)
    if not (is_tied := bool(layer.get("tie_weights", True))):
        shape = ops.fixed_size(kernel, 1), ops.fixed_size(kernel, 0)
        kernel = layer.weight("reverse_embeddings", shape)
    if not reverse:
        return _embedding(layer, inputs)
    dtype = layer.get("reverse_dtype") or (
        kernel.dtype if kernel.dtype.itemsize > inputs.dtype.itemsize else inputs.dtype
    )
    logits = ops.matmul(ops.cast(inputs, dtype), ops.cast(kernel, dtype), transpose_b=is_tied)
    if layer.get("logit_soft_cap") is None:
        return logits
    cap = arguments.number(layer, "logit_soft_cap")
    return ops.multiply(ops.apply("Tanh", ops.divide(logits, cap)), cap)


def _table(layer: Layer) -> Tensor:
    layer.ignore("input_length")
    shape = arguments.size(layer, "input_dim"), arguments.size(layer, "output_dim")
    if not is_float(layer.dtype):  # Early versions give the layer the dtype of its indices.
        return layer.weight("embeddings", shape, dtype="float32", casts=False)
    return kernel_of(layer, "embeddings", shape)
