"""Winograd's convolution, against float64 and against the direct one."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tfcy
from tests.backends.support import assert_same_bits, compiled
from tests.backends.test_kernels import ending_exactly, normal
from tests.support import const, op, placeholder
from tfcy._compiler import pipeline
from tfcy._compiler.rewrites.convolving import choose_winograd

SAME, VALID, UNEVEN = ((1, 1), (1, 1)), ((0, 0), (0, 0)), ((3, 0), (0, 2))


def convolution(kernel, widths=SAME, after=lambda y, x: y, **options):
    x = placeholder(graph := tfcy.Graph(), shape=[None, None, None, kernel.shape[2]])
    padding = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *widths[0], *widths[1], 0, 0]}
    y = op("Conv2D", x, const(graph, kernel), strides=[1] * 4, **padding)
    return compiled([after(y, x)], [x], **options)


@pytest.fixture
def direct(monkeypatch):
    def make(*arguments):
        with monkeypatch.context() as patch:
            others = [x for x in pipeline.PRIMITIVE_REWRITES if x is not choose_winograd]
            patch.setattr(pipeline, "PRIMITIVE_REWRITES", others)
            run = convolution(*arguments)
        assert "winograd" not in run.kernels
        return run

    return make


def exactly(images, kernel, widths=SAME):
    padded = np.pad(images.astype(float), [(0, 0), *widths, (0, 0)])
    return np.tensordot(sliding_window_view(padded, (3, 3), (1, 2)), kernel, [(4, 5, 3), (0, 1, 2)])


@pytest.mark.parametrize(("channels", "filters"), [(33, 47), (64, 64), (70, 81), (131, 130)])
def test_every_edge_size(isa, channels, filters):
    kernel = normal(3, 3, channels, filters) / np.sqrt(9 * channels, dtype=np.float32)
    for widths in SAME, VALID, UNEVEN:
        run = convolution(kernel, widths)
        assert run.kernels == ["winograd"]
        for width in (*range(3, 11), 67):
            images = normal(1 + width % 3, 3 + width % 7, width, channels)
            [actual] = run(ending_exactly(images, width % 4))
            np.testing.assert_allclose(actual, exactly(images, kernel, widths), atol=4e-5)


@pytest.mark.parametrize("channels", [32, 64, 512])
@pytest.mark.parametrize("kind", ["centered", "rectified", "far from zero"])
def test_its_error_is_within_ten_times_the_direct_one(isa, direct, channels, kind):
    kernel, images = normal(3, 3, channels, 64), normal(1, 20, 20, channels)
    images = {"centered": images, "rectified": np.maximum(images, 0)}.get(kind, images + 100)
    run, expected = convolution(kernel), exactly(images, kernel)
    assert run.kernels == ["winograd"]
    ours, plain = (np.abs(f(images)[0] - expected) for f in (run, direct(kernel)))
    assert ours.max() < 10 * plain.max()
    assert ours.mean() < 5 * plain.mean()


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, 3e37])
def test_what_is_not_finite_spreads_no_further_than_it_must(isa, direct, special):
    kernel, images = normal(3, 3, 40, 70) / 20, normal(2, 13, 14, 40)
    if special == 3e37:  # the transforms overflow, though no result does
        images[0] *= special
        kernel /= 10
    images[0, 0, 0, 0] = images[0, 5, 8, 39] = images[0, 12, 11, 7] = special
    [actual], [expected] = convolution(kernel)(images), direct(kernel)(images)
    for ours, plain in zip(actual, expected, strict=True):
        scale = np.abs(plain[np.isfinite(plain)]).max()
        np.testing.assert_allclose(ours, plain, rtol=0, atol=2e-5 * scale)


def test_a_weight_that_is_not_finite_spoils_only_its_filter(isa, direct):
    kernel, images = normal(3, 3, 40, 70) / 20, normal(1, 9, 9, 40)
    kernel[0, 1, 2, 3], kernel[2, 2, 5, 68] = np.inf, np.nan
    np.testing.assert_allclose(convolution(kernel)(images), direct(kernel)(images), atol=4e-5)


def test_it_absorbs_what_follows_it(isa):
    kernel, bias, images = normal(3, 3, 48, 48) / 20, normal(48), normal(2, 9, 10, 48)
    run = convolution(kernel, after=lambda y, x: op("Elu", op("Relu", y + bias) - 0.5 + x))
    assert run.kernels == ["winograd"]
    expected = np.maximum(exactly(images, kernel) + bias, 0) - 0.5 + images
    expected = np.where(expected < 0, np.expm1(expected), expected)
    np.testing.assert_allclose(run(images)[0], expected, atol=4e-5)


@pytest.mark.filterwarnings("ignore:intra_op_threads")
def test_an_images_bits_depend_on_neither_its_batch_nor_the_threads(isa):
    kernel, images = normal(3, 3, 96, 80), normal(7, 11, 9, 96)
    [together] = convolution(kernel)(images)
    alone = convolution(kernel, intra_op_threads=1)
    assert_same_bits(np.concatenate([alone(image[None])[0] for image in images]), together)


@pytest.mark.parametrize("shape", [(1, 2, 2, 64), (1, 32, 32, 3)])
def test_few_pixels_or_channels_are_convolved_directly(shape):
    x = placeholder(graph := tfcy.Graph(), shape=shape)
    y = op("Conv2D", x, const(graph, normal(3, 3, shape[3], 64)), strides=[1] * 4, padding="SAME")
    assert "winograd" not in compiled([y], [x]).kernels
