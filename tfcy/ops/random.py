"""Random tensors. With both `set_seed` and an op's `seed`, the values are TensorFlow's."""

from __future__ import annotations

import itertools
import numbers
import zlib
from typing import Any

from tfcy import dtypes
from tfcy import raw_ops as raw
from tfcy.building import scopes
from tfcy.building.values import Like, Value, convert_to_tensor
from tfcy.errors import InvalidArgumentError
from tfcy.ops import _array, math

__all__ = ["categorical", "normal", "set_seed", "shuffle", "truncated_normal", "uniform"]

_DEFAULT_SEED, _SEED_RANGE = 87654321, 2**31 - 1  # TensorFlow's
_global_seed: int | None = None
_own_streams = itertools.count(1)


def _checked(seed: object) -> int:
    if not isinstance(seed, numbers.Integral):
        raise InvalidArgumentError(f"seed: expected an integer or None, got {seed!r}")
    return int(seed) % _SEED_RANGE


def set_seed(seed: int | None) -> None:
    """Make the process's random ops repeatable from here on, except those already traced."""
    global _global_seed, _own_streams
    _global_seed, _own_streams = None if seed is None else _checked(seed), itertools.count(1)
    scopes.eager_context().forget_kernels()


def _seeds(own: int) -> tuple[int, int]:
    first = _DEFAULT_SEED if _global_seed is None else _global_seed
    return first, own or (0 if first else _SEED_RANGE)  # two zeros would mean no seed


def _stream_seeds(seed: int | None) -> tuple[int, int]:
    """Return the two seeds of something that has a random stream to itself."""
    if seed is None and _global_seed is None:
        return 0, 0
    return _seeds(next(_own_streams) if seed is None else _checked(seed))


def _draw(op: Any, inputs: list[Like], seed: int | None, **attrs: Any) -> Value:
    if seed is None and _global_seed is not None and scopes.graph_for(inputs) is None:
        # Each kernel goes on with its own stream, and no two kernels may share one.
        kinds = [getattr(item, "dtype", None) for item in inputs], attrs.get("dtype")
        first, second = _seeds(zlib.crc32(repr((op.__name__, kinds)).encode()) % _SEED_RANGE)
    else:
        first, second = _stream_seeds(seed)
    return op(*inputs, seed=first, seed2=second, **attrs)


def uniform(
    shape: Like,
    minval: Like = 0,
    maxval: Like = None,
    dtype: object = "float32",
    seed: int | None = None,
    name: str | None = None,
) -> Value:
    """Draw from `minval` to below `maxval`, which for floats is 1 by default."""
    dtype, shape = dtypes.as_dtype(dtype), _array.as_vector(shape)
    if dtype.kind in "iu" and maxval is None:
        raise InvalidArgumentError("random.uniform: integers need a maxval")
    with scopes.in_graph(scopes.graph_for([shape, minval, maxval])):
        low, high = (convert_to_tensor(x, dtype) for x in (minval, 1 if maxval is None else maxval))
        if dtype.kind in "iu":
            return _draw(raw.RandomUniformInt, [shape, low, high], seed, name=name)
        return math.add(
            _draw(raw.RandomUniform, [shape], seed, dtype=dtype) * (high - low), low, name
        )


def _scaled(
    op: Any,
    shape: Like,
    mean: Like,
    stddev: Like,
    dtype: object,
    seed: int | None,
    name: str | None,
) -> Value:
    with scopes.in_graph(scopes.graph_for([shape, mean, stddev])):
        values = _draw(op, [_array.as_vector(shape)], seed, dtype=dtypes.as_dtype(dtype))
        return math.add(values * stddev, mean, name)


def normal(
    shape: Like,
    mean: Like = 0.0,
    stddev: Like = 1.0,
    dtype: object = "float32",
    seed: int | None = None,
    name: str | None = None,
) -> Value:
    """Draw from a normal distribution."""
    return _scaled(raw.RandomStandardNormal, shape, mean, stddev, dtype, seed, name)


def truncated_normal(
    shape: Like,
    mean: Like = 0.0,
    stddev: Like = 1.0,
    dtype: object = "float32",
    seed: int | None = None,
    name: str | None = None,
) -> Value:
    """Draw from a normal distribution, within two `stddev` of the mean."""
    return _scaled(raw.TruncatedNormal, shape, mean, stddev, dtype, seed, name)


def shuffle(value: Like, seed: int | None = None, name: str | None = None) -> Value:
    """Put the rows in a random order."""
    return _draw(raw.RandomShuffle, [convert_to_tensor(value)], seed, name=name)


def categorical(
    logits: Like,
    num_samples: Like,
    dtype: object = "int64",
    seed: int | None = None,
    name: str | None = None,
) -> Value:
    """Draw class numbers for each row of scores."""
    inputs = [convert_to_tensor(logits), num_samples]
    return _draw(raw.Multinomial, inputs, seed, output_dtype=dtype, name=name)
