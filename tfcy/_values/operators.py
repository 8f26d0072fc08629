"""Python's operators on tensors, outputs and variables.

The ops that they stand for are several layers above. So the package's `__init__` sets
`implementations.load`, and the first use of an operator calls that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any


class _Implementations(dict[str, Callable[..., Any]]):
    load: Callable[[], Mapping[str, Callable[..., Any]]]

    def __missing__(self, name: str) -> Callable[..., Any]:
        self.update(self.load())
        return self[name]


implementations = _Implementations()


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: implementations[name](self)


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: implementations[name](self, other)


def _both_ways(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _binary(name), lambda self, other: implementations[name](other, self)


class Operand:
    """A value that ops take as it is, without a cast."""

    __slots__ = ()
    __array_priority__ = 100  # so that `array + operand` comes here too

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floordiv")
    __mod__, __rmod__ = _both_ways("floormod")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("and")
    __or__, __ror__ = _both_ways("or")
    __xor__, __rxor__ = _both_ways("xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("abs"), _unary("invert")
    __getitem__ = _binary("index")

    def __eq__(self, other: object, /) -> Any:
        return implementations["equal"](self, other)

    def __ne__(self, other: object, /) -> Any:
        return implementations["not_equal"](self, other)

    __hash__ = object.__hash__

    def __format__(self, spec: str, /) -> str:
        return format(self.__array__()[()], spec) if spec else str(self)  # type: ignore[attr-defined]

    def __iter__(self) -> Iterator[Any]:
        return implementations["rows"](self)  # type: ignore[no-any-return]
