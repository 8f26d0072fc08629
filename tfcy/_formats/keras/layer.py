"""`Layer`, and the table of the functions that write each type of layer."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from tfcy import dtypes
from tfcy._formats.keras import graph, limits, ops
from tfcy._formats.keras.graph import DType, Tensor, Variable
from tfcy._ir.constant import Array
from tfcy.errors import DataLossError, OpError, UnimplementedError

EXPORT_ADVICE = "Export it as a SavedModel with keras.saving.load_model(path).export(folder)"
STRAY_ERRORS = TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError
"""What a value of the wrong type or size in a file makes Python raise."""
_Function = TypeVar("_Function", bound=Callable[..., Any])
_REQUIRED: Any = object()
_PACKAGES = ("keras", "tf_keras", "tensorflow")
_parameters = cache(inspect.signature)
# Arguments that only build or train a layer.
_WITHOUT_EFFECT = ("name", "trainable", "dtype", "seed", "batch_input_shape", "input_shape")
_WITHOUT_EFFECT_ENDINGS = ("_initializer", "_regularizer", "_constraint")


class LayerType(NamedTuple):
    function: Callable[..., Any]
    keeps_mask: bool
    differs_in_training: bool
    casts_inputs: bool


LAYER_TYPES: dict[str, LayerType] = {}


def layer_type(
    class_names: str,
    *,
    keeps_mask: bool = False,
    differs_in_training: bool = False,
    casts_inputs: bool = True,
) -> Callable[[_Function], _Function]:
    """Return a decorator for the function that writes some classes of layers, as in inference.

    It takes the `Layer`, and then the arguments of the class's `call`, by the same names. It gets
    `mask` only if the file records one, and finds its inputs' own masks on them.

    With `keeps_mask`, a result has the mask of the first input, unless the function gives it one.
    A layer that `differs_in_training` is refused where the file calls it with `training=True`.
    With `casts_inputs`, floats come in the layer's `dtype`.
    """

    def register(function: _Function) -> _Function:
        entry = LayerType(function, keeps_mask, differs_in_training, casts_inputs)
        LAYER_TYPES.update(dict.fromkeys(class_names.split(), entry))
        return function

    return register


@dataclass(eq=False)
class Weight:
    """A variable whose value is in the file, unless it is a state, which begins as zeros."""

    variable: Variable
    is_trainable: bool
    is_state: bool = False


@dataclass
class Origin:
    """What a layer may ask about its file."""

    version: tuple[int, ...]
    """That of the Keras which wrote it, as (2, 2, 4)."""
    is_tensorflows: bool
    """That Keras was `tf.keras` or a later one, and not the one with several back ends."""
    backend: str
    is_archive: bool
    """The weights are laid out as in a .keras or a .weights.h5 file, and not as in an .h5 file."""
    asset: Callable[[Layer], bytes | None]
    """Returns the file of words that is stored for a layer, if there is one."""
    arrays: Callable[[Layer], dict[str, Array]]
    """Returns what is stored for a layer that declares no weights, in the file's order."""
    call_count: int = 0


class Layer:
    """One layer of a model: its arguments, its weights and the layers inside it.

    Each call writes its ops again, on the same weights. An argument that no call reads is refused,
    so that nothing which could change the answer is ignored.
    """

    def __init__(self, description: Any, origin: Origin, parent: Layer | None = None) -> None:
        """`description` has a "class_name" and a "config", as Keras serializes a layer."""
        self.description, self.origin, self.parent = description, origin, parent
        self.kind: str = description["class_name"]
        self.config: dict[str, Any] = description["config"]
        if isinstance(self.config, list):  # that of a Sequential model before Keras 2.2.3
            name = description.get("name", "sequential")
            self.config = {"name": name, "layers": self.config}
        self.name: str = self.config.get("name") or description.get("name") or self.kind
        if not isinstance(self.kind, str) or not isinstance(self.name, str):
            raise DataLossError(f"{description!r:.200} describes no layer")
        self.is_called = self.is_training = False
        self.weights: dict[str, Weight] = {}
        """In the order in which Keras's layer adds them, which is that of their first use here."""
        self.parts: dict[str, Layer] = {}
        """The layers inside it, in Keras's order, by their names in a .keras file."""
        self._read = set(_WITHOUT_EFFECT)

    @property
    def version(self) -> tuple[int, ...]:
        return self.origin.version

    @property
    def is_trainable(self) -> bool:
        return bool(self.config.get("trainable", self.parent is None or self.parent.is_trainable))

    @property
    def dtype(self) -> DType:
        """The dtype that it computes in."""
        return _dtypes_of(self)[0]

    def __getitem__(self, key: str) -> Any:
        return self.get(key, _REQUIRED)

    def get(self, key: str, default: Any = None) -> Any:
        """Return an argument. Tuples come as lists."""
        self._read.add(key)
        if key not in self.config and default is _REQUIRED:
            raise DataLossError(f"{self} lacks its argument {key!r}")
        return self.config.get(key, default)

    def ignore(self, *keys: str) -> None:
        """Accept arguments that cannot change the answer."""
        self._read.update(keys)

    def choice(self, key: str, *allowed: Any) -> Any:
        """Return an argument that must have one of some values. The first is its default."""
        if (value := self.get(key, allowed[0])) not in allowed:
            self.refuse(f"tfcy does not know its {key}={value!r:.100}")
        return value

    def refuse(self, reason: str) -> NoReturn:
        raise UnimplementedError(f"{self} is refused: {reason}. {EXPORT_ADVICE}.")

    def __str__(self) -> str:
        return f"the layer {self.name!r:.200} ({self.kind:.100})"

    def weight(
        self,
        name: str,
        shape: Sequence[int],
        *,
        trainable: bool = True,
        dtype: Any = None,
        casts: bool = True,
    ) -> Tensor:
        """Return a weight. One of floats comes in the layer's `dtype`, if it `casts`.

        A function must first ask for its weights in the order in which Keras adds them.
        """
        if name not in self.weights:
            stored = _dtypes_of(self)[1] if dtype is None else dtypes.as_dtype(dtype)
            self.weights[name] = Weight(graph.variable(name, stored, tuple(shape)), trainable)
        value = self.weights[name].variable.value
        if value.shape != tuple(shape):
            raise ops.ShapeError(f"its calls need {name!r} as {value.shape} and as {tuple(shape)}")
        return ops.cast(value, self.dtype) if casts and is_float(value.dtype) else value

    def state(self, name: str, shape: Sequence[int]) -> Variable:
        """Return a variable that begins as zeros, and that `graph.assign` may change."""
        if name not in self.weights:
            if math.prod(shape) * self.dtype.itemsize > limits.MAX_STATE_BYTES:
                self.refuse(f"its state is above the limit of {limits.MAX_STATE_BYTES >> 30} GiB")
            variable = graph.variable(name, self.dtype, tuple(shape))
            self.weights[name] = Weight(variable, is_trainable=False, is_state=True)
        return self.weights[name].variable

    def part(self, key: str, description: Any) -> Layer:
        """Return a layer inside this one, which the file or the function describes."""
        if key not in self.parts:
            self.parts[key] = Layer(description, self.origin, self)
        return self.parts[key]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Write one call, and return its result: a tensor, or a list or a dict of them."""
        own = self.known_type()
        self._count_call()
        is_training = keywords.pop("training", None)
        self.is_training = bool(is_training or (self.parent and self.parent.is_training))
        if self.is_training and own.differs_in_training:
            self.refuse("the model calls it with training=True")
        keywords = {key: value for key, value in keywords.items() if value is not None}
        if isinstance(masks := keywords.get("mask"), list | tuple) and not any(masks):
            del keywords["mask"]
        try:
            _parameters(own.function).bind(self, *arguments, **keywords)
        except TypeError as error:
            self.refuse(f"tfcy does not know how it is called ({error})")
        with graph.named(self.name):
            if own.casts_inputs:
                arguments, keywords = map_tensors(self._cast, (arguments, keywords))
            try:
                result = own.function(self, *arguments, **keywords)
            except ops.ShapeError as error:
                raise DataLossError(f"{self} does not fit its inputs: {error}") from None
            except OpError:
                raise
            except STRAY_ERRORS as error:
                raise DataLossError(f"{self} has a malformed argument ({error!r:.200})") from error
        self.check_all_read()
        first = next(tensors_in((arguments, keywords)), None)
        if own.keeps_mask and first is not None:
            return map_tensors(lambda x: x.with_mask(x.mask or first.mask), result)
        return result

    def check_all_read(self) -> None:
        for key, value in self.config.items():
            if key not in self._read and not key.endswith(_WITHOUT_EFFECT_ENDINGS):
                self.refuse(f"tfcy does not know its argument {key}={value!r:.100}")

    def _count_call(self) -> None:
        self.is_called = True
        self.origin.call_count += 1
        if self.origin.call_count > limits.MAX_CALLS:
            raise DataLossError(f"it makes more than the limit of {limits.MAX_CALLS:,} calls")

    def known_type(self) -> LayerType:
        if self.kind == "Lambda":
            self.refuse("it holds Python's code, which tfcy never runs")
        package = (self.description.get("module") or "").partition(".")[0]
        is_built_in = package in _PACKAGES or not (
            package or self.description.get("registered_name")
        )
        if not is_built_in or self.kind not in LAYER_TYPES:
            self.refuse("it is a custom layer, or one that tfcy does not know")
        return LAYER_TYPES[self.kind]

    def _cast(self, x: Tensor) -> Tensor:
        return ops.cast(x, self.dtype) if is_float(x.dtype) and is_float(self.dtype) else x


def _dtypes_of(layer: Layer) -> tuple[DType, DType]:
    """Return the dtypes that a layer computes in and stores its weights in."""
    policy = layer.config.get("dtype")
    if policy is None:
        return _dtypes_of(layer.parent) if layer.parent else (np.dtype("float32"),) * 2
    name = policy["config"].get("name") if isinstance(policy, dict) else policy
    try:
        computed = dtypes.as_dtype(name.removeprefix("mixed_"))
    except (AttributeError, TypeError, ValueError):
        layer.refuse(f"tfcy does not know its dtype {policy!r:.200}")
    return computed, np.dtype("float32") if name.startswith("mixed_") else computed


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply a function to each tensor in nested lists, tuples and dicts."""
    if isinstance(value, list | tuple):
        return type(value)(map_tensors(function, item) for item in value)
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    return function(value) if isinstance(value, Tensor) else value


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)
