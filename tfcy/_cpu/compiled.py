"""What the compiler makes, as plain data: programs, and the recipes for their weights.

It refers to no graph and holds no large weight, so it is also what the cache stores.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from tfcy.specs import Shape


class Code(NamedTuple):
    """What a `Program` is made from."""

    formulas: bytes
    words: bytes
    updates: bytes
    counts: tuple[int, int, int, int, int]  # of inputs, weights, results, temporaries and slots
    chunk_formula: int


class Variable(NamedTuple):
    """A variable: the name of its op, and the identity that all of its ops share."""

    name: str
    identity: Hashable


class Table(NamedTuple):
    """A lookup table, which is named as a variable is."""

    name: str
    identity: Hashable


class LargeConstant(NamedTuple):
    """A constant whose elements stay with the model. `key` is that of its node."""

    key: Hashable


class Literal(NamedTuple):
    """A constant that comes with the program."""

    data: bytes | list[bytes]  # a list for strings


class Packing(NamedTuple):
    """How the `pack` kernel saw its source, from which that can be restored."""

    shape: tuple[int, ...]
    """The shape of the matrices."""
    views: list[tuple[tuple[int, ...] | None, tuple[int, ...]]]
    """The way back to the source: each view's order of axes, if any, and its input's shape."""


class Computed(NamedTuple):
    """What a program computes from the weights with the keys in `sources`."""

    code: Code
    sources: list[bytes]
    packing: Packing | None
    """Set if the result holds every element of its only source."""
    is_lossy: bool
    """The result stands for its source in lower precision."""


class Recipe(NamedTuple):
    """How to get one weight."""

    dtype: int
    shape: tuple[int, ...]
    origin: Variable | Table | LargeConstant | Literal | Computed


class StepSummary(NamedTuple):
    """One step of a program, as profiles and `explain()` show it."""

    kernel: str
    sources: list[str]
    """The names of the ops that it computes."""
    precision: str
    """That of the weights which it reads."""


class CompiledProgram(NamedTuple):
    """One program that computes a run's results."""

    code: Code
    recipes: dict[bytes, Recipe]
    """Each comes after its sources. Equal weights have equal keys in all of a model's programs."""
    weights: list[bytes]
    """The keys of the weights that the program itself reads."""
    expected: list[tuple[int, tuple[int | None, ...]]]
    """The position and the shape of each feed whose shape the program must check."""
    reads_scattered_rows: bool
    steps: dict[int, StepSummary]
    """The steps, by the position of their first words."""


class StateUse(NamedTuple):
    """The variables that programs take as their last feeds, and return as their last results."""

    fed: tuple[Hashable, ...] = ()
    """Their identities."""
    written: tuple[int, ...] = ()
    """The position in `fed` of each result's variable."""
    patched: tuple[int, ...] = ()
    """The same for the two further results of each patch: the values and the numbers of rows."""
    reads_weights: bool = False
    """The programs also read variables that are not fed, and that other runs write."""
    writes_floats: bool = False
    waste: str = ""
    """Describes a write that copies far more than it changes."""

    @property
    def writes(self) -> bool:
        return bool(self.written or self.patched)


class Compiled(NamedTuple):
    """What the compiler makes of one excerpt."""

    programs: list[CompiledProgram]
    """A call runs the first whose conditions it meets."""
    op_types: dict[str, str]
    result_shapes: list[Shape]
    state: StateUse = StateUse()

    def unset_resource(self, values: Mapping[Hashable, Any]) -> str:
        """Return, in words, a resource for which `values` has nothing that fits, or ''."""
        for program in self.programs:
            for _, shape, origin in program.recipes.values():
                if isinstance(origin, Table) and origin.identity not in values:
                    return f"the table {origin.name!r} is not simply filled"
                if not isinstance(origin, Variable):
                    continue
                if origin.identity not in values or values[origin.identity].shape != shape:
                    return f"the variable {origin.name!r} is not simply restored"
        return ""
