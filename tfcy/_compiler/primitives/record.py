"""`Record`: what a frozen dataclass gives, for classes that must be quick to define.

A dataclass compiles its methods when it is defined. For all primitives that takes 10 ms, which
every start without a cache would pay.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_options: object) -> object:
        return lambda cls: cls


@dataclass_transform(frozen_default=True)
class Record:
    """An immutable object whose fields are the annotated names of its class, except a `ClassVar`.

    Two are equal if their classes and their fields are. A field has no default.
    """

    __match_args__: tuple[str, ...] = ()
    _key: tuple[object, ...]

    def __init_subclass__(cls) -> None:
        own = (name for name, kind in cls.__annotations__.items() if "ClassVar" not in str(kind))
        cls.__match_args__ = (*cls.__match_args__, *own)  # type: ignore[misc]

    def __init__(self, *values: object, **named: object) -> None:
        fields = self.__match_args__
        if named:
            values += tuple(named.pop(name) for name in fields[len(values) :] if name in named)
        if named or len(values) != len(fields):
            raise TypeError(f"{type(self).__name__} takes exactly the fields {[*fields]}")
        own = self.__dict__
        own["_key"] = type(self), *values
        if values:
            own.update(zip(fields, values, strict=True))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in self.__match_args__)
        return f"{type(self).__name__}({', '.join(fields)})"
