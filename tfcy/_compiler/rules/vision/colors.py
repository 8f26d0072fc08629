"""Rules for the colors of images.

Limits: A pixel with an infinity or a NaN may get NaN in other channels than in TensorFlow.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.views import copy
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.rules.table import rule, verify
from tfcy._ir.node import Node, Value
from tfcy.errors import FailedPreconditionError


def _channels(b: Builder, node: Node, x: Value) -> list[Value]:
    """Return the three channels of some pixels, each without that axis."""
    converts = "HSV" in node.op
    least_rank = 1 if converts else 3
    verify(len(x.shape) >= least_rank, "input must be at least {}-D", least_rank)
    if converts and isinstance(x.shape[-1], int) and x.shape[-1] != 3:
        raise Invalid(f"input must have 3 channels, but has {x.shape[-1]}", FailedPreconditionError)
    b.unify(x.shape[-1], 3)
    x = b.reshape(x, (*x.shape[:-1], 3))
    parts = (b.slice_axis(x, len(x.shape) - 1, i, 1) for i in range(3))
    return [copy(b, b.reshape(part, x.shape[:-1])) for part in parts]  # each is read many times


def _pixels(b: Builder, channels: Sequence[Value]) -> Value:
    return b.concat([b.reshape(x, (*x.shape, 1)) for x in channels], len(channels[0].shape))


def _clamped(b: Builder, x: Value) -> Value:
    return b.map("minimum", b.map("maximum", x, 0), 1)


def _if_positive(b: Builder, test: Value, x: Value) -> Value:
    return b.map("select", b.map("less", 0, test), x, 0)


def _hue_and_extremes(b: Builder, channels: Sequence[Value]) -> tuple[Value, Value, Value]:
    """Return the hue as a part of a turn, the greatest channel, and how far the least is below."""
    red, green, blue = channels
    value = b.map("maximum", b.map("maximum", red, green), blue)
    chroma = b.map("subtract", value, b.map("minimum", b.map("minimum", red, green), blue))
    unit = b.map("multiply", b.map("divide", 1, chroma), 1 / 6)
    near_red, near_green, near_blue = (
        b.map("add", b.map("multiply", unit, b.map("subtract", *others)), i / 3)
        for i, others in enumerate([(green, blue), (blue, red), (red, green)])
    )
    hue = b.map("select", b.map("equal", green, value), near_green, near_blue)
    hue = _if_positive(b, chroma, b.map("select", b.map("equal", red, value), near_red, hue))
    return b.map("select", b.map("less", hue, 0), b.map("add", hue, 1), hue), value, chroma


def _pure_color(b: Builder, hue: Value) -> list[Value]:
    """Return the red, green and blue of a hue at full saturation."""
    sixths = b.map("multiply", hue, 6)
    red, *others = (b.map("abs", b.map("subtract", sixths, center)) for center in (3, 2, 4))
    ramps = [b.map("subtract", red, 1), *(b.map("subtract", 2, x) for x in others)]
    return [_clamped(b, ramp) for ramp in ramps]


def _colored(b: Builder, hue: Value, value: Value, chroma: Value) -> Value:
    least = b.map("subtract", value, chroma)
    shares = (b.map("multiply", chroma, x) for x in _pure_color(b, hue))
    return _pixels(b, [b.map("add", least, share) for share in shares])


@rule("RGBToHSV")
def _to_hsv(b: Builder, node: Node, x: Value) -> Value:
    hue, value, chroma = _hue_and_extremes(b, _channels(b, node, x))
    return _pixels(b, [hue, _if_positive(b, value, b.map("divide", chroma, value)), value])


@rule("HSVToRGB")
def _to_rgb(b: Builder, node: Node, x: Value) -> Value:
    hue, saturation, value = _channels(b, node, x)
    return _colored(b, hue, value, b.map("multiply", saturation, value))


@rule("AdjustHue")
def _adjust_hue(b: Builder, node: Node, x: Value, delta: Value) -> Value:
    verify(not delta.shape, "delta must be scalar")
    hue, value, chroma = _hue_and_extremes(b, _channels(b, node, x))
    turned = b.map("add", hue, delta)
    return _colored(b, b.map("subtract", turned, b.map("floor", turned)), value, chroma)


@rule("AdjustSaturation")
def _adjust_saturation(b: Builder, node: Node, x: Value, scale: Value) -> Value:
    verify(not scale.shape, "scale must be scalar")
    hue, value, chroma = _hue_and_extremes(b, _channels(b, node, x))
    saturation = b.map("multiply", _if_positive(b, value, b.map("divide", chroma, value)), scale)
    return _colored(b, hue, value, b.map("multiply", _clamped(b, saturation), value))


@rule("AdjustContrastv2")
def _adjust_contrast(b: Builder, node: Node, x: Value, factor: Value) -> Value:
    rank = len(x.shape)
    verify(rank >= 3 and not factor.shape, "input must be at least 3-D, and its factor a scalar")
    if 0 in x.shape:
        return x
    count = b.scalar(x.shape[-3] * x.shape[-2], x.dtype)
    mean = b.map("divide", b.reduce("add", x, (rank - 3, rank - 2)), count)
    return b.map("add", b.map("multiply", b.map("subtract", x, mean), factor), mean)
