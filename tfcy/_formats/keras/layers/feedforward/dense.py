"""Products with a kernel, and embeddings."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, is_float, layer_type
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.layers.feedforward.activations import activation

_TERM = r"(\.\.\.[a-zA-Z]+|[a-zA-Z]+(?:\.\.\.)?)"


def kernel_of(layer: Layer, name: str, shape: Sequence[int], dtype: str | None = None) -> Tensor:
    """Return a weight that LoRA may have adapted, which Keras merges into it when it saves."""
    layer.ignore("lora_rank", "lora_alpha")
    layer.choice("quantization_config", None)
    return layer.weight(name, shape, dtype=dtype)


def with_bias(layer: Layer, x: Tensor) -> Tensor:
    """Add the layer's bias along the last axis, if it has one."""
    if not layer.get("use_bias", True):
        return x
    bias = layer.weight("bias", [ops.fixed_size(x, -1)])
    return ops.apply("BiasAdd" if x.rank > 1 else "AddV2", x, bias)


@layer_type("Dense", keeps_mask=True)
def _dense(layer: Layer, inputs: Tensor) -> Tensor:
    shape = ops.fixed_size(inputs, -1), arguments.size(layer, "units")
    kernel = kernel_of(layer, "kernel", shape)
    product = ops.matmul(ops.cast(inputs, kernel.dtype), kernel)
    return activation(layer, layer.get("activation"), with_bias(layer, product))


@layer_type("EinsumDense")
def _einsum_dense(layer: Layer, inputs: Tensor) -> Tensor:
    equation = layer["equation"]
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


@layer_type("Embedding", casts_inputs=False)
def _embedding(layer: Layer, inputs: Tensor) -> Tensor:
    layer.ignore("input_length")
    shape = arguments.size(layer, "input_dim"), arguments.size(layer, "output_dim")
    # Early versions give the layer the dtype of its indices.
    table = kernel_of(layer, "embeddings", shape, None if is_float(layer.dtype) else "float32")
    indices = inputs if inputs.dtype == "int64" else ops.cast(inputs, ops.INT32)
    if layer.version >= (3,):
        indices = ops.where(ops.apply("Less", indices, 0), ops.add(indices, shape[0]), indices)
    mask = ops.apply("NotEqual", inputs, 0) if layer.get("mask_zero") else None
    return ops.gather(table, indices).with_mask(mask)
