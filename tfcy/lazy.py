"""`LazyTensor`: a value that is computed or read only when its data is needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np

from tfcy import dtypes
from tfcy._platform.locks import ForkSafeLock
from tfcy._tensor import Tensor
from tfcy._values import dlpack
from tfcy._values.convert import as_array, is_python_value, view_as
from tfcy.errors import InvalidArgumentError
from tfcy.specs import as_shape

Array = np.ndarray[Any, Any]


class LazyTensor:
    """A tensor of known dtype and shape, whose data is computed only when it is needed.

    It can be fed wherever an array can. It has the interface of `onnx_ir.LazyTensor`, with a NumPy
    dtype and a tuple for a shape.

    Parameters
    ----------
    func : callable
        Takes no arguments, and returns the data with the declared dtype and shape.
    dtype : dtype-like
        The type of the elements.
    shape : iterable of int
        The size of each dimension. All must be known.
    cache : bool, default False
        Whether to keep the data. If so, `func` runs once, whatever the number of threads. If not,
        it runs each time the data is needed.
    name : str, optional
        The tensor's name.
    doc_string : str, optional
        A description of the tensor.
    metadata_props : dict of str to str, optional
        Metadata about the tensor.

    Attributes
    ----------
    cache : bool
        Whether the data is kept.
    name : str or None
        The tensor's name.
    doc_string : str or None
        Its description.

    Raises
    ------
    tfcy.errors.InvalidArgumentError
        If `func` is not callable, or the dtype or the shape is invalid.

    Examples
    --------
    >>> def read():
    ...     print("reading")
    ...     return np.arange(3, dtype=np.float32)
    >>> tensor = tfcy.LazyTensor(read, np.float32, [3], cache=True)
    >>> tensor.shape
    (3,)
    >>> tensor.numpy()
    reading
    array([0., 1., 2.], dtype=float32)
    >>> tensor.numpy()
    array([0., 1., 2.], dtype=float32)
    """

    def __init__(
        self,
        func: Callable[[], object],
        dtype: object,
        shape: Iterable[int],
        cache: bool = False,
        name: str | None = None,
        doc_string: str | None = None,
        metadata_props: dict[str, str] | None = None,
    ) -> None:
        if not callable(func):
            raise InvalidArgumentError(f"func must be callable, got {type(func).__name__}")
        dims = as_shape(shape)
        if dims is None or None in dims:
            raise InvalidArgumentError(f"a LazyTensor needs a fully known shape, got {shape!r}")
        self._func = func
        self._dtype = dtypes.as_dtype(dtype)
        self._shape = tuple(size or 0 for size in dims)
        self._cached: Array | None = None
        self._lock = ForkSafeLock()
        self._metadata_props = {} if metadata_props is None else metadata_props
        self._meta: dict[str, Any] = {}
        self.cache = cache
        self.name = name
        self.doc_string = doc_string

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the elements."""
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension, as a tuple."""
        return self._shape

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        """The size of the array in bytes. For strings, that leaves out the strings themselves."""
        return self.size * self._dtype.itemsize

    @property
    def raw(self) -> Callable[[], object]:
        """The function that gives the data."""
        return self._func

    @property
    def metadata_props(self) -> dict[str, str]:
        """The dict of metadata about the tensor, which may be changed."""
        return self._metadata_props

    @property
    def meta(self) -> dict[str, Any]:
        """A dict for a program's own notes on this tensor."""
        return self._meta

    def numpy(self) -> Array:
        """Return the data, calling the function unless its result is cached.

        Returns
        -------
        numpy.ndarray
            An array of the declared dtype and shape.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If the function returns another dtype or shape.
        """
        if not self.cache:
            return self._evaluate()
        if self._cached is not None:
            return self._cached
        with self._lock:
            if self._cached is None:
                self._cached = self._evaluate()
            return self._cached

    def tobytes(self) -> bytes:
        """Return the data as raw bytes.

        Returns
        -------
        bytes
            The elements in C order, little-endian.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If the elements are strings.

        Examples
        --------
        >>> tfcy.LazyTensor(lambda: [1, 2], np.int16, [2]).tobytes().hex()
        '01000200'
        """
        return self._little_endian().tobytes()

    def tofile(self, file: IO[bytes]) -> None:
        """Write the bytes that `tobytes` would return, without making a copy of them.

        Parameters
        ----------
        file : binary file
            An open file, which is written at its current position.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If the elements are strings.
        """
        remaining = self._little_endian().reshape(-1).view(np.uint8).data
        while remaining:  # An unbuffered file may take only a part.
            written = file.write(remaining)
            if written is None:  # Some file-like objects take everything, and return no count.
                break
            remaining = remaining[written:]

    def display(self, *, page: bool = False) -> None:
        """Print a summary of the values.

        Parameters
        ----------
        page : bool, default False
            Whether to show the text in a pager.

        Examples
        --------
        >>> tfcy.LazyTensor(lambda: [0, 1, 5], np.float32, [3], name="bias").display()
        <tfcy.LazyTensor 'bias' shape=(3,) dtype=float32>
        [0. 1. 5.]
        min 0, max 5, mean 2
        1 zero, 0 NaN, 0 infinite
        """
        text = "\n".join([repr(self), *_summarize(self.numpy())])
        if page:
            import pydoc

            pydoc.pager(text)
        else:
            print(text)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False and dtype is not None and dtype != self._dtype:
            raise ValueError("this tensor cannot become such an array without a copy")
        return self.numpy().astype(self._dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.to_capsule(self.numpy(), options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU

    def __repr__(self) -> str:
        return (
            f"<tfcy.LazyTensor {self.name!r} shape={self._shape} dtype={dtypes._name(self._dtype)}>"
        )

    def _evaluate(self) -> Array:
        """Call the function, and check its result against the declared dtype and shape."""
        value = self._func()
        is_text = self._dtype == dtypes.string
        if is_python_value(value) and not isinstance(value, np.generic):  # It has no dtype yet.
            array = Tensor(value, self._dtype).numpy()
        elif is_text and isinstance(value, bytes | str):
            array = Tensor(value).numpy()
        else:
            array = view_as(as_array(value, self._dtype), self._dtype)
        if is_text and array.dtype.kind in "SUT":
            array = Tensor(array).numpy()
        if array.dtype.newbyteorder("=") != self._dtype or array.shape != self._shape:
            raise InvalidArgumentError(
                f"the function of {self!r} returned shape {array.shape} and dtype "
                f"{dtypes._name(array.dtype)}"
            )
        return array.astype(self._dtype, copy=False)

    def _little_endian(self) -> Array:
        if self._dtype == dtypes.string:
            raise InvalidArgumentError("strings have no bytes of a fixed size; use numpy()")
        dtype = self._dtype if np.little_endian else self._dtype.newbyteorder("<")
        return np.ascontiguousarray(self.numpy(), dtype)


def _summarize(array: Array) -> list[str]:
    lines = [np.array2string(array, threshold=50)]
    if array.size and array.dtype.kind not in "Oc" and not array.dtype.names:
        values = array.astype(np.float64, copy=False)
        finite = values[np.isfinite(values)]
        if finite.size:
            lines.append(
                f"min {finite.min():.6g}, max {finite.max():.6g}, mean {finite.mean():.6g}"
            )
        lines.append(
            f"{np.count_nonzero(values == 0)} zero, {np.count_nonzero(np.isnan(values))} NaN, "
            f"{np.count_nonzero(np.isinf(values))} infinite"
        )
    return lines
