"""`Map`: an elementwise operation on up to three inputs of its own shape. Integers wrap around."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tfcy import dtypes
from tfcy._compiler.complaints import first_where
from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import (
    ANY_KERNELS,
    AxisMap,
    Primitive,
    aligned_axes,
    flushed,
    inputs_of,
    is_computed,
    look_up,
)
from tfcy._compiler.primitives.ends import ConstantValue, RoundedNumber
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.refusals import Invalid, Unsupported
from tfcy._compiler.steps import Step
from tfcy._compiler.values import (
    BOOL,
    FLOAT,
    FLOAT16,
    INT64,
    MAX_KNOWN,
    ONLY_MOVED,
    TYPE_NAMES,
    UINT64,
    DType,
    computing_dtype,
    dtype_named,
    is_half,
    is_static,
    object_array,
)
from tfcy._cpu.program import LIMITS, Kernels
from tfcy._ir import symbols
from tfcy._ir.constant import Array, Constant
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, floordiv, is_at_least, product

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "check")
_MAY_FAIL_ON_INTEGERS = ("check", "floordiv", "mod", "divide", "remainder", "power")
_DIVISIONS = ("floordiv", "mod", "divide", "remainder")
_BLOCK = 1 << 16  # the elements between two looks at the deadline, where NumPy has no function
_TRIGONOMETRY = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh")},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
}
# Rough cycles for one vector, where that is far above 1. They decide only what gets threads.
_OPERATION_CYCLES = {
    **dict.fromkeys(["divide", "sqrt"], 8),
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "erfc"], 20),
    **dict.fromkeys(["swish", "gelu", "tanh_gelu"], 12),
    **dict.fromkeys(["power", "remainder", "floordiv", "mod", "lgamma", *_TRIGONOMETRY], 200),
}


def _decide(holds: bool, fails: bool) -> bool | None:
    """Return what is certain about a comparison, or None."""
    if holds:
        return True
    return False if fails else None


def _equal(a: Dim, b: Dim) -> bool | None:
    return _decide(a == b, is_at_least(a, b + 1) or is_at_least(b, a + 1))


# The elementwise operations on known integers. Each gives None where it cannot tell the result.
_FOLDS: dict[str, Callable[..., Dim | None]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "abs": lambda a: symbols.maximum(a, -a),
    "maximum": symbols.maximum,
    "minimum": symbols.minimum,
    "floordiv": lambda a, b: symbols.floordiv(a, b) if is_at_least(b, 1) else None,
    "mod": lambda a, b: symbols.mod(a, b) if is_at_least(b, 1) else None,
    "equal": _equal,
    "not_equal": lambda a, b: None if (same := _equal(a, b)) is None else not same,
    "less": lambda a, b: _decide(is_at_least(b, a + 1), is_at_least(a, b)),
    "less_equal": lambda a, b: _decide(is_at_least(b, a), is_at_least(a, b + 1)),
    "and": lambda a, b: a & b if isinstance(a, int) and isinstance(b, int) else None,
    "or": lambda a, b: a | b if isinstance(a, int) and isinstance(b, int) else None,
    "select": lambda condition, a, b: a if condition else b,
    "check": lambda a: a or None,
    "to_i32": lambda a: a,
    "to_i64": lambda a: a,
}


def _divide(a: Array, b: Array) -> Any:
    """Divide, and for integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _clamp(a: Array, least: Array, most: Array) -> Any:
    """A bound that is NaN does nothing."""
    a = np.where(most < a, most, a)
    return np.where(a < least, least, a)


def _count_bits(a: Array) -> Any:
    bits = np.unpackbits(np.array(a[..., None], order="C").view(np.uint8), -1)
    return bits.sum(-1, a.dtype)


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # at a pole, or beyond the greatest double
        return math.inf


# These only move bits, so they keep denormals.
_MOVES: dict[str, Callable[..., Any]] = {
    "select": np.where,
    "negative": np.negative,
    "abs": np.abs,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "check": np.asarray,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "count_bits": _count_bits,
    "next_after": np.nextafter,
}
_EXACT: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("equal", "not_equal", "less", "less_equal")},
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "rint", "mod")},
    "divide": _divide,
    "clamp": _clamp,
    "snap": lambda a, offset, step: np.floor(a - offset + np.float32(0.5)) * step,
    "floordiv": np.floor_divide,
    "remainder": np.fmod,
    "relu": lambda a: np.where(a <= 0, a.dtype.type(0), a),
}
# Floats go through these as float64, so that they are rounded once.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh")},
    **_TRIGONOMETRY,
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "power": np.power,
}
_ONE_BY_ONE = {"erf": math.erf, "erfc": math.erfc, "lgamma": _log_gamma}


class Map(Primitive):
    operation: str  # as `kernels/operations.h` names it, without the dtype

    takes_empty = True

    @property
    def only_moves(self) -> bool:  # type: ignore[override]
        return self.operation == "select" or self.operation.startswith("as_")

    def may_fail(self, inputs: Sequence[Value]) -> bool:
        return self.operation in _MAY_FAIL_ON_INTEGERS and inputs[-1].dtype.kind != "f"

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return aligned_axes(inputs[position], shape)

    def checked_inputs(self, node: Node) -> Sequence[Value]:
        return node.inputs[-1:]

    def check(self, call: Call, node: Node) -> None:
        last = call.arrays[node.inputs[-1]]
        if self.operation == "check" and not last.all():
            raise Unsupported("the kernels assume what does not hold in this call")
        if last.dtype.kind not in "iu":
            return
        if self.operation in _DIVISIONS and not last.all():
            raise Invalid(f"Integer division by zero: {first_where('y', last, last == 0)}")
        if self.operation == "power" and last.min() < 0:
            culprit = first_where("y", last, last < 0)
            raise Invalid(f"Integers to negative integer powers are not allowed: {culprit}")

    def evaluate(self, call: Call, node: Node) -> Any:
        name, inputs = self.operation, inputs_of(call, node)
        dtype = node.output().dtype
        if name in _MOVES:
            return _MOVES[name](*inputs)
        if name.startswith("as_"):
            return inputs[0].view(dtype)
        if is_half(dtype) or is_half(inputs[0].dtype):
            return inputs[0].astype(dtype)
        inputs = list(map(flushed, inputs))
        if name.startswith("to_"):
            result = inputs[0]
        elif name in _ONE_BY_ONE:
            result = _one_by_one(call, _ONE_BY_ONE[name], inputs[0])
        elif name in _FUNCTIONS:
            wide = (x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs)
            result = _FUNCTIONS[name](*wide)
        elif name == "rint" and inputs[0].dtype.kind != "f":
            raise Unsupported("TensorFlow's releases differ in how they round integers")
        else:
            result = _EXACT[name](*inputs)
        return flushed(np.asarray(result).astype(dtype, copy=False))

    def lower(self, emitter: Emitter, node: Node) -> Layout | None:
        if node not in emitter.chains:
            return None  # it is computed in a register, by the last node of its chain
        chain, value = emitter.chains[node], node.output()
        result = emitter.new(value)
        words, inputs, cycles = write_chain(emitter.kernels, chain, 1)
        if not any(emitter.absorb(chain, x, result) for x in inputs):
            cost = floordiv(product(value.shape) * cycles, emitter.kernels.lanes)
            operands = [result, *(emitter.layouts[x] for x in inputs)]
            sources = list(dict.fromkeys(str(link.key) for link in chain))
            emitter.compute(Step("map", operands, len(value.shape), cost, words, sources=sources))
        return result


def _one_by_one(call: Call, function: Callable[[float], float], x: Array) -> Array:
    result, elements = np.empty(x.size, x.dtype), x.ravel()
    for start in range(0, x.size, _BLOCK):
        call.check_deadline()
        block = slice(start, start + _BLOCK)
        result[block] = list(map(function, elements[block].tolist()))
    return result.reshape(x.shape)


_shared_map = cache(Map)  # making a new one for each op would slow compiling down


def operation_of(node: Node) -> str:
    """Return the operation of a `Map`, or '' for any other primitive."""
    return node.primitive.operation if isinstance(node.primitive, Map) else ""


def apply(b: Building, operation: str, *operands: Value | float) -> Value:
    """Apply an operation with broadcasting. A number takes the dtype of the last value."""
    dtype = next(item.dtype for item in reversed(operands) if isinstance(item, Value))
    values = [x if isinstance(x, Value) else b.scalar(x, dtype) for x in operands]
    if operation.startswith(("to_", "as_")):
        dtype = dtype_named(operation[3:])
    elif (wide := computing_dtype(dtype)) != dtype:
        result = b.map(operation, *(b.cast(x, wide) if x.dtype == dtype else x for x in values))
        return result if operation in _COMPARISONS else b.cast(result, dtype)
    elif values[operation == "select"].dtype != dtype:
        raise Unsupported("its inputs differ in dtype")
    elif operation in _COMPARISONS:
        dtype = BOOL
    shape = b.broadcast_shape([value.shape for value in values])
    values = [b.broadcast(value, shape) for value in values]
    known = [value.known.flat for value in values if value.known is not None]
    if operation in _FOLDS and len(known) == len(values):
        items = [item for item in map(_FOLDS[operation], *known) if item is not None]
        if len(items) == product(shape):
            return b.from_known(object_array(items, shape), dtype)
    if is_computed(b, values[-1]):
        look_up(ANY_KERNELS.operations, operation, values[-1])
    return b.add(_shared_map(operation), values, dtype, shape)


def cast(b: Building, x: Value, dtype: DType) -> Value:
    """Convert as C does. A dtype that is only stored goes through its `computing_dtype`."""
    if dtype not in TYPE_NAMES:
        raise Unsupported(f"it gives {dtypes._name(dtype)}")
    if x.dtype == dtype:
        return x
    if dtype in ONLY_MOVED:
        raise Unsupported(f"it gives {dtypes._name(dtype)}")
    if (between := _on_the_way(x.dtype, dtype)) is not None:
        return b.cast(b.cast(x, between), dtype)
    if x.known is not None and is_static(items := x.known.ravel().tolist()):
        return b.constant(np.array(items, x.dtype).astype(dtype).reshape(x.known.shape))
    if computing_dtype(dtype) == x.dtype and (narrow := before_widening(x)).dtype == dtype:
        return narrow
    source = x.producer.primitive
    is_few_halves = (is_half(x.dtype) or is_half(dtype)) and is_at_least(
        MAX_KNOWN, product(x.shape)
    )
    if is_few_halves and isinstance(source, ConstantValue):  # Rules and rewrites read such numbers.
        with np.errstate(all="ignore"):
            array = source.constant.read().astype(dtype)
        if dtype == FLOAT and not x.shape:
            return b.add(_rounded_number(array.tobytes(), x.dtype), (), FLOAT, ())
        return b.constant(array)
    return b.map(f"to_{TYPE_NAMES[dtype]}", x)


def _on_the_way(source: DType, target: DType) -> DType | None:
    """Return a dtype to go through, unless one operation converts between these two."""
    wide_source, wide_target = computing_dtype(source), computing_dtype(target)
    if wide_source not in (source, target):
        return wide_source
    if wide_target not in (source, target):
        return wide_target
    others = {source, target} - {UINT64}
    return INT64 if len(others) == 1 and others.pop() == np.int32 else None


@lru_cache(1024)  # Equal numbers must be one primitive, so that the builder merges what uses them.
def _rounded_number(bits: bytes, half: DType) -> RoundedNumber:
    constant = Constant.from_array(np.frombuffer(bits, FLOAT).reshape(()))
    return RoundedNumber(constant, 2**-11 if half == FLOAT16 else 2**-8)


def before_widening(x: Value) -> Value:
    """Return the narrow value that `x` has been widened from, or else `x`."""
    if operation_of(x.producer).startswith("to_"):
        [source] = x.producer.inputs
        if computing_dtype(source.dtype) == x.dtype:
            return source
    return x


def check_within(b: Building, x: Value, limit: Dim) -> None:
    """Add a check that the integers in `x` are at least 0, and less than `limit`."""
    x = b.cast(x, computing_dtype(x.dtype))  # A narrow dtype may not hold the limit.
    is_below = b.map("less", x, b.scalar(limit, x.dtype))
    b.map("check", b.map("and", b.map("less_equal", 0, x), is_below))


class Instructions(NamedTuple):
    """A chain as the kernels read it, with the values that it takes from memory."""

    words: list[int]
    inputs: list[Value]  # they become the step's operands, from `first_operand` on
    cycles: int  # for one vector


def instruction(operation: int, target: int, sources: list[int]) -> list[int]:
    """Return the words of an `Instruction` of `kernels/elementwise.h`."""
    return [operation, target, len(sources), *sources, *[0] * (3 - len(sources))]


def write_chain(
    kernels: Kernels, chain: list[Node], first_operand: int, tile: Value | None = None
) -> Instructions:
    """Write a `Chain` of `kernels/elementwise.h`. `tile` is the input that an epilogue is given."""
    registers = {link.output(): number for number, link in enumerate(chain)}
    if tile is not None:
        registers[tile] = LIMITS["registers"]
    operands: dict[Value, int] = {}
    words = [len(chain)]
    cycles = 2
    for number, link in enumerate(chain):
        sources = []
        for x in link.inputs:
            if x in registers:
                sources.append(registers[x])
            else:  # an operand is written as the negative of its position
                operands.setdefault(x, len(operands) + first_operand)
                sources.append(-operands[x])
        name = operation_of(link)
        operation = kernels.operations[look_up(kernels.operations, name, link.inputs[-1])]
        words += instruction(operation, number, sources)
        cycles += _OPERATION_CYCLES.get(name, 2)
    return Instructions(words, list(operands), cycles)
