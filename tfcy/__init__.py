"""Run TensorFlow models from NumPy, without copies or the GIL."""

__version__ = "0.1.0"

try:
    import tfcy._capi as _capi  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "tfcy._capi":
        raise
    raise ImportError(
        f"tfcy's extension modules are not built in {__path__[0]}. Build them with "
        "`pip install -e .` in the folder above it, or, if tfcy is installed already, run "
        "Python from another folder."
    ) from None

import importlib
from typing import TYPE_CHECKING

from tfcy import dtypes, errors, protos
from tfcy._values import operators
from tfcy._values.composite import RaggedValue, SparseValue
from tfcy.models.loader import load
from tfcy.models.model import Model
from tfcy.models.signature import Signature
from tfcy.specs import TensorSpec

if TYPE_CHECKING:
    from tfcy import data, nn, ops, raw_ops, summary, train
    from tfcy._tensor import Tensor
    from tfcy.batcher import Batcher
    from tfcy.building.function import function
    from tfcy.building.gradients import RegisterGradient, gradients
    from tfcy.building.op_library import load_op_library
    from tfcy.building.saving import save
    from tfcy.building.variables import Asset, Variable
    from tfcy.checkpoint import load_checkpoint
    from tfcy.graph import Graph, Operation, Output
    from tfcy.lazy import LazyTensor
    from tfcy.library import load_runtime, runtime_info
    from tfcy.memory import aligned_allocator, empty, stats, zeros
    from tfcy.models.composition import compose
    from tfcy.predictor import Predictor
    from tfcy.session import Session

__all__ = [
    "Asset",
    "Batcher",
    "Graph",
    "LazyTensor",
    "Model",
    "Operation",
    "Output",
    "Predictor",
    "RaggedValue",
    "RegisterGradient",
    "Session",
    "Signature",
    "SparseValue",
    "Tensor",
    "TensorSpec",
    "Variable",
    "aligned_allocator",
    "compose",
    "data",
    "dtypes",
    "empty",
    "errors",
    "function",
    "gradients",
    "load",
    "load_checkpoint",
    "load_op_library",
    "load_runtime",
    "nn",
    "ops",
    "protos",
    "raw_ops",
    "runtime_info",
    "save",
    "stats",
    "summary",
    "train",
    "zeros",
]

# These are imported on first use, so that a program that only runs a model starts faster.
_LAZY_MODULES = ("data", "nn", "ops", "raw_ops", "serving", "summary", "train")
_LAZY_NAMES = {
    "Asset": "tfcy.building.variables",
    "Batcher": "tfcy.batcher",
    "Graph": "tfcy.graph",
    "LazyTensor": "tfcy.lazy",
    "Operation": "tfcy.graph",
    "Output": "tfcy.graph",
    "Predictor": "tfcy.predictor",
    "RegisterGradient": "tfcy.building.gradients",
    "Session": "tfcy.session",
    "Tensor": "tfcy._tensor",
    "Variable": "tfcy.building.variables",
    "aligned_allocator": "tfcy.memory",
    "compose": "tfcy.models.composition",
    "empty": "tfcy.memory",
    "function": "tfcy.building.function",
    "gradients": "tfcy.building.gradients",
    "load_checkpoint": "tfcy.checkpoint",
    "load_op_library": "tfcy.building.op_library",
    "load_runtime": "tfcy.library",
    "runtime_info": "tfcy.library",
    "save": "tfcy.building.saving",
    "stats": "tfcy.memory",
    "zeros": "tfcy.memory",
}

# Python's operators on tensors need ops from a higher layer, which is imported on first use too.
operators.implementations.load = lambda: importlib.import_module("tfcy.building.operators").BY_NAME


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _LAZY_MODULES:
            return importlib.import_module(f"tfcy.{name}")
        if name not in _LAZY_NAMES:
            raise AttributeError(f"module 'tfcy' has no attribute {name!r}")
        module = importlib.import_module(_LAZY_NAMES[name])
        return globals().setdefault(name, getattr(module, name))
