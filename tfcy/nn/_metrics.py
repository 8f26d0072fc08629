"""Metrics: means that grow with each `update_state`, at once or in a function."""

from __future__ import annotations

from typing import Any

from tfcy import ops
from tfcy.building import scopes
from tfcy.building.op_signature import snake_case
from tfcy.building.values import Like, Value, convert_to_tensor, is_kind
from tfcy.building.variables import Variable
from tfcy.errors import InvalidArgumentError
from tfcy.nn._layers import as_floats
from tfcy.nn._losses import MeanSquaredError, aligned, class_numbers


class _Metric:
    def __init__(self, name: str | None = None) -> None:
        self.name = name or snake_case(type(self).__name__)
        with scopes.lifted():  # a float32 would stop counting at 16 million
            self._sums = Variable([0, 0], False, name="total_and_count", dtype="float64")

    def result(self) -> Value:
        """Return the mean so far, as a float32. It is 0 before the first value."""
        total, count = ops.unstack(self._sums)
        return ops.cast(ops.math.divide_no_nan(total, count), "float32")

    def reset_state(self) -> None:
        self._sums.assign([0, 0])

    def __call__(self, *args: Like, **kwargs: Like) -> Value:
        """Update it, and return the result."""
        self.update_state(*args, **kwargs)  # type: ignore[attr-defined]
        return self.result()

    def _add(self, values: Like, sample_weight: Like) -> None:
        numbers = ops.cast(values, "float64")
        weights: Any = ops.ones_like(numbers)
        if sample_weight is not None:
            given: Any = ops.cast(sample_weight, "float64")
            if given.shape and given.shape[-1] == 1:
                given = ops.squeeze(given, [-1])
            while given.shape and len(given.shape) < len(numbers.shape or ()):
                given = ops.expand_dims(given, -1)  # a weight is for a whole example
            weights = ops.broadcast_to(given, ops.shape(numbers))
        self._sums.assign_add([ops.reduce_sum(numbers * weights), ops.reduce_sum(weights)])

    def _children(self) -> dict[str, Any]:
        return {"total_and_count": self._sums}


class Mean(_Metric):
    """The mean of all the values that it is given."""

    def update_state(self, values: Like, sample_weight: Like = None) -> None:
        self._add(values, sample_weight)


class Accuracy(_Metric):
    """How often a prediction equals its target."""

    def update_state(self, y_true: Like, y_pred: Like, sample_weight: Like = None) -> None:
        self._add(self._hits(y_true, y_pred), sample_weight)

    @staticmethod
    def _hits(y_true: Like, y_pred: Like) -> Value:
        both = [convert_to_tensor(y) for y in (y_true, y_pred)]
        if both[0].dtype != both[1].dtype and all(is_kind(y, "bif") for y in both):
            both = [ops.cast(y, "float64") for y in both]
        return ops.equal(aligned(*both), both[1])


class BinaryAccuracy(Accuracy):
    """How often a prediction is above 0.5 just when its target is 1."""

    @staticmethod
    def _hits(y_true: Like, y_pred: Like) -> Value:
        return Accuracy._hits(as_floats(y_true), as_floats(as_floats(y_pred) > 0.5))


class SparseCategoricalAccuracy(Accuracy):
    """How often the highest score is that of the target's class."""

    @staticmethod
    def _hits(y_true: Like, y_pred: Like) -> Value:
        scores = as_floats(y_pred)
        return ops.equal(class_numbers(y_true, scores), ops.argmax(scores, -1))


def _any_accuracy(y_true: Any, y_pred: Any) -> Value:
    """As in Keras, the shapes decide what 'accuracy' means."""
    if y_pred.shape[-1] == 1:
        return BinaryAccuracy._hits(y_true, y_pred)
    if y_true.shape[1:] == y_pred.shape[1:]:
        y_true = ops.argmax(as_floats(y_true), -1)
    return SparseCategoricalAccuracy._hits(y_true, y_pred)


def for_batches(metric: Any) -> tuple[str, Any]:
    """Return the name of an item of `compile`'s metrics, and what computes it for a batch."""
    if getattr(type(metric), "update_state", None) is Accuracy.update_state:
        return metric.name, metric._hits
    if isinstance(metric, str) and metric in _BY_NAME:
        return metric, _BY_NAME[metric]
    if not callable(metric) or isinstance(metric, _Metric | type):
        raise InvalidArgumentError(
            f"a metric must be one of {list(_BY_NAME)}, an accuracy or a function of y_true and "
            f"y_pred, got {metric!r}"
        )
    return getattr(metric, "__name__", snake_case(type(metric).__name__)), metric


_BY_NAME = {
    "acc": _any_accuracy,
    "accuracy": _any_accuracy,
    "binary_accuracy": BinaryAccuracy._hits,
    "mean_squared_error": MeanSquaredError(),
    "mse": MeanSquaredError(),
    "sparse_categorical_accuracy": SparseCategoricalAccuracy._hits,
}
