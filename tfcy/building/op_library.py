"""`load_op_library`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tfcy._libtf import op_libraries
from tfcy._messages import NamedItems, list_names
from tfcy.building.dispatch import OpFunction
from tfcy.building.op_signature import snake_case


class OpLibrary:
    """The ops of a library, each as an attribute in snake case."""

    def __init__(self, op_defs: Iterable[Any]) -> None:
        self._op_defs = NamedItems({op.name: op for op in op_defs}, "the library has no op")
        self._by_attribute = {snake_case(name): op for name, op in self._op_defs.items()}

    @property
    def op_defs(self) -> Mapping[str, Any]:
        """The `OpDef` of each op, by its registered name."""
        return self._op_defs

    def __getattr__(self, name: str) -> OpFunction:
        known = vars(self).get("_by_attribute", {})
        if name not in known:
            raise AttributeError(f"the library has no op {name!r}; it has {list_names(known)}")
        function = vars(self)[name] = OpFunction(known[name])
        return function

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._by_attribute})

    def __repr__(self) -> str:
        return f"<tfcy op library with {list_names(self._by_attribute)}>"


def load_op_library(path: op_libraries.Location) -> OpLibrary:
    """Load an op library or a pluggable device library, for the life of the process.

    `path` is a file, a folder, or the name of an installed package, which is not imported.
    """
    return OpLibrary(op_libraries.load(path))
