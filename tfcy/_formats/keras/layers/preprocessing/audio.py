"""Layers that make spectrograms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, constant, emit
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments, windows
from tfcy._formats.keras.layers.operations import arithmetic, moving
from tfcy._formats.keras.layers.operations.operands import FLOAT32
from tfcy._formats.keras.layers.preprocessing.numbers import EPSILON
from tfcy._formats.keras.ops import INT32, add, apply, multiply, subtract

Array = np.ndarray[Any, Any]
_LARGEST_FILTER_BANK = 1 << 24
_WINDOW_MEANS = {"hann": 0.5, "hamming": 0.54}


@layer_type("MelSpectrogram")
def _mel_spectrogram(layer: Layer, inputs: Tensor) -> Tensor:
    length, bins = arguments.size(layer, "fft_length"), arguments.size(layer, "num_mel_bins")
    if length * bins > _LARGEST_FILTER_BANK:
        layer.refuse(f"its filters would have more than {_LARGEST_FILTER_BANK:,} weights")
    frames = _frames(ops.cast(inputs, FLOAT32), length, arguments.size(layer, "sequence_stride"))
    shape = (*frames.shape[:-1], length // 2 + 1)
    windowed = multiply(frames, _window(layer, length))
    spectrum = emit("RFFT", windowed, constant([length], INT32), shape=shape)
    power = add(*(apply("Square", apply(part, spectrum)) for part in ("Real", "Imag")))
    if (exponent := arguments.number(layer, "mag_exp")) != 2:
        power = apply("Pow", apply("Sqrt", power), exponent)
    mel = ops.matmul(power, constant(_filter_bank(layer, length // 2 + 1, bins), FLOAT32))
    layer.ignore("min_power", "ref_power", "top_db")
    if layer["power_to_db"]:
        mel = _decibels(layer, mel)
    return ops.cast(moving.swap_axes(mel, -1, -2), layer.dtype)


def _frames(x: Tensor, length: int, stride: int) -> Tensor:
    """Return the frames whose centers lie a stride apart."""
    x = moving.pad(x, [*[[0, 0]] * (x.rank - 1), [length // 2] * 2], "reflect")
    starts = moving.arange(0, ops.compute("Sub", ops.size(x, -1), length - 1), stride, INT32)
    return ops.gather(x, add(ops.expand_dims(starts, 1), np.arange(length)), -1)


def _window(layer: Layer, fft_length: int) -> Array:
    length = arguments.size(layer, "sequence_length")
    if length > fft_length:
        raise ValueError("the frames are longer than the transform")
    if (given := layer["window"]) is None:
        return np.ones(fft_length)
    if isinstance(given, str):
        # TensorFlow's periodic windows are symmetric where their length is odd.
        cosines = np.cos(2 * np.pi * np.arange(length) / max(length - length % 2, 1))
        mean = _WINDOW_MEANS[given]
        given = mean - (1 - mean) * cosines if length > 1 else [1]
    before = (fft_length - length) // 2
    return np.pad(np.reshape(given, length), (before, fft_length - length - before))


def _filter_bank(layer: Layer, frequencies: int, bins: int) -> Array:
    """Return triangles that are evenly spaced on the mel scale, whose unit cancels."""
    hertz = np.linspace(0, arguments.number(layer, "sampling_rate") / 2, frequencies)
    low, high = (math.log1p(arguments.number(layer, key) / 700) for key in ("min_freq", "max_freq"))
    centers, width = np.linspace(low, high, bins + 2, retstep=True)
    weights: Array = np.maximum(1 - abs(np.log1p(hertz / 700)[:, None] - centers[1:-1]) / width, 0)
    weights[0] = 0
    return weights


def _decibels(layer: Layer, power: Tensor) -> Tensor:
    least = arguments.number(layer, "min_power")
    reference = 10 * math.log10(max(abs(arguments.number(layer, "ref_power")), least))
    level = multiply(apply("Log", apply("Maximum", power, least)), 10 / math.log(10))
    level = subtract(level, reference)
    # As in Keras, the loudest of the whole batch sets the floor.
    floor = subtract(arithmetic.reduce("Max", level), arguments.number(layer, "top_db"))
    return apply("Maximum", level, floor)


@layer_type("STFTSpectrogram")
def _stft_spectrogram(layer: Layer, inputs: Tensor) -> Tensor:
    layer.ignore("window", "periodic", "scaling")  # They are in the weights.
    mode = layer.choice("mode", "log", "magnitude", "psd", "real", "imag", "angle", "stft")
    length = arguments.size(layer, "frame_length")
    [step] = arguments.sizes(layer, "frame_step", 1, length // 2)
    [fft_length] = arguments.sizes(layer, "fft_length", 1, 1 << (length - 1).bit_length())
    is_first, padding = (
        arguments.has_channels_first(layer),
        layer.choice("padding", "valid", "same"),
    )
    x = inputs if is_first else ops.transpose(inputs, [0, 2, 1])
    batch, channels, samples = ops.sizes(x)
    signals = ops.reshape(x, [-1, samples, 1])
    parts = [
        windows.convolve(
            signals,
            layer.weight(f"{name}_kernel", (length, 1, fft_length // 2 + 1)),
            [step],
            padding,
            [1],
        )
        for name, other in (("real", "imag"), ("imag", "real"))
        if mode != other
    ]
    y = _combine(mode, parts)
    _, steps, bins = ops.sizes(y)
    y = ops.reshape(y, [batch, channels, steps, bins])
    if layer.get("expand_dims"):
        return y if is_first else ops.move_axis(y, 1, -1)
    y = ops.reshape(ops.move_axis(y, 1, 2), [batch, steps, ops.compute("Mul", channels, bins)])
    return ops.move_axis(y, 1, 2) if is_first else y


def _combine(mode: str, parts: list[Tensor]) -> Tensor:
    if mode in ("real", "imag", "stft"):
        return ops.concat(parts, -1)
    if mode == "angle":
        return apply("Atan2", *parts[::-1])
    power = add(*(apply("Square", part) for part in parts))
    if mode == "psd":  # All but the first and the last frequency also stand for their negatives.
        inner = moving.index(power, (..., slice(1, -1)))
        return add(power, moving.pad(inner, [[0, 0], [0, 0], [1, 1]]))
    magnitude = apply("Sqrt", apply("Maximum", power, EPSILON))
    return magnitude if mode == "magnitude" else apply("Log", magnitude)
