"""Resizes, warps, crops and colors."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.vision.pixels import beside, on_images
from tests.support import op
from tfcy import errors

CLOSE = {"rtol": 1e-5, "atol": 3e-4}  # for pixels up to 255
IMAGES = [None] * 4
ALIGNMENTS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
FILTERS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic"]


def pictures(numbers, dtype="f4", count=2):
    shape = (count, *numbers.choice([1, 2, 5, 16, 31], 2), numbers.choice([1, 2, 3, 4, 19]))
    return (numbers.random(shape) * (255 if dtype != "i1" else 127)).astype(dtype)


def sides(numbers):
    return numbers.choice([1, 2, 3, 7, 16, 45], 2)


@pytest.mark.parametrize("name", ["Bilinear", "NearestNeighbor", "Bicubic", "Area"])
@pytest.mark.parametrize("attrs", ALIGNMENTS)
@pytest.mark.parametrize("dtype", ["f4", "u1", "f8"])
def test_resizes_to_any_size(name, attrs, dtype):
    attrs = {} if name == "Area" and "half_pixel_centers" in attrs else attrs
    graph = Agreement(
        lambda x, size: op(f"Resize{name}", x, size, **attrs),
        (dtype, IMAGES),
        ("i4", [2]),
        **(CLOSE if name in ("Bicubic", "Area") else {}),
    )
    numbers = np.random.default_rng(len(attrs))
    for i in range(25):
        graph.on(pictures(numbers, dtype), sides(numbers), steps=not i)
    x = pictures(numbers, dtype)
    if dtype != "u1":
        x[0, 0, 0] = np.inf
    graph.on(x, x.shape[1:3])
    graph.on(x[:0], [3, 4], in_kernels=False)
    for bad in ([0, 3], [3, -1]):
        graph.refuses(x, bad)
    graph.refuses(x[:, :0], [3, 4])


@pytest.mark.parametrize("name", ["Bilinear", "NearestNeighbor", "Bicubic", "Area"])
def test_a_constant_is_resized_once(name):
    table = np.random.default_rng(0).random((1, 3, 3, 5))

    def add_positions(x):
        return x + op(f"Resize{name}", beside(x, table, "f4"), beside(x, [4, 6]))

    graph = on_images(add_positions, np.ones((2, 4, 6, 5), "f4"), **CLOSE)
    assert "invoke" not in graph.kernels


@pytest.mark.parametrize("kind", [*FILTERS, "mitchellcubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_scaling_with_a_filter(kind, antialias):
    graph = Agreement(
        lambda *inputs: op("ScaleAndTranslate", *inputs, kernel_type=kind, antialias=antialias),
        *[("f4", IMAGES), ("i4", [2]), ("f4", [2]), ("f4", [2])],
        **CLOSE,
    )
    numbers = np.random.default_rng(0)
    for i in range(30):
        x, size = pictures(numbers), sides(numbers)
        x[0, 0, -1] = np.nan if i % 3 == 0 else 0
        if i % 2:
            graph.on(x, size, numbers.uniform(0.1, 3, 2), numbers.normal(0, 3, 2), steps=False)
        else:
            graph.on(x, size, size / x.shape[1:3], [0, 0], steps=not i)
    graph.on(x[:0], size, [1, 1], [0, 0], in_kernels=False)
    for bad in (0, -1, np.nan):
        graph.refuses(x, size, [1, bad], [0, 0])


@pytest.mark.parametrize("mode", ["CONSTANT", "NEAREST", "REFLECT", "WRAP"])
@pytest.mark.parametrize("method", ["NEAREST", "BILINEAR"])
@pytest.mark.parametrize(("version", "dtype"), [(2, "f4"), (3, "f4"), (3, "u1")])
def test_projections(mode, method, version, dtype):
    def project(x, maps, size):
        inputs = [x, maps, size, beside(x, 7.5, "f4")][: version + 1]
        name = f"ImageProjectiveTransformV{version}"
        return op(name, *inputs, interpolation=method, fill_mode=mode)

    graph = Agreement(project, (dtype, IMAGES), ("f4", [None, 8]), ("i4", [2]))
    numbers = np.random.default_rng(0)
    for i in range(12):
        maps = numbers.normal(0, [1, 1, 9, 1, 1, 9, 0.02, 0.02], (1 + i % 2, 8))
        maps = np.round(maps * 2) / 2 if i % 3 == 0 else maps
        graph.on(pictures(numbers, dtype), maps, sides(numbers), steps=not i)
    x = pictures(numbers, dtype)
    graph.on(x, [[1, 0, 0, 0, 1, 0, -0.5, 0]], [4, 4])
    graph.refuses(x, np.zeros((3, 8)), [4, 4])
    graph.refuses(x, maps, [0, 4])


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_crops(method, dtype):
    graph = Agreement(
        lambda *inputs: op("CropAndResize", *inputs, method=method, extrapolation_value=-2.5),
        *[(dtype, IMAGES), ("f4", [None, 4]), ("i4", [None]), ("i4", [2])],
    )
    numbers = np.random.default_rng(0)
    for i in range(25):
        boxes = np.round(numbers.uniform(-0.2, 1.2, (5, 4)), 1 + i % 3)
        owners = numbers.integers(0, 2, 5)
        graph.on(pictures(numbers, dtype), boxes, owners, sides(numbers), steps=not i)
    x = pictures(numbers, dtype)
    graph.on(x, boxes[:0], owners[:0], [2, 2], in_kernels=False)
    for owner in (2, -1):
        assert str(owner) in graph.refuses(
            x, boxes[:1], [owner], [2, 2], kind=errors.OutOfRangeError
        )
    graph.refuses(x, boxes + np.inf, owners, [2, 2])
    graph.refuses(x, boxes, owners[1:], [2, 2])
    graph.refuses(x, boxes, owners, [2, 0])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("RGBToHSV", []),
        ("HSVToRGB", []),
        ("AdjustHue", [-0.9, 0.3, 1]),
        ("AdjustSaturation", [0, 0.5, 3]),
        ("AdjustContrastv2", [-1, 2]),
    ],
)
def test_colors(name, settings):
    specs = [("f4", [None] * 4), ("f4", [])][: 1 + bool(settings)]
    graph = Agreement(lambda *inputs: op(name, *inputs), *specs, rtol=1e-5, atol=1e-5)
    numbers = np.random.default_rng(0)
    for x in (numbers.uniform(-0.2, 1.2, (2, 5, 7, 3)), numbers.integers(0, 3, (2, 5, 7, 3)) / 2):
        for others in [[setting] for setting in settings] or [[]]:
            graph.on(x, *others)
    graph.on(x[:0], *others, in_kernels=False)
    if name != "AdjustContrastv2":
        assert isinstance(graph.on(x[..., :2], *others), errors.OpError)
