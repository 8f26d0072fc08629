"""`Variable` and `Asset`: the state that functions capture."""

from __future__ import annotations

import os
import weakref
from typing import Any

import numpy as np

from tfcy import dtypes, protos, specs
from tfcy import raw_ops as raw
from tfcy._formats import sources
from tfcy._ir.passes.scoping import ANONYMOUS
from tfcy._messages import format_shape
from tfcy._tensor import Tensor
from tfcy._tensorflow import runtime
from tfcy.building import scopes
from tfcy.building.bound_op import add_constant
from tfcy.building.dispatch import Readable
from tfcy.building.values import Like, Value, convert_to_tensor, with_shape
from tfcy.errors import InvalidArgumentError, NotFoundError, _in_context
from tfcy.graph import Operation, Output
from tfcy.models.definition import ASSET_MARK

_by_handle: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()


def owner_of(handle: object) -> Variable | None:
    """Return the eager variable that has this handle, if there is one."""
    return _by_handle.get(id(handle))


class Variable(Readable):
    """A tensor that can change. Ops and Python's operators take it as they take a tensor.

    A `tfcy.function` that uses a variable sees its present value at each call, and `tfcy.save`
    saves it. A variable that is made under `graph.as_default()` belongs to that graph, and each
    session has to run its `initializer`.

    Parameters
    ----------
    initial_value : array_like or callable
        The first value, or a function without arguments that returns it. It fixes the shape and the
        dtype. Python's integers become int32, and its floats float32.
    trainable : bool, default True
        Whether optimizers change it when they are given no list of variables.
    name : str, optional
        Its name, by default 'Variable'. The present name scope is put before it.
    dtype : dtype-like, optional
        The dtype to convert `initial_value` to.

    Attributes
    ----------
    name : str
        Its full name.
    shape : tuple or None
        Its shape.
    dtype : numpy.dtype
        Its dtype.
    trainable : bool
        As given.
    handle : object
        The resource that raw ops such as `ReadVariableOp` take.
    initializer : Operation or None
        In a graph, the op that assigns the initial value.

    Raises
    ------
    InvalidArgumentError
        If it is made while a function is traced, or the value does not convert to a tensor of
        numbers, bools or strings.

    Examples
    --------
    >>> total = tfcy.Variable([1.0, 2.0])
    >>> add = tfcy.function(lambda x: total.assign_add(x))
    >>> _ = add(np.float32([10, 20]))
    >>> (total * 2).numpy()
    array([22., 44.], dtype=float32)

    In a graph, each session has its own value:

    >>> with tfcy.Graph().as_default() as graph:
    ...     count = tfcy.Variable(0)
    ...     increment = count.assign_add(1)
    >>> with tfcy.Session(graph) as session:
    ...     session.run(count.initializer)
    ...     [int(session.run(increment)) for _ in range(3)]
    [1, 2, 3]
    """

    __module__ = "tfcy"  # for pickles

    def __init__(
        self,
        initial_value: Like,
        trainable: bool = True,
        *,
        name: str | None = None,
        dtype: object = None,
    ) -> None:
        runtime.load_for("tfcy.Variable")
        self._graph = graph = scopes.graph_for([initial_value])
        if graph is not None and graph._is_traced:
            raise InvalidArgumentError(
                "a Variable cannot be made while a function is traced, since the function's Python "
                "code runs only once; make it outside"
            )
        with scopes.in_graph(graph), scopes.control_dependencies(None):
            value = initial_value() if callable(initial_value) else initial_value
            value = convert_to_tensor(value, dtype)
            if value.dtype in (dtypes.resource, dtypes.variant):
                raise InvalidArgumentError("a Variable cannot hold a resource or a variant")
            self.dtype: np.dtype[Any] = value.dtype
            self.shape: specs.Shape = value.shape
            self.trainable = trainable
            self.handle = raw.VarHandleOp(
                dtype=self.dtype,
                shape=self.shape,
                shared_name=ANONYMOUS if graph is None else os.urandom(16).hex(),
                name=name or "Variable",
            )
            self.initializer: Operation | None = raw.AssignVariableOp(self.handle, value)
        if graph is None:
            self.name = scopes.current.get().prefix + (name or "Variable")
            _by_handle[id(self.handle)] = self
            return
        self.name = self.handle.op.name
        with scopes.control_dependencies(None):
            self._snapshot = self.read_value()
        for collection in self._collections():
            graph.add_to_collection(collection, self)

    def read_value(self) -> Value:
        """Return the value as it is now. Later assignments do not change the result.

        Returns
        -------
        Tensor or Output
            The value, which is an `Output` in a graph or a function.
        """
        return with_shape(raw.ReadVariableOp(self.handle, self.dtype), self.shape)

    def numpy(self) -> np.ndarray[Any, Any]:
        """Return the present value as an array.

        Returns
        -------
        numpy.ndarray
            The value. Later assignments do not change it.

        Raises
        ------
        InvalidArgumentError
            If the variable belongs to a graph, or a graph is being built. Use `read_value` there.
        """
        if scopes.graph_for([self]) is not None:
            raise InvalidArgumentError(
                f"the variable {self.name!r} has no value while a graph is built; use read_value()"
            )
        return raw.ReadVariableOp(self.handle, self.dtype).numpy()

    def assign(self, value: Like) -> Variable | Output:
        """Replace the value.

        Parameters
        ----------
        value : array_like
            The new value, which has the variable's shape.

        Returns
        -------
        Variable or Output
            The variable itself. In a graph or a function, its new value, to fetch or to wait for.

        Raises
        ------
        InvalidArgumentError
            If the shape or the dtype does not fit.

        Examples
        --------
        >>> tfcy.Variable([1, 2]).assign([3, 4]).numpy()
        array([3, 4], dtype=int32)
        """
        checked = self._checked(value)
        return self._value_after(
            raw.AssignVariableOp(self, checked, self._has_static_shape(), dtype=self.dtype)
        )

    def assign_add(self, delta: Like) -> Variable | Output:
        """Add to the value.

        Parameters
        ----------
        delta : array_like
            What to add. It has the variable's shape, and is not broadcast.

        Returns
        -------
        Variable or Output
            As for `assign`.

        Raises
        ------
        InvalidArgumentError
            If the shape or the dtype does not fit.
        """
        return self._value_after(
            raw.AssignAddVariableOp(self, self._checked(delta), dtype=self.dtype)
        )

    def assign_sub(self, delta: Like) -> Variable | Output:
        """Subtract from the value.

        Parameters
        ----------
        delta : array_like
            What to subtract. It has the variable's shape, and is not broadcast.

        Returns
        -------
        Variable or Output
            As for `assign`.

        Raises
        ------
        InvalidArgumentError
            If the shape or the dtype does not fit.
        """
        return self._value_after(
            raw.AssignSubVariableOp(self, self._checked(delta), dtype=self.dtype)
        )

    def scatter_update(self, indices: Like, updates: Like) -> Variable | Output:
        """Replace some rows.

        Parameters
        ----------
        indices : array_like of int
            The positions of the rows along the first dimension.
        updates : array_like
            A new row for each index.

        Returns
        -------
        Variable or Output
            As for `assign`.

        Raises
        ------
        InvalidArgumentError
            If an index is out of range, or `updates` does not fit.

        Examples
        --------
        >>> tfcy.Variable([0, 0, 0]).scatter_update([2, 0], [7, 8]).numpy()
        array([8, 0, 7], dtype=int32)
        """
        return self._value_after(
            raw.ResourceScatterUpdate(self, indices, updates, dtype=self.dtype)
        )

    def scatter_add(self, indices: Like, updates: Like) -> Variable | Output:
        """Add to some rows.

        Parameters
        ----------
        indices : array_like of int
            The positions of the rows. A row that is named twice gets both updates.
        updates : array_like
            A row to add for each index.

        Returns
        -------
        Variable or Output
            As for `assign`.

        Raises
        ------
        InvalidArgumentError
            If an index is out of range, or `updates` does not fit.
        """
        return self._value_after(raw.ResourceScatterAdd(self, indices, updates, dtype=self.dtype))

    def scatter_sub(self, indices: Like, updates: Like) -> Variable | Output:
        """Subtract from some rows.

        Parameters
        ----------
        indices : array_like of int
            The positions of the rows. A row that is named twice gets both updates.
        updates : array_like
            A row to subtract for each index.

        Returns
        -------
        Variable or Output
            As for `assign`.

        Raises
        ------
        InvalidArgumentError
            If an index is out of range, or `updates` does not fit.
        """
        return self._value_after(raw.ResourceScatterSub(self, indices, updates, dtype=self.dtype))

    # `v += 1` would only rebind the name, and leave the variable as it was.
    def __iadd__(self, other: Any) -> Any:
        raise InvalidArgumentError("use assign, assign_add or assign_sub to change a Variable")

    __isub__ = __imul__ = __itruediv__ = __iadd__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"name": self.name}
        return Variable, (Tensor(self.numpy(), self.dtype), self.trainable), state

    def __repr__(self) -> str:
        return (
            f"<tfcy.Variable {self.name!r} shape={format_shape(self.shape)} "
            f"dtype={dtypes._name(self.dtype)}>"
        )

    def _collections(self) -> list[str]:
        """Return the names of the graph collections that list it."""
        return ["variables", "trainable_variables"] if self.trainable else ["variables"]

    def _has_static_shape(self) -> bool:
        return self.shape is not None and None not in self.shape

    def _checked(self, value: Like) -> Value:
        """Convert a value to the variable's dtype, and check its shape."""
        try:
            with scopes.in_graph(scopes.graph_for([self, value])):
                converted = convert_to_tensor(value, self.dtype)
            specs.TensorSpec(self.shape, self.dtype).check(converted)
        except InvalidArgumentError as error:
            raise _in_context(error, f"variable {self.name!r}") from None
        return converted

    def _value_after(self, update: Operation | None) -> Any:
        """Return the value after the op `update`, or the variable if the update has run eagerly."""
        if update is None:
            return self
        with scopes.control_dependencies([update]):
            return self.read_value()


class Asset(Readable):
    """The path of a file or a folder that `tfcy.save` copies into the SavedModel.

    Ops take it as a scalar string. In the loaded model, that string is the path of the copy.

    Parameters
    ----------
    path : str or os.PathLike
        An existing file or folder.

    Attributes
    ----------
    asset_path : pathlib.Path
        The absolute path.
    dtype : numpy.dtype
        Always `tfcy.dtypes.string`.
    shape : tuple
        Always `()`.
    handle : None
        An asset is not a resource, so it has none.

    Raises
    ------
    NotFoundError
        If `path` does not exist.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("labels.txt").write_text("cat dog")
    >>> labels = tfcy.Asset("labels.txt")
    >>> tfcy.save(tfcy.function(lambda: tfcy.ops.io.read_file(labels)), "labeller")
    >>> Path("labels.txt").unlink()
    >>> with tfcy.load("labeller") as model:
    ...     model()["output_0"].item()
    b'cat dog'
    """

    dtype, shape = dtypes.string, ()

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.asset_path = sources.as_path(path)
        if not self.asset_path.exists():
            raise NotFoundError(f"the asset {str(self.asset_path)!r} does not exist")

    def read_value(self) -> Value:
        """Return the path as a scalar string.

        Returns
        -------
        Tensor or Output
            The path, which is an `Output` in a graph or a function.
        """
        path = Tensor(bytes(self.asset_path))
        graph = scopes.graph_for(())
        if graph is None:
            return path
        mark = {ASSET_MARK: protos.AttrValue(b=True).SerializeToString()}
        return add_constant(graph, path, "asset", **mark)

    def __repr__(self) -> str:
        return f"<tfcy.Asset {str(self.asset_path)!r}>"
