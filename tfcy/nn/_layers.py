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
from tfcy.building import bodies, scopes
from tfcy.building.op_signature import snake_case
from tfcy.building.values import Like, Value, conform, convert_to_tensor, is_kind, with_shape
from tfcy.building.variables import Variable
from tfcy.errors import FailedPreconditionError, InvalidArgumentError, _in_context
from tfcy.specs import TensorSpec, as_shape

_Sizes = int | Sequence[int]
_Activation = str | Callable[[Value], Value] | None
_IN_OPS_NN = "elu gelu leaky_relu log_softmax relu relu6 selu sigmoid silu softmax softplus tanh"
_ACTIVATIONS: dict[str, Any] = {name: getattr(ops.nn, name) for name in _IN_OPS_NN.split()}
_ACTIVATIONS |= {"linear": lambda x: x, "swish": ops.nn.silu}
build_lock = threading.RLock()


def by_name(kind: str, name: object, choices: Mapping[str, Any]) -> Any:
    """Return the choice of this name. `kind` is the argument's name, for the error."""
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
    """Return a variable with a key and a counter, for stateless random ops.

    Unlike the state of a random kernel, it goes into checkpoints.
    """
    key = ops.random.uniform([], 0, 2**62, "int64") if seed is None else ops.random._checked(seed)
    return Variable(ops.stack([ops.convert_to_tensor(key, "int64"), 0]), False, name="seed")


def Input(shape: Iterable[int | None], *, name: str | None = None) -> TensorSpec:
    """Describe a model's input, as the first item of a `Sequential`.

    The model can then make its weights at once, and not at its first call.

    Parameters
    ----------
    shape : iterable of int or None
        The shape of one example, without the batch's size. None stands for a size that varies.
    name : str, optional
        The name of the exported model's input, by default 'inputs'.

    Returns
    -------
    TensorSpec
        The spec of a float32 batch.

    Raises
    ------
    InvalidArgumentError
        If `shape` is not a shape.

    Examples
    --------
    >>> tfcy.nn.Input([28, 28, 1]).shape
    (None, 28, 28, 1)
    """
    if (known := as_shape(shape)) is None:
        raise InvalidArgumentError("Input needs a shape")
    return TensorSpec((None, *known), "float32", name)


class Layer:
    """The base of the layers. Each makes its weights at its first call, when it knows its input.

    Layers compute in float32. They cannot be pickled, and there are no custom layers: to compute
    something else, give a layer a function as its activation.

    Parameters
    ----------
    name : str, optional
        Its name in errors and in the names of its weights, by default its class's in snake case.
    trainable : bool, default True
        Whether training changes its weights.
    input_shape : iterable of int, optional
        The shape of one example. On a model's first layer, it takes the place of an `Input`.

    Attributes
    ----------
    name : str
        Its name.
    trainable : bool
        Set it to False to freeze the layer.
    built : bool
        Whether it has made its weights.

    Examples
    --------
    >>> layer = tfcy.nn.Dense(3)
    >>> layer.built
    False
    >>> layer(np.ones((5, 2))).shape
    (5, 3)
    >>> layer.built, layer.count_params()
    (True, 9)
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: Iterable[int] | None = None,
    ) -> None:
        self.name = name or snake_case(type(self).__name__)
        self.built = False
        self.trainable = trainable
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
        """Return the values of `weights`.

        Returns
        -------
        list of numpy.ndarray
            A copy of each.

        Raises
        ------
        FailedPreconditionError
            If the weights have not been made yet.
        """
        return [variable.numpy() for variable in self.weights]

    def set_weights(self, weights: Sequence[Like]) -> None:
        """Set all of `weights`, or raise and set none.

        Parameters
        ----------
        weights : sequence of array_like
            A value for each, as `get_weights` returns them here or in Keras.

        Raises
        ------
        InvalidArgumentError
            If their number or a shape does not fit.
        FailedPreconditionError
            If the weights have not been made yet.
        """
        own = self.weights
        if len(weights) != len(own):
            raise InvalidArgumentError(f"{self.name!r} has {len(own)} weights, got {len(weights)}")
        values = [variable._checked(value) for variable, value in zip(own, weights, strict=True)]
        for variable, value in zip(own, values, strict=True):
            variable.assign(value)

    def count_params(self) -> int:
        """Count the numbers in `weights`.

        Returns
        -------
        int
            The sum of their sizes.

        Raises
        ------
        FailedPreconditionError
            If the weights have not been made yet.
        """
        shapes: list[Any] = [variable.shape for variable in self.weights]
        return sum(map(math.prod, shapes))

    def __call__(self, inputs: Like, training: bool = False) -> Value:
        """Apply it to a batch. The first call makes its weights.

        Parameters
        ----------
        inputs : array_like, Tensor or Output
            The batch, which is cast to float32.
        training : bool, default False
            Whether to behave as in training, which turns `Dropout` on.

        Returns
        -------
        Tensor or Output
            The result, which is an `Output` in a graph or a function.

        Raises
        ------
        InvalidArgumentError
            If the shape of `inputs` does not fit, or they are not real numbers.
        """
        try:
            graph = scopes.graph_for([inputs])
            with scopes.in_graph(graph):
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
        """Make the weights outside any trace: in the enclosing plain graph, or else eagerly."""
        while graph is not None and graph._is_traced:
            graph = graph.outer
        with build_lock, scopes.lifted(graph), scopes.name_scope(bodies.op_name(self.name)):
            if not self.built:
                self._build(shape)
                self.built = True

    def _settings(self) -> tuple[Any, ...]:
        """Return the attributes that a trace depends on and that a caller can change."""
        return self.trainable, getattr(self, "activation", None)

    def _build(self, shape: Any) -> None:
        """Make the variables for inputs of this shape, if the layer has any."""

    def _call(self, x: Any, training: bool) -> Value:
        raise NotImplementedError

    def _children(self) -> dict[str, Any]:
        """Return what a checkpoint saves of it, by name."""
        return {name: item for name, item in vars(self).items() if isinstance(item, Variable)}


class _Weighted(Layer):
    """The base of the layers with a kernel, a bias and an activation."""

    def __init__(self, units: int, activation: _Activation, use_bias: bool, **options: Any) -> None:
        super().__init__(**options)
        self._units = units
        self._use_bias = use_bias
        if not callable(activation):
            activation = by_name("activation", activation or "linear", _ACTIVATIONS)
        self.activation: Any = activation

    def _add_weights(self, window: Sequence[int], shape: Any, rank: int | None) -> None:
        """Make the kernel and the bias for an input of `shape`, which must have `rank` if given."""
        if not shape or len(shape) < 2 or not shape[-1] or rank not in (None, len(shape)):
            raise InvalidArgumentError(
                f"expected an input of rank {rank or 'at least 2'} whose last size is known, got "
                f"the shape {format_shape(shape)}"
            )
        limit = math.sqrt(6 / (math.prod(window) * (shape[-1] + self._units)))  # Glorot's
        initial = ops.random.uniform([*window, shape[-1], self._units], -limit, limit)
        self.kernel = Variable(initial, name="kernel")
        self.bias = Variable(ops.zeros([self._units]), name="bias") if self._use_bias else None

    def _checked_input(self, x: Value, rank: int) -> Value:
        width = self.kernel.shape[-2]  # type: ignore[index]
        return conform(x, TensorSpec([*[None] * (rank - 1), width]))

    def _add_bias_and_activate(self, y: Value) -> Value:
        return self.activation(y if self.bias is None else ops.nn.bias_add(y, self.bias))

    def _children(self) -> dict[str, Any]:
        if not self.built:
            raise FailedPreconditionError(
                f"{self.name!r} has no weights before its first call; or give the model an Input"
            )
        return super()._children()


class Dense(_Weighted):
    """A fully connected layer: `activation(inputs @ kernel + bias)`, along the last dimension.

    Parameters
    ----------
    units : int
        The last size of the output.
    activation : str or callable, optional
        A function of ops, or one of 'elu', 'gelu', 'leaky_relu', 'linear', 'log_softmax', 'relu',
        'relu6', 'selu', 'sigmoid', 'silu', 'softmax', 'softplus', 'swish' and 'tanh'. By default
        there is none.
    use_bias : bool, default True
        Whether to add a bias.
    **options
        `name`, `trainable` and `input_shape`, as for `Layer`.

    Attributes
    ----------
    kernel : Variable
        The weights, of shape (last size of the input, units). They start Glorot-uniform.
    bias : Variable or None
        The bias, which starts at zero.
    activation : callable
        The activation.

    Raises
    ------
    InvalidArgumentError
        If `units` is not a positive integer, or the activation is not known.

    Examples
    --------
    >>> model = tfcy.nn.Sequential([tfcy.nn.Dense(1, "relu", input_shape=[2])])
    >>> model.set_weights([[[1], [-1]], [0.5]])
    >>> model([[3, 1], [1, 3]]).numpy().tolist()
    [[2.5], [0.0]]
    """

    def __init__(
        self, units: int, activation: _Activation = None, use_bias: bool = True, **options: Any
    ) -> None:
        super().__init__(positive_integer("units", units, 2**31), activation, use_bias, **options)

    def _build(self, shape: Any) -> None:
        self._add_weights((), shape, None)

    def _call(self, x: Any, training: bool) -> Value:
        x = self._checked_input(x, max(len(x.shape or ()), 2))
        return self._add_bias_and_activate(ops.matmul(x, self.kernel))


def _pair(name: str, sizes: _Sizes) -> list[int]:
    both: Any = [sizes] * 2 if isinstance(sizes, numbers.Integral) else sizes
    if not isinstance(both, list | tuple) or len(both) != 2:
        raise InvalidArgumentError(f"{name} must be one integer or two, got {sizes!r}")
    return [positive_integer(name, size, 2**20) for size in both]


class _Window:
    """The size, strides and padding of a convolution or a pooling."""

    def __init__(self, name: str, size: _Sizes, strides: _Sizes, padding: str) -> None:
        self.size, self.strides = _pair(name, size), _pair("strides", strides)
        self.padding = by_name("padding", str(padding).lower(), {"valid": "VALID", "same": "SAME"})

    def check(self, x: Any) -> Any:
        """Return `x`, after checking that it is a batch of images that the window fits into."""
        x = conform(x, TensorSpec([None] * 4))
        pairs = zip(x.shape[1:3], self.size, strict=True)
        if self.padding == "VALID" and any(n is not None and n < size for n, size in pairs):
            raise InvalidArgumentError(f"a window of {self.size} does not fit into {x.shape}")
        return x


class Conv2D(_Weighted):
    """A convolution over images of shape (count, height, width, channels).

    Parameters
    ----------
    filters : int
        The number of output channels.
    kernel_size : int or pair of int
        The height and the width of the window.
    strides : int or pair of int, default 1
        The steps between windows, down and across.
    padding : {'valid', 'same'}, default 'valid'
        'valid' uses only windows that fit. 'same' pads with zeros, so that strides of 1 keep the
        size.
    activation : str or callable, optional
        As for `Dense`.
    use_bias : bool, default True
        Whether to add a bias.
    **options
        `name`, `trainable` and `input_shape`, as for `Layer`.

    Attributes
    ----------
    kernel : Variable
        The weights, of shape (height, width, channels, filters). They start Glorot-uniform.
    bias : Variable or None
        The bias, which starts at zero.
    activation : callable
        The activation.

    Raises
    ------
    InvalidArgumentError
        If a size is not a positive integer, or the padding or the activation is not known.

    Examples
    --------
    >>> layer = tfcy.nn.Conv2D(4, 3, activation="relu")
    >>> layer(np.ones((1, 8, 8, 1))).shape, layer.kernel.shape
    ((1, 6, 6, 4), (3, 3, 1, 4))
    """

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
        x = window.check(self._checked_input(x, 4))
        return self._add_bias_and_activate(
            ops.nn.conv2d(x, self.kernel, window.strides, window.padding)
        )


class MaxPool2D(Layer):
    """The greatest value in each window of images of shape (count, height, width, channels).

    Parameters
    ----------
    pool_size : int or pair of int, default 2
        The height and the width of the window.
    strides : int or pair of int, optional
        The steps between windows. By default they are `pool_size`, so the windows do not overlap.
    padding : {'valid', 'same'}, default 'valid'
        'valid' uses only windows that fit, and 'same' also those that reach over the edge.
    **options
        `name`, `trainable` and `input_shape`, as for `Layer`.

    Raises
    ------
    InvalidArgumentError
        If a size is not a positive integer, or the padding is not known.

    Examples
    --------
    >>> image = np.arange(16).reshape(1, 4, 4, 1)
    >>> tfcy.nn.MaxPool2D()(image).numpy()[0, :, :, 0].tolist()
    [[5.0, 7.0], [13.0, 15.0]]
    """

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
    """In training, set values to zero at random, and scale the others up to keep the mean.

    Outside training, it returns its input.

    Parameters
    ----------
    rate : float
        The probability that a value becomes zero, from 0 to below 1.
    seed : int, optional
        The seed. By default one is drawn, which `ops.random.set_seed` makes repeatable.
    **options
        `name`, `trainable` and `input_shape`, as for `Layer`.

    Attributes
    ----------
    seed_state : Variable
        Its random state, which checkpoints save.

    Raises
    ------
    InvalidArgumentError
        If `rate` is out of range.

    Examples
    --------
    >>> layer = tfcy.nn.Dropout(0.5, seed=1)
    >>> np.unique(layer(np.ones((1, 100)), training=True)).tolist()
    [0.0, 2.0]
    >>> np.unique(layer(np.ones((1, 100)))).tolist()
    [1.0]
    """

    def __init__(self, rate: float, *, seed: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._rate = fraction("rate", rate)
        self._seed = seed

    def _build(self, shape: Any) -> None:
        self.seed_state = new_seed(self._seed)

    def _call(self, x: Any, training: bool) -> Value:
        if not training or not self._rate:
            return x
        # `ops.nn.dropout` keeps its random state in a kernel, where no checkpoint can save it.
        noise = raw.StatelessRandomUniform(ops.shape(x), self.seed_state.assign_add([0, 1]))
        return ops.where(with_shape(noise, x.shape) >= self._rate, x / (1 - self._rate), 0.0)


class Flatten(Layer):
    """Turn each example of a batch into a vector.

    Parameters
    ----------
    name, trainable, input_shape : optional
        As for `Layer`.

    Examples
    --------
    >>> tfcy.nn.Flatten()(np.ones((2, 3, 4))).shape
    (2, 12)
    """

    def _call(self, x: Any, training: bool) -> Value:
        if not x.shape:
            raise InvalidArgumentError(f"expected a batch, got the shape {format_shape(x.shape)}")
        if None not in x.shape[1:]:
            return ops.reshape(x, Tensor([-1, math.prod(x.shape[1:])], "int64"))
        sizes = ops.shape(x)
        return ops.reshape(x, [sizes[0], ops.reduce_prod(sizes[1:])])
