"""Non-max suppression, with many equal scores."""

from functools import partial

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.vision.pixels import beside, in_float64
from tests.support import op

BOXES, SCORES, COUNT, NUMBER = ("f4", [None, 4]), ("f4", [None]), ("i4", []), ("f4", [])


def detections(numbers, *shape):
    """Return boxes, some of them flipped, flat or alike, and scores with few or many values."""
    corners = numbers.uniform(-0.1, 0.9, (*shape, 2))
    boxes = np.concatenate([corners, corners + numbers.uniform(-0.1, 0.5, (*shape, 2))], -1)
    scores = numbers.uniform(-0.2, 1, shape)
    return np.round(boxes, numbers.choice([1, 6])), np.round(scores, numbers.choice([0, 1, 2, 6]))


@pytest.mark.parametrize(
    ("version", "attrs"),
    [
        ("", {"iou_threshold": 0.3}),
        *((version, {}) for version in ("V2", "V3", "V4", "V5")),
        *((version, {"pad_to_max_output_size": True}) for version in ("V4", "V5")),
    ],
)
def test_suppression(version, attrs):
    count = {"": 0, "V2": 1, "V5": 3}.get(version, 2)
    graph = Agreement(
        lambda *inputs: op(f"NonMaxSuppression{version}", *inputs, **attrs),
        *[BOXES, SCORES, COUNT, *[NUMBER] * count],
        rtol=1e-6,
    )
    numbers = np.random.default_rng(0)
    for i in range(80):
        boxes, scores = detections(numbers, numbers.choice([1, 5, 40, 300]))
        for x in (boxes, scores) if i % 4 == 0 else ():
            x[numbers.random(x.shape) < 0.05] = numbers.choice([np.nan, np.inf, -np.inf])
        choices = [0, 0.3, 0.5, 1], [-np.inf, -0.1, 0.4, 2], [0, 0, 0.5]
        settings = [numbers.choice(x) for x in choices][:count]
        graph.on(boxes, scores, numbers.choice([0, 3, 500]), *settings, steps=not i)
    graph.on(boxes[:0], scores[:0], 3, *settings, in_kernels=False)
    graph.refuses(boxes, [*scores, 1], 3, *settings)
    graph.refuses(boxes, scores, -1, *settings)
    for overlap in (-0.1, 1.5, np.nan) if count else ():
        graph.refuses(boxes, scores, 3, overlap, *settings[1:])
    if count == 3:
        graph.refuses(boxes, scores, 3, 0.5, 0, -1)


def test_overlaps_may_be_given():
    graph = Agreement(
        lambda *inputs: op("NonMaxSuppressionWithOverlaps", *inputs),
        *[("f4", [None, None]), SCORES, COUNT, NUMBER, NUMBER],
    )
    numbers = np.random.default_rng(0)
    for i in range(30):
        _, scores = detections(numbers, 30)
        overlaps = numbers.normal(0, 1, (30, 30))
        overlaps[numbers.random((30, 30)) < 0.02] = [np.nan, np.inf, -np.inf][i % 3]
        graph.on(overlaps, scores, 20, numbers.uniform(0, 3), numbers.uniform(-1, 0.5), steps=not i)
    graph.refuses(overlaps[:, 1:], scores, 3, 0.5, 0)


@pytest.mark.parametrize("pads", [False, True])
@pytest.mark.parametrize("clips", [False, True])
def test_suppression_in_each_class(pads, clips):
    attrs = {"pad_per_class": pads, "clip_boxes": clips}
    graph = Agreement(
        lambda *inputs: op("CombinedNonMaxSuppression", *inputs, **attrs),
        *[("f4", [None, None, None, 4]), ("f4", [None] * 3), COUNT, COUNT, NUMBER, NUMBER],
    )
    numbers = np.random.default_rng(0)
    for i in range(60):
        boxes, scores = detections(numbers, 2, *map(numbers.choice, ([1, 9, 200], [1, 3, 20])))
        boxes, scores = boxes[:, :, : i % 2 or None], scores - 1.5 * (i % 7 == 0)
        choices = [1, 4, 300], [1, 30, 900], [0.1, 0.5, 1], [-np.inf, 0.3, 2]
        graph.on(boxes, scores, *map(numbers.choice, choices), steps=not i)
    boxes, scores = detections(numbers, 2, 5, 3)
    graph.on(boxes[:, :0], scores[:, :0], 2, 4, 0.5, 0, in_kernels=False)
    graph.on(boxes[:0], scores[:0], 2, 4, 0.5, 0, in_kernels=False)
    for bad in ([0, 4, 0.5], [2, 0, 0.5], [2, 4, 1.5]):
        graph.refuses(boxes, scores, *bad, 0)
    graph.refuses(boxes[:, :, :2], scores, 2, 4, 0.5, 0)


def test_a_second_stage_takes_any_number_of_boxes():
    numbers = np.random.default_rng(0)
    image, kernel = numbers.random((1, 20, 20, 32)), numbers.random((3, 3, 32, 32))

    def head(x):
        features = op("Conv2D", x, beside(x, kernel, x.dtype), strides=[1] * 4, padding="SAME")
        return op("MaxPool", features, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")

    def detect(image, boxes, scores, least, head=head):
        limits = beside(image, 50), beside(image, 0.5, "f4"), least
        chosen = op("NonMaxSuppressionV3", boxes, scores, *limits)
        kept = op("GatherV2", boxes, chosen, beside(image, 0))
        crops = op("CropAndResize", image, kept, op("ZerosLike", chosen), beside(image, [12, 12]))
        missing = op("Size", chosen) * beside(image, [[0, -1], [0, 0]]) + [[0, 50], [0, 0]]
        return op("Pad", kept, missing), head(crops)

    specs = ("f4", image.shape), BOXES, SCORES, NUMBER
    graph = Agreement(detect, *specs, oracle=partial(detect, head=in_float64(head)), rtol=1e-5)
    for least in (2, 0.97, -1):
        graph.on(image, *detections(numbers, 200), least)
