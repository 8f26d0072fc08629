"""Pools and other windows, patches, and the ops that move pixels between axes."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.vision.pixels import beside, in_either_order, on_images, whole
from tests.support import op


def draw(numbers, rank, dtype="f4"):
    """Return images, and the attributes of a window that fits them."""
    taps, strides = numbers.integers(1, 5, rank), numbers.integers(1, 4, rank)
    if rank == 3:  # TensorFlow's kernels differ in where larger strides begin
        strides = np.minimum(strides, taps + 1)
    attrs = {"ksize": [1, *taps.tolist(), 1], "strides": [1, *strides.tolist(), 1]}
    attrs["padding"] = str(numbers.choice(["SAME", "VALID"]))
    sides = taps + numbers.integers(0, 8, rank)
    return whole(numbers, 2, *sides, numbers.choice([1, 3, 20]), dtype=dtype), attrs


@pytest.mark.parametrize("name", ["MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"])
@pytest.mark.parametrize("seed", range(7))
def test_pools(name, seed):
    numbers = np.random.default_rng(seed)
    x, attrs = draw(numbers, 2 + name.endswith("3D"))
    in_either_order(numbers, lambda x, attrs: op(name, x, **attrs), attrs, x, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "i8", "f8"])
def test_pools_of_other_dtypes(dtype):
    x, attrs = draw(np.random.default_rng(1), 2, dtype)
    for name in ["MaxPool", "AvgPool"][: 1 + (dtype == "f8")]:
        on_images(lambda x, name=name: op(name, x, **attrs | {"padding": "SAME"}), x, rtol=1e-12)


@pytest.mark.parametrize("name", ["MaxPool", "AvgPool"])
@pytest.mark.parametrize("taps", [(30, 25), (1, 1300), (600, 2)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_a_window_may_be_larger_than_the_kernels_take(name, taps, padding):
    x = np.random.default_rng(0).random((1, taps[0] + 9, taps[1] + 9, 2), "f4")
    attrs = {"ksize": [1, *taps, 1], "strides": [1, 7, 8, 1], "padding": padding}
    on_images(lambda x: op(name, x, **attrs), x, rtol=1e-5)


def test_channels_may_be_pooled():
    numbers = np.random.default_rng(0)
    attrs = {"ksize": [1, 1, 1, 3], "strides": [1, 1, 1, 3], "padding": "VALID"}
    x = whole(numbers, 2, 3, 4, 12)
    on_images(
        lambda x: op("MaxPool", x, **attrs),
        x,
        oracle=lambda x: op("Max", op("Reshape", x, beside(x, [-1, 3, 4, 4, 3])), beside(x, 4)),
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_pool_says_where_its_greatest_are(seed):
    numbers = np.random.default_rng(seed)
    x, attrs = draw(numbers, 2, "f4" if seed % 3 else "f8")
    x[numbers.random(x.shape) < 0.1] = [np.nan, -np.inf][seed // 4]
    attrs["include_batch_in_index"] = bool(seed % 2)
    on_images(lambda x: op("MaxPoolWithArgmax", x, **attrs), x, (0, 1)).refuses(x[:0])


@pytest.mark.parametrize("seed", range(6))
def test_morphological_dilation(seed, isa):
    numbers = np.random.default_rng(seed)
    x, attrs = draw(numbers, 2)
    x = np.tile(x, (1, 3, 3, 1))
    x[numbers.random(x.shape) < 0.1] = np.nan
    heights = whole(numbers, *attrs.pop("ksize")[1:3], x.shape[3])
    attrs["rates"] = [1, *numbers.integers(1, 4, 2).tolist(), 1]
    on_images(lambda x: op("Dilation2D", x, beside(x, heights, "f4"), **attrs), x, (0, 2))


@pytest.mark.parametrize("beta", [0.5, 0.75, 1.0, 0.3])
@pytest.mark.parametrize(("radius", "channels"), [(0, 3), (2, 20), (5, 4)])
def test_local_response_normalization(beta, radius, channels):
    x = np.random.default_rng(0).normal(0, 3, (2, 3, 4, channels)).astype("f4")
    attrs = {"depth_radius": radius, "bias": 2.0, "alpha": 0.1, "beta": beta}
    on_images(lambda x: op("LRN", x, **attrs), x, rtol=1e-4)


@pytest.mark.parametrize("seed", range(24))
def test_patches(seed):
    numbers, rank = np.random.default_rng(seed), 2 + seed % 2
    x, attrs = draw(numbers, rank, ["f4", "u1", "i4"][seed % 3])
    attrs["ksizes"] = attrs.pop("ksize")
    attrs["strides"][1:-1] = numbers.integers(1, 7, rank).tolist()
    if rank == 2:
        x = np.tile(x, (1, 3, 3, 1))
        attrs["rates"] = [1, *numbers.integers(1, 4, 2).tolist(), 1]
    name = "ExtractImagePatches" if rank == 2 else "ExtractVolumePatches"
    on_images(lambda x: op(name, x, **attrs), x, (0, 1)).on(x[:0], in_kernels=False)


def test_a_dense_layer_reads_patches_in_place():
    numbers = np.random.default_rng(0)
    weights = whole(numbers, 48, 10)
    attrs = {"ksizes": [1, 4, 4, 1], "strides": [1, 4, 4, 1], "rates": [1] * 4, "padding": "VALID"}

    def embed(x):
        rows = op("Reshape", op("ExtractImagePatches", x, **attrs), beside(x, [-1, 48]))
        return op("MatMul", rows, beside(x, weights, "f4"))

    assert on_images(embed, whole(numbers, 2, 8, 12, 3), atol=0).kernels == ["product"]


@pytest.mark.parametrize("name", ["DepthToSpace", "SpaceToDepth"])
@pytest.mark.parametrize("seed", range(4))
def test_pixels_move_between_space_and_depth(name, seed):
    numbers = np.random.default_rng(seed)
    x = numbers.random((2, 4, 6, 8), "f4")
    in_either_order(numbers, lambda x, attrs: op(name, x, **attrs), {"block_size": 2}, x)


def test_pixels_move_between_space_and_the_batch():
    def there_and_back(x):
        blocks = op("SpaceToBatch", x, beside(x, [[1, 0], [2, 1]]), block_size=3)
        return blocks, op("BatchToSpace", blocks, beside(x, [[0, 2], [1, 1]]), block_size=3)

    graph = Agreement(there_and_back, ("f4", [None, None, 6, 2]))
    graph.on(np.random.default_rng(0).random((2, 5, 6, 2)))
    graph.refuses(np.zeros((2, 4, 6, 2)))
