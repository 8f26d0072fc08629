"""Fourier transforms of all kinds and lengths."""

import numpy as np
import pytest

import tfcy
from tests.backends.support import Compiled, assert_same_bits, plain_session
from tests.compiler.rules.agreement import Agreement, built
from tests.compiler.rules.signals.test_complex_numbers import complexes, noise
from tests.compiler.support import reader_of, step_through
from tfcy import ops
from tfcy import raw_ops as raw
from tfcy._ir.verdict import RowStatus

# Each radix, a prime that is too large to be one, and lengths that go one row at a time.
LENGTHS = [*range(1, 41), 49, 62, 74, 77, 97, 128, 400, 512, 961, 1009, 2018, 4099, 18000]


def transforms(x, z):
    length = ops.shape(x)[-1:]
    return [
        raw.FFT(input=z),
        raw.IFFT(input=z),
        raw.RFFT(input=x, fft_length=length),
        raw.IRFFT(input=z, fft_length=length),
    ]


@pytest.fixture
def both():
    """Our kernels and TensorFlow's, for `transforms`."""
    fetches, feeds = built(transforms, ("f4", [None, None]), ("c8", [None, None]))
    return Compiled(fetches, feeds), plain_session(feeds[0].graph).make_callable(fetches, feeds)


def test_any_length_is_about_as_exact_as_in_tensorflow(both):
    for n in LENGTHS:
        x, z = noise(11, n), complexes(11, n)
        wide = z.astype(np.complex128)
        exact = [np.fft.fft(wide), np.fft.ifft(wide), np.fft.rfft(x.astype(float))]
        exact.append(np.fft.irfft(wide, n))
        for ours, theirs, y in zip(both[0](x, z), both[1](x, z), exact, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            errors = [np.linalg.norm(each - y) / np.linalg.norm(y) for each in (ours, theirs)]
            assert errors[0] < max(2.5 * errors[1], 1.2e-7), (n, errors)
        assert both[0].ran


def test_a_rows_bits_do_not_depend_on_its_batch(both):
    for n in (1, 2, 6, 15, 28, 64, 74, 97, 400):
        x, z = noise(21, n), complexes(21, n)
        x[0], z[0] = np.nan, np.inf
        whole = both[0](x, z)
        for count in range(1, 10):
            for part, y in zip(both[0](x[-count:], z[-count:]), whole, strict=True):
                assert_same_bits(part, y[-count:])


def test_silence_and_the_ends_of_a_real_spectrum_have_tensorflows_phase():
    def phases(x):
        return raw.Angle(input=raw.RFFT(input=x, fft_length=ops.shape(x)[-1:]))

    graph = Agreement(phases, ("f4", [None, None]), atol=1e-4)
    for n in (8, 15, 400, 512):
        graph.on(np.concatenate([noise(8, n), np.zeros((1, n))]))


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_the_last_axes_are_cropped_and_transformed(count, seed):
    random = np.random.default_rng([count, seed])
    shape = random.integers(1, 13, count + seed).tolist()
    lengths = [int(random.integers(1, size + 1)) for size in shape[-count:]]
    longer = [*lengths[:-1], 2 * lengths[-1] - 1 - (seed == 1 and lengths[-1] > 1)]
    suffix = f"{count}D" * (count > 1)

    def model(x, z):
        return [
            getattr(raw, f"FFT{suffix}")(input=z),
            getattr(raw, f"IFFT{suffix}")(input=z),
            getattr(raw, f"RFFT{suffix}")(input=x, fft_length=lengths),
            getattr(raw, f"IRFFT{suffix}")(input=z, fft_length=longer),
        ]

    x, z = noise(*shape), complexes(*shape)
    for spec in (shape, [None] * len(shape)):
        graph = Agreement(model, ("f4", spec), ("c8", spec), atol=1e-4)
        graph.on(x, z)
    if seed:
        graph.on(x[:0], z[:0], in_kernels=False)


@pytest.mark.parametrize(
    ("op", "x", "most"), [("RFFT2D", noise(2, 5, 8), 8), ("IRFFT2D", complexes(2, 5, 8), 15)]
)
def test_lengths_may_be_fed(op, x, most):
    graph = Agreement(
        lambda x, lengths: getattr(raw, op)(input=x, fft_length=lengths),
        (x.dtype, [None] * 3),
        ("i4", [2]),
        atol=1e-5,
    )
    for lengths in ([5, most], [1, 1], [3, 6]):
        graph.on(x, lengths)
    for lengths in ([6, 4], [5, most + 1], [-1, 4], [4, -2], [4, 2**31 - 1]):
        graph.refuses(x, lengths)
    graph.on(x[:, :0, :0], [0, 0], in_kernels=False)
    graph.on(x[:, :0], [0, 4], in_kernels=False)


def test_a_measured_number_of_rows_may_be_zero():
    def model(x, mask):
        rows = ops.gather(x, raw.Where(input=mask)[:, 0])
        spectra = raw.RFFT(input=rows, fft_length=[12])
        return raw.ComplexAbs(x=spectra), raw.IRFFT(input=spectra * spectra, fft_length=[12])

    graph = Agreement(model, ("f4", [None, 12]), ("?", [None]), atol=1e-4)
    for mask in ([0, 0, 0], [1, 0, 1]):
        graph.on(noise(3, 12), mask)


def test_a_constant_filter_is_transformed_once():
    def model(x):
        response = raw.RFFT(input=noise(16, seed=1), fft_length=[16])
        return raw.IRFFT(input=raw.RFFT(input=x, fft_length=[16]) * response, fft_length=[16])

    graph = Agreement(model, ("f4", [None, 16]), atol=1e-5)
    graph.on(noise(3000, 16))
    assert graph.kernels.count("real_fft") == 1
    assert not {"join_parts", "take_part"} & set(graph.kernels)


@pytest.mark.parametrize(
    ("op", "shape", "status"),
    [
        ("FFT", [None, 6], RowStatus.INDEPENDENT),
        ("IFFT2D", [None, 4, 6], RowStatus.INDEPENDENT),
        ("FFT", [None], RowStatus.DEPENDENT),
        ("FFT2D", [None, 6], RowStatus.DEPENDENT),
    ],
)
def test_the_proof_sees_whether_a_transform_mixes_rows(op, shape, status):
    fetches, feeds = built(lambda z: raw.ComplexAbs(x=getattr(raw, op)(input=z)), ("c8", shape))
    call = tfcy.Session(feeds[0].graph).make_callable(fetches, feeds)
    assert call._plan.merge_check._decide(()).status is status


def test_an_empty_axis_or_length_gives_zeros_where_tensorflow_gives_no_answer():
    def model(x, lengths):
        spectra = raw.RFFT(input=x, fft_length=lengths)
        return spectra, raw.IRFFT(input=spectra, fft_length=lengths)

    fetches, feeds = built(model, ("f4", [None, None]), ("i4", [1]))
    read = reader_of(fetches, feeds)
    for x, length, bins in [(noise(2, 0), 4, 3), (noise(2, 5), 0, 0)]:
        spectra, samples = step_through(read, x, np.int32([length]))
        assert_same_bits(spectra, np.zeros((2, bins), "c8"))
        assert_same_bits(samples, np.zeros((2, length), "f4"))
