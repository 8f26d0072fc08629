"""Run TensorFlow models from NumPy through the C API, without copies or the GIL."""

__version__ = "0.1.0"

try:
    import tfcy._capi as _capi  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "tfcy._capi":
        raise
    raise ImportError(
        f"tfcy's extension modules are not built in {__path__[0]}. Build them with "
        '`pip install -e ".[cpu]"` in the folder above it, or, if tfcy is installed already, run '
        "Python from another folder."
    ) from None

from tfcy import dtypes, errors, protos
from tfcy._tensor import Tensor
from tfcy.graph import Graph, Operation, Output
from tfcy.library import load_runtime, runtime_info
from tfcy.memory import aligned_allocator, empty, stats, zeros
from tfcy.models.composite import RaggedValue, SparseValue
from tfcy.models.loader import load
from tfcy.models.model import Model
from tfcy.models.signature import Signature
from tfcy.session import Session
from tfcy.specs import TensorSpec

__all__ = [
    "Graph",
    "Model",
    "Operation",
    "Output",
    "RaggedValue",
    "Session",
    "Signature",
    "SparseValue",
    "Tensor",
    "TensorSpec",
    "aligned_allocator",
    "dtypes",
    "empty",
    "errors",
    "load",
    "load_runtime",
    "protos",
    "runtime_info",
    "stats",
    "zeros",
]
