"""`load_op_library`: loads custom ops, and gives a Python function for each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tfcy._messages import NamedItems, list_names
from tfcy._tensorflow import op_libraries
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
    """Load a library of custom ops, or a pluggable device library, for the life of the process.

    Models that use its ops can be loaded afterwards. Loading a library again, or a copy of it, does
    no harm. A library is native code that runs as it loads, so load only those that you trust.

    Parameters
    ----------
    path : str or os.PathLike
        A shared library, a folder that is searched for them, or the name of an installed package
        such as 'tensorflow_text'. The package is searched, and not imported.

    Returns
    -------
    OpLibrary
        An object with a function for each op, named in snake case: `ZeroOut` is `zero_out`. Each
        takes the op's inputs, then its attributes, then `name`. The object's `op_defs` maps the
        registered names to `OpDef` messages.

    Raises
    ------
    NotFoundError
        If there is no such file or package, a folder has no op library, or a library that it needs
        is missing.
    InvalidArgumentError
        If the file is not a shared library, or registers no ops, kernels or devices.
    FailedPreconditionError
        If it was built for another version of TensorFlow, or was loaded before by other means, so
        that its ops cannot be listed.

    Examples
    --------
    With `examples/zero_out.cc` compiled into `build/zero_out.so`:

    >>> library = tfcy.load_op_library("build/zero_out.so")
    >>> "ZeroOut" in library.op_defs
    True
    >>> library.zero_out([5, 6, 7], keep=1).numpy().tolist()
    [0, 6, 0]
    """
    return OpLibrary(op_libraries.load(path))
