"""WAV files, spectrograms and cepstral coefficients, and whole models for audio."""

import os
import struct
import time

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.signals.test_complex_numbers import noise
from tests.standalone.processes import run_without_tensorflow
from tests.support import run_script, shared_model
from tfcy import errors
from tfcy import raw_ops as raw

FILE = object, []
AUDIO = "f4", [None, None]


def chunk(name, data):
    return name + struct.pack("<I", len(data)) + data


def wav(frames=9, channels=2, rate=8000, before=b"", extra=b"", between=b"", after=b""):
    samples = np.random.default_rng(0).integers(-(2**15), 2**15, frames * channels, np.int16)
    form = struct.pack("<HHIIHH", 1, channels, rate, 2 * channels * rate, 2 * channels, 16)
    chunks = before, chunk(b"fmt ", form + extra), between, chunk(b"data", samples.tobytes()), after
    return chunk(b"RIFF", b"WAVE" + b"".join(chunks))


def decoder(**attrs):
    return Agreement(lambda file: list(raw.DecodeWav(contents=file, **attrs)), FILE)


def boxed(file):
    """NumPy would strip the zeros from the end of bare bytes."""
    return np.array(file, object)


FILES = [
    *(wav(), wav(0), wav(40, 1, 44100), wav(3, 5, 0), wav(extra=b"\0\0")),
    wav(before=chunk(b"JUNK", b"abc") + chunk(b"axml", b"")),
    wav(between=chunk(b"LIST", b"INFO"), after=chunk(b"id3 ", b"x" * 9)),
    wav(after=b"cue \xff\xff\xff\x7f"),
]


@pytest.mark.parametrize("channels", [-1, 0, 1, 3])
@pytest.mark.parametrize("samples", [-1, 0, 4, 20])
def test_files_are_cut_or_filled_to_the_desired_shape(channels, samples):
    graph = decoder(desired_channels=channels, desired_samples=samples)
    for file in FILES:
        graph.on(boxed(file))
    assert "Header mismatch" in graph.refuses(boxed(b"RIFX" + wav()[4:]))


def test_a_file_that_is_cut_anywhere_is_refused():
    graph, file = decoder(), wav(2, before=chunk(b"bext", b"ab"), extra=b"\0\0")
    for size in range(len(file)):
        graph.refuses(boxed(file[:size]))


def mutated(random):
    file = bytearray(FILES[random.integers(len(FILES))])
    words = [b"data", b"fmt ", b"JUNK", b"LIST", chunk(b"data", b"abcd"), b"\0"]
    words += [struct.pack("<I", n) for n in (0, 1, 16, 18, 2**31 - 1, 2**31, 2**32 - 8, 2**32 - 1)]
    for _ in range(random.integers(1, 4)):
        at, kind = random.integers(len(file) + 1), random.integers(5)
        word = words[random.integers(len(words))]
        if kind == 0:
            file[at : at + 1] = random.bytes(1)
        elif kind == 1:
            file[at & ~3 : (at & ~3) + len(word)] = word
        elif kind == 2:
            file[at:at] = word
        elif kind == 3:
            del file[at : at + random.integers(1, 9)]
        elif at < len(file):
            file[at] = (file[at] + int(random.choice([-2, -1, 1, 2]))) % 256
    return bytes(file)


def test_damaged_files_are_read_or_refused_as_in_tensorflow():
    graph, random, refused = decoder(), np.random.default_rng(0), []
    end = time.monotonic() + float(os.environ.get("TFCY_FUZZ_SECONDS", 0))
    while len(refused) < 2000 or time.monotonic() < end:
        refused.append(isinstance(graph.on(boxed(mutated(random)), steps=False), errors.OpError))
    assert 0.1 < np.mean(refused) < 0.9


def test_samples_are_rounded_and_clipped_into_a_file():
    graph = Agreement(lambda x, rate: raw.EncodeWav(audio=x, sample_rate=rate), AUDIO, ("i4", []))
    graph.on(noise(50, 3), 2**31 - 1)
    graph.on([[np.nan], [np.inf], [-np.inf], [1], [-1], *np.arange(-5, 6)[:, None] / 2**16], 8000)
    graph.on(noise(0, 2), 16000, in_kernels=False)
    for audio, rate in [(noise(2, 1), 0), (noise(2, 1), -1), (noise(2, 0), 1)]:
        graph.refuses(audio, rate)
    graph.refuses(noise(1, 2**16), 1)


@pytest.mark.parametrize(
    ("window", "stride"), [(2, 1), (3, 7), (4, 2), (5, 1), (16, 16), (33, 10), (480, 160)]
)
@pytest.mark.parametrize("is_squared", [False, True])
def test_spectrograms(window, stride, is_squared):
    def model(x):
        return raw.AudioSpectrogram(
            input=x, window_size=window, stride=stride, magnitude_squared=is_squared
        )

    graph = Agreement(model, AUDIO, rtol=3e-7, atol=1e-12)
    for frames, channels in [(1, 1), (2, 3), (3, 1), (9, 2)]:
        graph.on(noise(window + stride * frames - 1, channels))
    graph.on(noise(window - 1, 2), in_kernels=False)
    graph.on(noise(window, 0), in_kernels=False)


def cepstra(**attrs):
    def model(powers, rate):
        return raw.Mfcc(spectrogram=powers, sample_rate=rate, **attrs)

    return Agreement(model, ("f4", [None] * 3), ("i4", []), rtol=3e-7, atol=1e-11)


@pytest.mark.parametrize("seed", range(8))
def test_cepstra_follow_the_rate(seed):
    random = np.random.default_rng(seed)
    bands = int(random.integers(1, 60))
    graph = cepstra(
        lower_frequency_limit=float(random.choice([0, 20, 300.5, 3700])),
        upper_frequency_limit=float(random.choice([3800, 4000, 7600])),
        filterbank_channel_count=bands,
        dct_coefficient_count=int(random.integers(1, bands + 1)),
    )
    for bins in (2, 9, 257):
        powers = noise(2, 3, bins) ** 2 * np.float32([[1], [1e-24], [0]])
        for rate in (1, 7990, 8000, 16000, 44100, 2**31 - 1):
            graph.on(powers, rate)


def test_odd_spectrograms_and_rates():
    graph = cepstra()
    graph.on(noise(1, 2, 65), 16000)
    graph.on(noise(1, 0, 65), 16000, in_kernels=False)
    graph.on(noise(0, 2, 65), 16000, in_kernels=False)
    for shape, rate in [((1, 2, 65), 0), ((1, 0, 65), -1), ((1, 2, 1), 8000), ((1, 2, 0), 8000)]:
        graph.refuses(noise(*shape), rate)


def test_a_file_of_any_length_and_loudness_becomes_cepstra():
    def model(file):
        audio, rate = raw.DecodeWav(contents=file)
        powers = raw.AudioSpectrogram(
            input=audio, window_size=400, stride=160, magnitude_squared=True
        )
        return raw.Mfcc(spectrogram=powers, sample_rate=rate)

    graph = Agreement(model, FILE, rtol=1e-6, atol=1e-6)
    header, tone = wav(2000, 1)[:44], np.sin(np.arange(2000) * 0.3)
    for file in (wav(2000), wav(399), wav(0)):
        graph.on(boxed(file))
    for loudness in (0, 1.5, 32000):
        graph.on(boxed(header + np.int16(tone * loudness).tobytes()))


@pytest.mark.slow
def test_keyword_spotters_and_a_denoiser_need_no_tensorflow():
    names = [shared_model(name).name for name in ("kws_dnn", "kws_ds_cnn", "kws_crnn", "dtln")]
    code = """
        from tests.models.test_reference_models import check_calls
        for name in sys.argv[1:]:
            assert check_calls(name) == {"compiled"}
    """
    run_without_tensorflow(code, *names)


@pytest.mark.slow
def test_tf_signal_and_keras_need_no_tensorflow(made_once):
    folder = made_once("signals", lambda folder: run_script("tests/oracle/signals.py", folder))
    code = """
        from pathlib import Path
        model = tfcy.load(Path(sys.argv[1], "signals"))
        for name, inputs, expected in oracle_cases(Path(sys.argv[1]), "signals"):
            results = model.signatures[name](inputs)
            assert model.signatures[name].backend == "compiled", name
            for key, y in expected.items():
                assert (results[key].dtype, results[key].shape) == (y.dtype, y.shape)
                error = np.linalg.norm(results[key] - y) / np.linalg.norm(y)
                assert error < 1e-5, (name, key, error)
    """
    run_without_tensorflow(code, folder)
