"""Rules for boxes: cropping, and non-max suppression.

Limits: `CombinedNonMaxSuppression` orders equal scores as TensorFlow's builds for Linux do.
"""

from __future__ import annotations

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.routine import Found
from tfcy._compiler.rules.table import expect, measured_size, rule, verify
from tfcy._compiler.rules.vision.geometry import images_in
from tfcy._compiler.rules.vision.resizing import new_sides
from tfcy._compiler.values import FLOAT, INT32
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim


@rule("CropAndResize")
def _crop(b: Builder, node: Node, x: Value, boxes: Value, owners: Value, size: Value) -> Value:
    x = images_in(b, node, x)
    verify(0 not in x.shape[1:3], "image dimensions must be positive")
    verify(len(boxes.shape) == 2 and len(owners.shape) == 1, "boxes must be 2-D, and box_index 1-D")
    if not (0 in boxes.shape and 0 in owners.shape):
        b.unify(boxes.shape[1], 4)
        b.unify(boxes.shape[0], owners.shape[0])
    shape = (owners.shape[0], *new_sides(b, size), x.shape[3])
    inputs = [b.cast(x, FLOAT), boxes, owners]
    parameters = [node.attr("method").s == b"bilinear", node.attr("extrapolation_value").f]
    return b.invoke("crop_and_resize", inputs, [(FLOAT, shape)], parameters)[0]


def _check_scalars(*settings: Value) -> None:
    verify(not any(x.shape for x in settings), "its sizes and its thresholds must be 0-D")


@rule("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4")
@rule("NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps")
def _suppress(
    b: Builder, node: Node, boxes: Value, scores: Value, most: Value, *given: Value
) -> list[Value]:
    has_overlaps = node.op == "NonMaxSuppressionWithOverlaps"
    expect(all(x.dtype == FLOAT for x in (boxes, scores, *given)), "it is not on float32")
    _check_scalars(most, *given)
    verify(len(boxes.shape) == 2 and len(scores.shape) == 1, "boxes must be 2-D, and scores 1-D")
    b.unify(boxes.shape[0], scores.shape[0])
    b.unify(boxes.shape[1], boxes.shape[0] if has_overlaps else 4)
    defaults = node.attr("iou_threshold").f, float(np.finfo(np.float32).min), 0.0
    settings = [*given, *(b.scalar(x, FLOAT) for x in defaults[len(given) :])]
    is_padded = node.attr("pad_to_max_output_size").b
    length: Dim | Found = Found()
    if is_padded:
        length = measured_size(b, most)
        b.require(length, 0, "output size must be non-negative, but is {}")
    outputs = [(INT32, (length,)), (FLOAT, (length,)), (INT32, ())]
    inputs = [boxes, scores, most, *settings]
    chosen, kept, count = b.invoke("suppress", inputs, outputs, [has_overlaps, is_padded])
    return [chosen, kept, count] if node.op == "NonMaxSuppressionV5" else [chosen, count]


@rule("CombinedNonMaxSuppression")
def _suppress_classes(
    b: Builder, node: Node, boxes: Value, scores: Value, each: Value, most: Value, *limits: Value
) -> list[Value]:
    _check_scalars(each, most, *limits)
    verify(len(boxes.shape) == 4 and len(scores.shape) == 3, "boxes must be 4-D, and scores 3-D")
    images, _ = map(b.unify, boxes.shape[:2], scores.shape)
    b.unify(boxes.shape[3], 4)
    length = measured_size(b, most)
    b.require(length, 1, "max_total_size must be > 0, but is {}")
    if node.attr("pad_per_class").b:
        for_class = measured_size(b, each)
        b.require(for_class, 1, "max_size_per_class must be positive, but is {}")
        length = symbols.minimum(length, for_class * scores.shape[2])
    shape = (images, length)
    outputs = [(FLOAT, (*shape, 4)), (FLOAT, shape), (FLOAT, shape), (INT32, (images,))]
    inputs = [boxes, scores, each, *limits]
    return b.invoke("suppress_classes", inputs, outputs, [node.attr("clip_boxes").b])
