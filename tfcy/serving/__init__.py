"""Serves models by TensorFlow Serving's protocol and the Open Inference Protocol.

It needs the `serve` extra.
"""

from importlib.util import find_spec

_NEEDED = (
    "granian",
    "grpc",
    "grpc_health",
    "grpc_reflection",
    "orjson",
    "prometheus_client",
    "uvloop",
)
if _missing := [name for name in _NEEDED if find_spec(name) is None]:
    raise ImportError(
        f"serving needs {', '.join(_missing)}; install tfcy with its `serve` extra, as in "
        '`pip install ".[serve]"`'
    )

from granian import __version__ as _granian  # noqa: E402

if not _granian.startswith("2."):
    raise ImportError(f'serving needs granian 2, not {_granian}; run `pip install "granian<3"`')

from tfcy.serving.options import Options  # noqa: E402
from tfcy.serving.server import ModelServer  # noqa: E402

__all__ = ["ModelServer", "Options"]
