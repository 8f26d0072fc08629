"""Rules for WAV files, spectrograms and cepstral coefficients."""

from __future__ import annotations

import itertools
import math

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.routine import Found
from tfcy._compiler.primitives.row_routine import invoke_on_rows
from tfcy._compiler.rules.table import expect, rule, verify
from tfcy._compiler.values import FLOAT, INT32, STRING
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import floordiv, maximum


@rule("DecodeWav")
def _decode(b: Builder, node: Node, contents: Value) -> list[Value]:
    verify(not contents.shape, "contents must be scalar, got shape {}", contents.shape)
    wanted = [node.attr(f"desired_{name}").i for name in ("samples", "channels")]
    verify(all(-1 <= size < 2**31 for size in wanted), "it cannot give the shape {}", wanted)
    found = map(Found, itertools.count())
    shape = [next(found) if size == -1 else size for size in wanted]
    return b.invoke("decode_wav", [contents], [(FLOAT, shape), (INT32, ())])


@rule("EncodeWav")
def _encode(b: Builder, node: Node, audio: Value, rate: Value) -> Value:
    verify(len(audio.shape) == 2, "audio must be 2-dimensional, got shape {}", audio.shape)
    verify(not rate.shape, "sample_rate must be a scalar, got shape {}", rate.shape)
    return b.invoke("encode_wav", [audio, rate], [(STRING, ())])[0]


@rule("AudioSpectrogram")
def _spectrogram(b: Builder, node: Node, audio: Value) -> Value:
    window, hop = node.attr("window_size").i, node.attr("stride").i
    verify(len(audio.shape) == 2, "input must be 2-dimensional, got shape {}", audio.shape)
    verify(window > 1 and hop > 0, "it needs a window of at least 2, and a positive stride")
    expect(window <= 2**30 and hop < 2**31, "its window or its stride is too long")
    samples, channels = audio.shape
    frames = maximum(floordiv(samples - window, hop) + 1, 0)
    result = FLOAT, (channels, frames, 2 ** (window - 1).bit_length() // 2 + 1)
    [powers] = b.invoke("spectrogram", [audio], [result], [window, hop], can_fail=False)
    return powers if node.attr("magnitude_squared").b else b.map("sqrt", powers)


@rule("Mfcc")
def _cepstrum(b: Builder, node: Node, powers: Value, rate: Value) -> Value:
    lower, upper = (node.attr(f"{end}_frequency_limit").f for end in ("lower", "upper"))
    bands, count = node.attr("filterbank_channel_count").i, node.attr("dct_coefficient_count").i
    verify(len(powers.shape) == 3, "spectrogram must be 3-dimensional, got {}", powers.shape)
    verify(not rate.shape, "sample_rate must be a scalar, got shape {}", rate.shape)
    expect(math.isfinite(lower + upper) and bands < 2**31, "its filters are out of range")
    verify(0 <= lower < upper, "its frequencies from {} to {} are out of order", lower, upper)
    verify(0 < count <= bands, "it cannot make {} coefficients of {} channels", count, bands)
    b.require(powers.shape[2], 2, "it needs at least 2 frequencies, but got {}")
    result, parameters = (FLOAT, (*powers.shape[:2], count)), [bands, lower, upper]
    if 0 in powers.shape:  # the rate is still checked
        return b.invoke("mfcc", [powers, rate], [result], parameters)[0]
    return invoke_on_rows(b, "mfcc", [powers, rate], result, parameters, True, [0, 1], batched=1)
