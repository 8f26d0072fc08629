"""`Sequential`: layers in a row, and the loops that train them."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tfcy import ops, train
from tfcy._messages import positive_integer
from tfcy.building import scopes
from tfcy.building.function import Function
from tfcy.building.saving import save
from tfcy.building.values import Like, Value, conform
from tfcy.building.variables import Variable
from tfcy.errors import FailedPreconditionError, InvalidArgumentError
from tfcy.nn import _losses, _metrics, _progress
from tfcy.nn._batches import Batches, checked
from tfcy.nn._layers import Layer, as_floats, building, by_name, new_seed
from tfcy.specs import TensorSpec, compatible

_OPTIMIZERS = {"adam": train.Adam, "sgd": train.SGD}


@dataclasses.dataclass
class History:
    """What `fit` returns: for the loss and each metric, its value in each epoch."""

    epoch: list[int] = dataclasses.field(default_factory=list)
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)


class Sequential(Layer):
    """Layers, of which each takes the output of the one before. The first may be an `Input`."""

    def __init__(
        self, layers: Iterable[Layer | TensorSpec] = (), *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self._layers: list[Layer] = []
        self._steps: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self.optimizer: train.Optimizer | None = None
        self._measures: dict[str, Callable[[Any, Any], Any]] = {}
        with scopes.lifted():
            self._shuffle_seed = new_seed()
        for layer in layers:
            self._append(layer)
        self._build_if_known()

    @property
    def layers(self) -> list[Layer]:
        return list(self._layers)

    @property
    def weights(self) -> list[Variable]:
        return list({id(v): v for layer in self._layers for v in layer.weights}.values())

    @property
    def trainable_variables(self) -> list[Variable]:
        layers = self._layers if self.trainable else []
        return list({id(v): v for layer in layers for v in layer.trainable_variables}.values())

    def add(self, layer: Layer | TensorSpec) -> None:
        """Append a layer."""
        before = list(self._layers), self._input, self.built
        self._append(layer)
        try:
            self._build_if_known()
        except InvalidArgumentError:
            self._layers, self._input, self.built = before
            raise

    def build(self, input_shape: Sequence[int | None]) -> None:
        """Make the weights for inputs of this shape, whose first size is the batch's."""
        if not isinstance(input_shape, Sequence) or not input_shape:
            raise InvalidArgumentError(f"expected the shape of a batch, got {input_shape!r}")
        spec = TensorSpec([None, *input_shape[1:]], name=getattr(self._input, "name", None))
        with building:
            Function(lambda x: self._through(x, False), [spec]).get_concrete_function()
            self._input, self.built = spec, True

    def compile(
        self,
        optimizer: str | train.Optimizer = "adam",
        loss: str | Callable[[Any, Any], Any] | None = None,
        *,
        metrics: Sequence[Any] | None = None,
    ) -> None:
        """Choose how to train. A loss or a metric may be a function of `y_true` and `y_pred`."""
        if not isinstance(optimizer, train.Optimizer):
            name = optimizer.lower() if isinstance(optimizer, str) else optimizer
            optimizer = by_name("optimizer", name, _OPTIMIZERS)()
        if not callable(loss) or isinstance(loss, type):
            loss = by_name("loss", loss, _losses.BY_NAME)()
        if not isinstance(metrics, list | tuple | None):
            raise InvalidArgumentError("metrics must be a list, even of one")
        measures = [("loss", loss), *map(_metrics.for_batches, metrics or ())]
        if len(dict(measures)) < len(measures):
            raise InvalidArgumentError("two metrics have the same name")
        self.optimizer, self._measures, self._steps = optimizer, dict(measures), {}

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int = 1,
        *,
        validation_data: Any = None,
        shuffle: bool = True,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
    ) -> History:
        """Train on arrays, in batches of 32 by default, or on a dataset of batches `(x, y)`.

        `verbose` 0 prints nothing, 2 a line for each epoch, and 1 also a bar on a terminal.
        `validation_data` is a pair of arrays or a dataset. `shuffle` applies only to arrays.
        """
        optimizer, history = self._compiled(), History()
        batches = Batches(x, y, batch_size, steps_per_epoch)
        held_out: Any = None
        if isinstance(validation_data, list | tuple):
            if len(validation_data) != 2:
                raise InvalidArgumentError("validation_data must be a pair, (x, y), or a dataset")
            held_out = *validation_data, batch_size, validation_steps
        elif validation_data is not None:
            held_out = validation_data, None, None, validation_steps
        if held_out is not None:
            Batches(*held_out)  # a mistake should not wait for the end of an epoch
        first = initial_epoch and positive_integer("initial_epoch", initial_epoch)
        for epoch in range(first, epochs and positive_integer("epochs", epochs)):
            # The order depends only on what a checkpoint holds.
            entropy = [int(self._shuffle_seed.numpy()[0]), int(optimizer.iterations)]
            order = np.random.default_rng(entropy) if shuffle else None
            label = f"Epoch {epoch + 1}/{epochs}"
            logs = self._pass(batches, True, label if verbose == 1 else None, order)
            if held_out is not None:
                logs |= {f"val_{k}": v for k, v in self._pass(Batches(*held_out), False).items()}
            if verbose:
                print(f"{label} - {_progress.describe(logs)}", flush=True)
            history.epoch.append(epoch)
            for name, value in logs.items():
                history.history.setdefault(name, []).append(value)
        return history

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int = 1,
        *,
        steps: int | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Return the loss, or a list of it and the metrics. The data is as for `fit`."""
        self._compiled()
        label = "Evaluating" if verbose == 1 else None
        logs = self._pass(Batches(x, y, batch_size, steps), False, label)
        if verbose:
            print(_progress.describe(logs), flush=True)
        return logs if return_dict else _plain(list(logs.values()))

    def train_on_batch(self, x: Any, y: Any, *, return_dict: bool = False) -> Any:
        """Take one step, and return what `evaluate` would have before it."""
        batch = checked(x, y)
        if not len(batch[0]):
            raise InvalidArgumentError("the batch has no examples")
        values = self._step(True, *batch).tolist()
        return dict(zip(self._measures, values, strict=True)) if return_dict else _plain(values)

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: int = 0, steps: int | None = None
    ) -> np.ndarray[Any, Any]:
        """Return the outputs for an array, or for a dataset of batches `x` or `(x, y)`."""
        batches = Batches(x, None, batch_size, steps, has_targets=False)
        with _progress.shown(
            batches.one_pass(), batches.count, "Predicting" if verbose else None
        ) as each:
            results = [self._predict_batch(*batch) for batch in each]
        if not results:
            raise InvalidArgumentError("the dataset is empty")
        return results[0] if len(results) == 1 else np.concatenate(results)

    def export(self, filepath: str | os.PathLike[str]) -> None:
        """Write a SavedModel that turns `inputs`, or the `Input`'s name, into `output_0`."""
        if self._input is None:
            raise FailedPreconditionError("the model has no weights yet; build or fit it first")
        save(Function(lambda inputs: self(inputs), [self._input]), filepath)

    def _append(self, layer: object) -> None:
        if isinstance(layer, TensorSpec) and not self._layers and layer.shape:
            self._input = layer
        elif not isinstance(layer, Layer) or layer is self:
            raise InvalidArgumentError(f"expected a layer, or first an Input, got {layer!r}")
        else:
            self._input = self._input or (None if self._layers else layer._input)
            self._layers.append(layer)
        self._steps, self.built = {}, False

    def _build_if_known(self) -> None:
        if self._input is not None:
            self.build(self._input.shape or ())

    def _build(self, shape: Any) -> None:
        self.build(shape)

    def _call(self, x: Any, training: bool) -> Value:
        assert self._input is not None
        if self._shape_for(x) != self._input.shape:
            x = ops.expand_dims(x, -1)
        return self._through(conform(x, self._input), training)

    def _shape_for(self, x: Any) -> Any:
        """As in Keras, an input may leave out a last size of 1."""
        shape = getattr(self._input, "shape", None) or ()
        return shape[:-1] if shape[-1:] == (1,) and len(x.shape or ()) == len(shape) - 1 else shape

    def _settings(self) -> tuple[Any, ...]:
        return self.trainable, *[layer._settings() for layer in self._layers]

    def _through(self, x: Like, training: bool) -> Value:
        for layer in self._layers:
            x = layer(x, training)
        return x

    def _compiled(self) -> train.Optimizer:
        if self.optimizer is None:
            raise FailedPreconditionError("call compile first")
        if not scopes.executing_eagerly():
            raise InvalidArgumentError("a model trains only outside graphs and functions")
        return self.optimizer

    def _pass(
        self, batches: Batches, trains: bool, label: str | None = None, order: Any = None
    ) -> dict[str, float]:
        totals, rows = np.zeros(len(self._measures)), 0

        def means() -> dict[str, float]:
            return dict(zip(self._measures, (totals / (rows or 1)).tolist(), strict=True))

        with _progress.shown(batches.one_pass(order), batches.count, label, means) as each:
            for x, y in each:
                if len(x):
                    totals += self._step(trains, x, y) * np.float64(len(x))
                    rows += len(x)
        if not rows:
            raise InvalidArgumentError("the data has no examples, or its iterator is used up")
        return means()

    def _predict_batch(self, x: Any) -> np.ndarray[Any, Any]:
        if len(x) or (self.built and not compatible(self._shape_for(x), x.shape)):
            return self._step(False, x)
        # oneDNN's convolution gives an empty batch the wrong shape.
        return self._step(False, np.zeros((1, *x.shape[1:]), np.asarray(x).dtype))[:0]

    def _step(self, trains: bool, *batch: Any) -> np.ndarray[Any, Any]:
        """Return the predictions for `x`, or for `x` and `y` the loss and the metrics."""
        key = (
            (trains, self.optimizer, self._settings()),
            *[(part.shape[1:], part.dtype) for part in batch],
        )
        return (self._steps.get(key) or self._new_step(key, batch))(batch).numpy()

    def _new_step(self, key: tuple[Any, ...], batch: tuple[Any, ...]) -> Callable[..., Any]:
        def measure(x: Any, y: Any) -> Value:
            optimizer = self.optimizer if key[0][0] else None
            predicted = self(x, optimizer is not None)
            measures, y = self._measures.values(), _losses.as_targets(y, predicted)
            values = [ops.reduce_mean(as_floats(compute(y, predicted))) for compute in measures]
            if optimizer is not None and (variables := self.trainable_variables):
                optimizer.minimize(values[0], variables)  # type: ignore[arg-type]
            return ops.stack(values)

        if len(batch) == 2:
            self._compiled()
        if not self.built:
            self.build(batch[0].shape)
        assert self._input is not None
        shape = self._shape_for(batch[0])
        if not compatible(shape, batch[0].shape):
            raise InvalidArgumentError(f"expected x of shape {shape}, got {batch[0].shape}")
        specs = [TensorSpec(shape, batch[0].dtype)]
        varies = None in (self._input.shape or ())[1:]  # then so may the targets' sizes
        for y in batch[1:]:
            specs.append(TensorSpec([None, *(None if varies else n for n in y.shape[1:])], y.dtype))
        if (general := (key[0], *specs)) not in self._steps:
            traced = Function(measure if len(batch) == 2 else lambda x: self(x), specs)
            self._steps[general] = traced.get_concrete_function()._run
        return self._steps[general] if varies else self._steps.setdefault(key, self._steps[general])

    def _children(self) -> dict[str, Any]:
        if not self.built:
            raise FailedPreconditionError("the model has no weights yet; give it an Input")
        own = {"layers": self._layers, "optimizer": self.optimizer, "seed": self._shuffle_seed}
        return {name: item for name, item in own.items() if item is not None}


def _plain(values: list[float]) -> Any:
    return values if len(values) > 1 else values[0]
