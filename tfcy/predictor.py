"""`Predictor`: a model for batch jobs, which travels to other processes as a description."""

from __future__ import annotations

import inspect
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfcy._formats import sources
from tfcy._libtf import op_libraries as _op_libraries
from tfcy._messages import list_names
from tfcy._values import columns as _columns
from tfcy._values.convert import as_array
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.models.loader import load, portable
from tfcy.models.signature import Signature
from tfcy.session import Session
from tfcy.specs import TensorSpec

Array = np.ndarray[Any, Any]


class _Slot:
    """The model of one predictor and of all its copies in this process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.signature: Signature | None = None


_slots_lock = threading.Lock()
_slots: weakref.WeakValueDictionary[str, _Slot] = weakref.WeakValueDictionary()
# Spark and process pools unpickle a new copy for each task, after the last one has gone.
_recently_unpickled: deque[_Slot] = deque(maxlen=8)


class Predictor:
    """Takes a dict of columns, or a table, and returns a dict of the outputs and the kept columns.

    It pickles as its arguments, and loads the model in each process on first use. `outputs` selects
    some outputs. `keep` names the columns to pass through: by default all that are no inputs. The
    other arguments are those of `tfcy.load`.
    """

    __module__ = "tfcy"  # a pickle names it, and must outlive the private layout

    def __init__(
        self,
        path: str | os.PathLike[str],
        signature: str | None = None,
        *,
        outputs: Iterable[str] | None = None,
        keep: Iterable[str] | None = None,
        tags: str | Iterable[str] | None = None,
        op_libraries: _op_libraries.Location | Iterable[_op_libraries.Location] = (),
        freeze: bool = False,
        **session_options: Any,
    ) -> None:
        inspect.signature(Session).bind(None, **session_options)  # now, and not in a worker
        self._state: dict[str, Any] = {
            "id": os.urandom(16).hex(),  # a new predictor sees what is at the path now
            "path": str(sources.pin(path)),
            "signature": signature,
            "outputs": _listed(outputs),
            "keep": _listed(keep),
            "options": {
                "tags": _listed(tags),
                "op_libraries": _op_libraries.portable(op_libraries or ()),
                "freeze": freeze,
                **portable(session_options),
            },
        }
        with _slots_lock:
            self._slot = _slots[self._state["id"]] = _Slot()

    def __getstate__(self) -> dict[str, Any]:
        return self._state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._state = state
        with _slots_lock:
            self._slot = _slots.setdefault(state["id"], _Slot())
            if self._slot in _recently_unpickled:
                _recently_unpickled.remove(self._slot)
            _recently_unpickled.append(self._slot)

    @property
    def signature(self) -> Signature:
        """The signature that it calls. This loads the model."""
        with self._slot.lock:
            if self._slot.signature is None:
                self._slot.signature = self._load()
            return self._slot.signature

    def __call__(self, batch: Any) -> dict[str, Any]:
        signature = self.signature
        names = list(batch) if isinstance(batch, Mapping) else _columns.column_names(batch)
        if names is None:
            raise InvalidArgumentError(
                f"expected a dict of columns or a table, got {type(batch).__name__}"
            )
        specs, keep = signature.inputs, self._state["keep"]
        if keep is None:
            keep = [name for name in names if name not in specs]
        if clashing := [name for name in keep if name in signature.outputs]:
            raise InvalidArgumentError(
                f"the column {list_names(clashing)} has the name of an output; rename it, or "
                "leave it out of `keep`"
            )
        if not names and specs:  # how Ray passes an empty block
            return _no_rows(signature)
        optional = {*signature._defaults, *signature._aliases, *signature._plan.computed_defaults}
        optional.update(first for key, first in signature._aliases.items() if key in names)
        required = [key for key in specs if key not in optional]
        if missing := [name for name in (*required, *keep) if name not in names]:
            raise InvalidArgumentError(
                f"the batch has no column {list_names(missing)}; it has {list_names(names)}"
            )
        inputs = {key: _read(key, batch[key], spec) for key, spec in specs.items() if key in names}
        kept = {name: batch[name] for name in keep}
        batched = {k: v for k, v in inputs.items() if (specs[k].shape or (0,))[0] is None}
        _check_rows({**kept, **batched})
        outputs = _run(signature, inputs)
        if kept:
            _check_rows({**kept, **outputs})
        return {**kept, **outputs}

    def call_arrow(self, batch: Any) -> Any:
        """Return the result as an Arrow record batch, with a list level for each dimension."""
        import pyarrow

        def convert(column: Any) -> Any:
            if isinstance(column, pyarrow.ChunkedArray):
                return column.combine_chunks()
            if not isinstance(column, np.ndarray):
                return column
            kind = pyarrow.binary() if column.dtype == object and not column.size else None
            nested = pyarrow.array(column.reshape(-1), kind)
            for axis in range(column.ndim - 1, 0, -1):
                offsets = np.arange(math.prod(column.shape[:axis]) + 1) * column.shape[axis]
                nested = pyarrow.ListArray.from_arrays(offsets, nested)
            return nested

        return pyarrow.record_batch({name: convert(item) for name, item in self(batch).items()})

    def __repr__(self) -> str:
        return f"<tfcy.Predictor {self._state['path']!r}>"

    def _load(self) -> Signature:
        options = dict(self._state["options"])
        threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        if threads.isascii() and threads.isdigit() and "config" not in options:
            for name in ("intra_op_threads", "inter_op_threads"):
                options.setdefault(name, int(threads))
        model, name = load(self._state["path"], **options), self._state["signature"]
        signature = model.default_signature if name is None else model.signatures[name]
        outputs = self._state["outputs"]
        return signature if outputs is None else signature.select(*outputs)


def _listed(names: str | Iterable[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def _read(key: str, column: Any, spec: TensorSpec) -> Any:
    if type(spec) is not TensorSpec or spec.shape == () or hasattr(column, "row_splits"):
        return column
    if hasattr(column, "dense_shape"):
        return column
    try:
        array = as_array(column, spec.dtype)
    except InvalidArgumentError as error:
        raise _in_context(error, f"column {key!r}") from None
    is_scalar_column = array.ndim == 1 and spec.shape is not None and spec.shape[1:] == (1,)
    return array[:, None] if is_scalar_column else array


def _check_rows(columns: dict[str, Any]) -> None:
    """Columns of different lengths would be broadcast, or paired with the wrong rows."""
    lengths = {
        name: len(column)
        for name, column in columns.items()
        if type(column) in (list, tuple) or getattr(column, "ndim", hasattr(column, "null_count"))
    }
    for name, length in lengths.items():
        first = next(iter(lengths))
        if length != lengths[first]:
            raise InvalidArgumentError(
                f"{name!r} has {length} row(s), but the column {first!r} has {lengths[first]}"
            )


def _run(signature: Signature, inputs: dict[str, Any]) -> dict[str, Any]:
    columns = {k: v for k, v in inputs.items() if isinstance(v, np.ndarray) and v.ndim}
    counts = {len(column) for column in columns.values()}
    if len(counts) != 1 or any(type(s) is not TensorSpec for s in signature.outputs.values()):
        return signature(inputs)
    [count] = counts
    if not count:  # many graphs cannot reshape an empty tensor
        return _no_rows(signature)
    sizes = {(signature.inputs[key].shape or (None,))[0] for key in columns}
    size = sizes.pop() if len(sizes) == 1 else None
    if not size or size == count:
        return signature(inputs)

    # The model was exported for one batch size. The last batch is filled with its last row.
    results = []
    for first in range(0, count, size):
        rows = np.minimum(np.arange(first, first + size), count - 1)
        results.append(signature({**inputs, **{k: v[rows] for k, v in columns.items()}}))
    try:
        return {key: rows[:count] for key, rows in _columns.join_results(results, size).items()}
    except InvalidArgumentError as error:
        raise InvalidArgumentError(
            f"the model takes {size} rows and the batch has {count}, but {error}"
        ) from None


def _no_rows(signature: Signature) -> dict[str, Array]:
    return {
        key: np.empty([0, *(size or 0 for size in (spec.shape or ())[1:])], spec.dtype)
        for key, spec in signature.outputs.items()
    }
