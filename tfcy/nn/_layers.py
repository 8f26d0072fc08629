"""Layers, with the arguments, weights and initial values of Keras's. They compute in float32."""

from __future__ import annotations

import math
import numbers
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tfcy import dtypes, ops
from tfcy import raw_ops as raw
from tfcy._messages import format_shape, fraction, list_names, positive_integer
from tfcy._tensor import Tensor
from tfcy._values.operators import Operand
from tfcy.building import scopes, tracing
from tfcy.building.op_signature import snake_case
from tfcy.building.values import Like, Value, conform, convert_to_tensor, is_kind, with_shape
from tfcy.building.variables import Variable
from tfcy.errors import FailedPreconditionError, InvalidArgumentError, _in_context
from tfcy.specs import TensorSpec, as_shape

_Sizes = int | Sequence[int]
_Activation = str | Callable[[Value], Value] | None
_SIMPLE = "elu gelu leaky_relu log_softmax relu relu6 selu sigmoid silu softmax softplus tanh"
_ACTIVATIONS: dict[str, Any] = {name: getattr(ops.nn, name) for name in _SIMPLE.split()}
_ACTIVATIONS |= {"linear": lambda x: x, "swish": ops.nn.silu}
building = threading.RLock()


def by_name(kind: str, name: object, choices: Mapping[str, Any]) -> Any:
    if not isinstance(name, str) or name not in choices:
        raise InvalidArgumentError(f"{kind} must be one of {list_names(choices)}, got {name!r}")
    return choices[name]


def as_floats(value: Like) -> Any:
    """Cast numbers to float32, as Keras does with a model's input."""
    if not isinstance(value, Operand):
        value = convert_to_tensor(value, "float32")
    if not is_kind(value, "bif"):
        raise InvalidArgumentError(f"expected real numbers, got {dtypes._name(value.dtype)}")
    return convert_to_tensor(value) if value.dtype == np.float32 else ops.cast(value, "float32")


def new_seed(seed: int | None = None) -> Variable:
    """Return a key and a counter. Unlike a kernel's own stream, they go into checkpoints."""
    key = ops.random.uniform([], 0, 2**62, "int64") if seed is None else ops.random._checked(seed)
    return Variable(ops.stack([ops.convert_to_tensor(key, "int64"), 0]), False, name="seed")


def Input(shape: Iterable[int | None], *, name: str | None = None) -> TensorSpec:
    """Describe one example, as the first item of a `Sequential`. `name` is the exported input's."""
    if (known := as_shape(shape)) is None:
        raise InvalidArgumentError("Input needs a shape")
    return TensorSpec((None, *known), "float32", name)


class Layer:
    """The base of the layers. Each makes its weights at its first call, when it knows its input."""

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: Iterable[int] | None = None,
    ) -> None:
        self.name = name or snake_case(type(self).__name__)
        self.built, self.trainable = False, trainable
        self._input = None if input_shape is None else Input(input_shape)

    @property
    def weights(self) -> list[Variable]:
        """Its kernel and its bias, if it has any."""
        return [v for v in self._children().values() if v.trainable]

    @property
    def trainable_variables(self) -> list[Variable]:
        """The `weights` that training changes: none of a layer whose `trainable` is False."""
        return self.weights if self.trainable else []

    def get_weights(self) -> list[np.ndarray[Any, Any]]:
        """Return a copy of each of `weights`."""
        return [variable.numpy() for variable in self.weights]

    def set_weights(self, weights: Sequence[Like]) -> None:
        """Set all of `weights`, or raise and set none."""
        own = self.weights
        if len(weights) != len(own):
            raise InvalidArgumentError(f"{self.name!r} has {len(own)} weights, got {len(weights)}")
        values = [variable._checked(value) for variable, value in zip(own, weights, strict=True)]
        for variable, value in zip(own, values, strict=True):
            variable.assign(value)

    def count_params(self) -> int:
        shapes: list[Any] = [variable.shape for variable in self.weights]
        return sum(map(math.prod, shapes))

    def __call__(self, inputs: Like, training: bool = False) -> Value:
        try:
            with scopes.in_graph(graph := scopes.graph_for([inputs])):
                x = as_floats(inputs)
                if not self.built:
                    self._build_once(x.shape, graph)
                return self._call(x, training)
        except InvalidArgumentError as error:
            raise _in_context(error, f"layer {self.name!r}") from None

    def __init_subclass__(cls) -> None:
        if "call" in vars(cls):
            raise TypeError("tfcy has no custom layers; give a layer a function as its activation")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a layer cannot be pickled or copied; use get_weights, or export it")

    def _build_once(self, shape: Any, graph: Any) -> None:
        while graph is not None and graph._is_traced:
            graph = graph.outer
        with building, scopes.lifted(graph), scopes.name_scope(tracing.op_name(self.name)):
            if not self.built:
                self._build(shape)
                self.built = True

    def _settings(self) -> tuple[Any, ...]:
        """Return what a trace depends on, and a caller can change."""
        return self.trainable, getattr(self, "activation", None)

    def _build(self, shape: Any) -> None:
        pass

    def _call(self, x: Any, training: bool) -> Value:
        raise NotImplementedError

    def _children(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if isinstance(item, Variable)}


class _Weighted(Layer):
    def __init__(self, units: int, activation: _Activation, use_bias: bool, **options: Any) -> None:
        super().__init__(**options)
        self._units, self._use_bias = units, use_bias
        if not callable(activation):
            activation = by_name("activation", activation or "linear", _ACTIVATIONS)
        self.activation: Any = activation

    def _add_weights(self, window: Sequence[int], shape: Any, rank: int | None) -> None:
        if not shape or len(shape) < 2 or not shape[-1] or rank not in (None, len(shape)):
            raise InvalidArgumentError(
                f"expected an input of rank {rank or 'at least 2'} whose last size is known, got "
                f"the shape {format_shape(shape)}"
            )
        limit = math.sqrt(6 / (math.prod(window) * (shape[-1] + self._units)))  # Glorot's
        initial = ops.random.uniform([*window, shape[-1], self._units], -limit, limit)
        self.kernel = Variable(initial, name="kernel")
        self.bias = Variable(ops.zeros([self._units]), name="bias") if self._use_bias else None

    def _fitted(self, x: Value, rank: int) -> Value:
        width = self.kernel.shape[-2]  # type: ignore[index]
        return conform(x, TensorSpec([*[None] * (rank - 1), width]))

    def _finish(self, y: Value) -> Value:
        return self.activation(y if self.bias is None else ops.nn.bias_add(y, self.bias))

    def _children(self) -> dict[str, Any]:
        if not self.built:
            raise FailedPreconditionError(
                f"{self.name!r} has no weights before its first call; or give the model an Input"
            )
        return super()._children()


class Dense(_Weighted):
    """`activation(inputs @ kernel + bias)`, along the last dimension."""

    def __init__(
        self, units: int, activation: _Activation = None, use_bias: bool = True, **options: Any
    ) -> None:
        super().__init__(positive_integer("units", units, 2**31), activation, use_bias, **options)

    def _build(self, shape: Any) -> None:
        self._add_weights((), shape, None)

    def _call(self, x: Any, training: bool) -> Value:
        x = self._fitted(x, max(len(x.shape or ()), 2))
        return self._finish(ops.matmul(x, self.kernel))


def _pair(name: str, sizes: _Sizes) -> list[int]:
    both: Any = [sizes] * 2 if isinstance(sizes, numbers.Integral) else sizes
    if not isinstance(both, list | tuple) or len(both) != 2:
        raise InvalidArgumentError(f"{name} must be one integer or two, got {sizes!r}")
    return [positive_integer(name, size, 2**20) for size in both]


class _Window:
    """What convolution and pooling share."""

    def __init__(self, name: str, size: _Sizes, strides: _Sizes, padding: str) -> None:
        self.size, self.strides = _pair(name, size), _pair("strides", strides)
        self.padding = by_name("padding", str(padding).lower(), {"valid": "VALID", "same": "SAME"})

    def check(self, x: Any) -> Any:
        x = conform(x, TensorSpec([None] * 4))
        pairs = zip(x.shape[1:3], self.size, strict=True)
        if self.padding == "VALID" and any(n is not None and n < size for n, size in pairs):
            raise InvalidArgumentError(f"a window of {self.size} does not fit into {x.shape}")
        return x


class Conv2D(_Weighted):
    """A convolution over images of shape (count, height, width, channels)."""

    def __init__(
        self,
        filters: int,
        kernel_size: _Sizes,
        strides: _Sizes = 1,
        padding: str = "valid",
        *,
        activation: _Activation = None,
        use_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(
            positive_integer("filters", filters, 2**31), activation, use_bias, **options
        )
        self._window = _Window("kernel_size", kernel_size, strides, padding)

    def _build(self, shape: Any) -> None:
        self._add_weights(self._window.size, shape, 4)

    def _call(self, x: Any, training: bool) -> Value:
        window = self._window
        x = window.check(self._fitted(x, 4))
        return self._finish(ops.nn.conv2d(x, self.kernel, window.strides, window.padding))


class MaxPool2D(Layer):
    """The greatest value in each window. By default, the windows do not overlap."""

    def __init__(
        self,
        pool_size: _Sizes = 2,
        strides: _Sizes | None = None,
        padding: str = "valid",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        steps = pool_size if strides is None else strides
        self._window = _Window("pool_size", pool_size, steps, padding)

    def _call(self, x: Any, training: bool) -> Value:
        window = self._window
        return ops.nn.max_pool2d(window.check(x), window.size, window.strides, window.padding)


class Dropout(Layer):
    """In training, zero each value with the chance `rate`, and scale the others up."""

    def __init__(self, rate: float, *, seed: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._rate, self._seed = fraction("rate", rate), seed

    def _build(self, shape: Any) -> None:
        self.seed_state = new_seed(self._seed)

    def _call(self, x: Any, training: bool) -> Value:
        if not training or not self._rate:
            return x
        noise = raw.StatelessRandomUniform(ops.shape(x), self.seed_state.assign_add([0, 1]))
        return ops.where(with_shape(noise, x.shape) >= self._rate, x / (1 - self._rate), 0.0)


class Flatten(Layer):
    """Turn each example into a vector."""

    def _call(self, x: Any, training: bool) -> Value:
        if not x.shape:
            raise InvalidArgumentError(f"expected a batch, got the shape {format_shape(x.shape)}")
        if None not in x.shape[1:]:
            return ops.reshape(x, Tensor([-1, math.prod(x.shape[1:])], "int64"))
        sizes = ops.shape(x)
        return ops.reshape(x, [sizes[0], ops.reduce_prod(sizes[1:])])
