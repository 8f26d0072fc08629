from typing import Any

import numpy as np
from typing_extensions import Self, disjoint_base

from tfcy._values.feed import TensorHolder
from tfcy._values.operators import Operand
from tfcy._values.ownership import TensorHandle

@disjoint_base
class Tensor(TensorHolder, Operand):
    """An array in memory that TensorFlow can use without a copy.

    A tensor is aligned and C-contiguous. Make one to convert a value once and feed it many times.
    Making one does not load TensorFlow. Ops that run outside a graph also return tensors.

    Python's operators on a tensor run TensorFlow's ops. NumPy and other libraries can read its
    memory through `__array__`, the buffer protocol or DLPack.

    Parameters
    ----------
    value : array-like
        Anything that can be fed to a model, such as an array, a nested list or a scalar.
    dtype : dtype-like, optional
        The type of the elements. The default is the dtype that NumPy gives `value`.
    copy : bool, optional
        By default, the tensor shares the memory of `value` where it can. True always copies, and
        False never does.

    Raises
    ------
    tfcy.errors.InvalidArgumentError
        If `value` cannot be converted to `dtype`, or if `copy` is False and a copy is needed. The
        message gives the reason.

    Examples
    --------
    >>> tensor = tfcy.Tensor([[1, 2], [3, 4]], np.float32)
    >>> tensor
    <tfcy.Tensor shape=(2, 2) dtype=float32>
    >>> (tensor * 2).numpy()
    array([[2., 4.],
           [6., 8.]], dtype=float32)

    An aligned array is shared, not copied:

    >>> array = tfcy.zeros(1000)
    >>> np.shares_memory(tfcy.Tensor(array, copy=False).numpy(), array)
    True
    """

    def __new__(cls, value: object, dtype: object = None, copy: bool | None = None) -> Self: ...
    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the elements."""
    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension, as a tuple."""
    @property
    def ndim(self) -> int:
        """The number of dimensions."""
    @property
    def size(self) -> int:
        """The number of elements."""
    def numpy(self) -> np.ndarray[Any, Any]:
        """Return the tensor as a NumPy array.

        Returns
        -------
        numpy.ndarray
            A view of the tensor's memory, which keeps the tensor alive. Strings are copied into
            a new array of `bytes` objects.

        Examples
        --------
        >>> tfcy.Tensor(["a", "bc"]).numpy()
        array([b'a', b'bc'], dtype=object)
        """
    def _lend(self) -> TensorHandle: ...
    def __len__(self) -> int: ...
    def __float__(self) -> float: ...
    def __int__(self) -> int: ...
    def __complex__(self) -> complex: ...
    def __index__(self) -> int: ...
    def __bool__(self) -> bool: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack__(self, **options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
