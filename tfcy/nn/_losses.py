"""Losses. Each is called with `y_true` and `y_pred`, and returns the mean over the batch."""

from __future__ import annotations

from typing import Any

from tfcy import dtypes, ops
from tfcy import raw_ops as raw
from tfcy._messages import format_shape
from tfcy.building import scopes
from tfcy.building.values import Like, Value, conform, convert_to_tensor, is_kind
from tfcy.errors import InvalidArgumentError
from tfcy.graph import Output
from tfcy.nn._layers import as_floats
from tfcy.specs import TensorSpec, compatible

_EPSILON = 1e-7  # Keras's


def aligned(y_true: Any, like: Any) -> Any:
    """Give targets the shape of `like`, from which a last size of 1 may set them apart.

    Broadcasting would compare each target with each prediction, and give a wrong loss in silence.
    """
    given, wanted = y_true.shape, like.shape
    if given is not None and wanted is not None:
        if len(given) == len(wanted) + 1 and given[-1] in (1, None):
            y_true = ops.squeeze(y_true, [-1])
        elif len(given) + 1 == len(wanted) and wanted[-1] == 1:
            y_true = ops.expand_dims(y_true, -1)
    if not compatible(y_true.shape, wanted):
        raise InvalidArgumentError(
            f"expected targets of shape {format_shape(wanted)}, got {format_shape(given)}"
        )
    if wanted is not None and None not in wanted:
        return conform(y_true, TensorSpec(wanted, y_true.dtype))
    shapes = [ops.shape(y_true), ops.shape(like)]
    complaint = ["the targets and the predictions differ in shape:", *shapes]
    same = raw.Equal(*shapes, incompatible_shape_error=False)
    with scopes.control_dependencies([raw.Assert(ops.reduce_all(same), complaint, summarize=8)]):
        return ops.identity(y_true)


def as_targets(y_true: Any, y_pred: Any) -> Any:
    """Let a caller's own loss subtract them, unless they are class numbers."""
    if y_pred.shape[-1] == 1 and len(y_true.shape) + 1 == len(y_pred.shape):
        y_true = ops.expand_dims(y_true, -1)
    is_alike = compatible(y_true.shape, y_pred.shape)
    return as_floats(y_true) if is_alike or is_kind(y_true, "f") else y_true


def class_numbers(y_true: Like, y_pred: Any) -> Any:
    labels = convert_to_tensor(y_true)
    if not is_kind(labels, "bif"):
        raise InvalidArgumentError(f"expected class numbers, got {dtypes._name(labels.dtype)}")
    if not y_pred.shape:
        raise InvalidArgumentError("expected a score for each class")
    whole = ops.cast(labels, "int64")
    if is_kind(labels, "f"):  # a fraction becomes a class that does not exist
        whole = ops.where(ops.equal(ops.cast(whole, labels.dtype), labels), whole, -1)
    return aligned(whole, ops.stop_gradient(y_pred)[..., 0])


class MeanSquaredError:
    """The mean of the squared differences."""

    def __call__(self, y_true: Like, y_pred: Like) -> Value:
        with scopes.in_graph(scopes.graph_for([y_true, y_pred])):
            predicted = as_floats(y_pred)
            targets = aligned(as_floats(y_true), predicted)
            return ops.reduce_mean(ops.math.squared_difference(predicted, targets))


class SparseCategoricalCrossentropy:
    """The loss of probabilities, or `from_logits` of scores, against the numbers of classes."""

    def __init__(self, from_logits: bool = False) -> None:
        self.from_logits = from_logits

    def __call__(self, y_true: Like, y_pred: Like) -> Value:
        with scopes.in_graph(scopes.graph_for([y_true, y_pred])):
            scores = as_floats(y_pred)
            if isinstance(scores, Output) and scores.op.type in ("Softmax", "Sigmoid"):
                scores = scores.op.inputs[0]  # Keras takes the input of either for the logits
            elif not self.from_logits:
                scores = ops.math.log(ops.clip_by_value(scores, _EPSILON, 1 - _EPSILON))
            labels = class_numbers(y_true, scores)
            return ops.reduce_mean(ops.nn.sparse_softmax_cross_entropy_with_logits(labels, scores))


BY_NAME = {
    "mean_squared_error": MeanSquaredError,
    "mse": MeanSquaredError,
    "sparse_categorical_crossentropy": SparseCategoricalCrossentropy,
}
