"""Finds and loads libraries of ops, kernels and devices."""

from __future__ import annotations

import filecmp
import mmap
import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfcy import protos
from tfcy._ir.graph import Graph
from tfcy._ir.registry import registered_op
from tfcy._messages import list_names
from tfcy._tensorflow import locate, registry, runtime
from tfcy.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, OpError

Location = str | os.PathLike[str]

_PACKAGE_NAME = re.compile(r"[A-Za-z_][\w-]*(\.[A-Za-z_]\w*)*")
_SUFFIXES = (".so", ".dylib")
_PLUGIN_SYMBOLS = (b"SE_InitPlugin", b"TFNPD_InitPlugin", b"TF_InitKernel", b"TF_InitGraph")
_REGISTERING_SYMBOLS = (b"OpDefBuilder", b"OpKernelRegistrar", b"TF_RegisterOpDefinition")
_WELL_KNOWN_PACKAGES = (
    "tensorflow_text",
    "tensorflow_io",
    "tensorflow_addons",
    "tensorflow_decision_forests",
)

_lock = threading.RLock()
_loaded: dict[Path, list[Any]] = {}  # the OpDefs of each loaded file
_registering: set[Path] = set()  # the loaded files that registered ops, kernels or devices


def portable(locations: Location | Iterable[Location]) -> list[str]:
    """Return the locations in a form that does not depend on the working folder."""
    if isinstance(locations, str | os.PathLike):
        locations = [locations]
    spelled = []
    for location in locations:
        path = _as_path(location)
        is_package = _may_be_package(location, path) and (
            _package_folder(str(location)) or not path.exists()
        )
        spelled.append(str(location if is_package or not location else path.absolute()))
    return spelled


def load_all(locations: Iterable[Location]) -> None:
    for location in locations:
        load(location, need_op_defs=False)


def load(location: Location, *, need_op_defs: bool = True) -> list[Any]:
    """Load a library, or all in a folder or an installed package. Return their OpDefs."""
    path = _resolve(location)
    files = _libraries_in(path) if path.is_dir() else [path]
    if not files:
        raise NotFoundError(f"there are no op libraries in {str(path)!r}")
    runtime.load_for(f"the op library {str(path)!r}")
    with _lock:
        loaded_elsewhere = [
            file for file in files if file not in _loaded and registry.loaded_as(file)
        ]
        loaded = [_load_file(file) for file in files]
    op_defs = [op_def for file in loaded for op_def in _loaded[file]]
    if _registering.intersection(loaded):
        return op_defs
    if loaded_elsewhere and _contains_any(loaded_elsewhere[0], _REGISTERING_SYMBOLS):
        for file in loaded_elsewhere:
            _loaded.pop(file, None)
        if not need_op_defs:
            return []
        raise FailedPreconditionError(
            f"{str(path)!r} was loaded before by other means, so TensorFlow cannot list its ops. "
            "Models and Graph.add_op can use them all the same."
        )
    raise InvalidArgumentError(
        f"{str(path)!r} registers no ops, kernels or devices, so it is not a TensorFlow op library"
    )


def _as_path(location: Location) -> Path:
    if not isinstance(location, str | os.PathLike) or "\0" in os.fspath(location):
        raise InvalidArgumentError(f"expected a path or a package name, got {location!r}")
    return Path(os.path.expanduser(location))  # noqa: PTH111 (Path's raises for an unknown user)


def _may_be_package(location: Location, path: Path) -> bool:
    is_name = isinstance(location, str) and _PACKAGE_NAME.fullmatch(location)
    return bool(is_name) and path.suffix not in _SUFFIXES and not path.is_file()


def _package_folder(name: str) -> Path | None:
    package, *inner = name.replace("-", "_").split(".")
    folder = locate.package_folder(package)
    return folder.joinpath(*inner) if folder and folder.joinpath(*inner).is_dir() else None


def _resolve(location: Location) -> Path:
    """Return the file or the folder that a path or a package name stands for."""
    path = _as_path(location)
    if _may_be_package(location, path):
        if folder := _package_folder(str(location)):
            return folder.resolve()
        if not path.exists():
            raise NotFoundError(f"{location!r} is neither an installed package nor a file")
    if not location or not path.exists():
        raise NotFoundError(f"the op library {str(path.absolute())!r} does not exist")
    return path.resolve()


def _contains_any(file: Path, needles: Iterable[bytes]) -> bool:
    """Tell whether a file contains any of these byte strings."""
    if not file.stat().st_size:
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
        return any(data.find(needle) >= 0 for needle in needles)


def _libraries_in(folder: Path) -> list[Path]:
    """List the op libraries in a folder. Python extensions beside them must not be loaded."""
    files = {file.resolve() for suffix in _SUFFIXES for file in folder.rglob(f"*{suffix}")}
    return [
        file
        for file in sorted(filter(Path.is_file, files))
        if _contains_any(file, _REGISTERING_SYMBOLS + _PLUGIN_SYMBOLS)
        and not _contains_any(file, [b"\0PyInit_", b"\0PyExc_"])
    ]


def _load_file(file: Path) -> Path:
    """Load `file`, unless it or a copy of it has been loaded. Return the file that is loaded."""
    if file in _loaded:
        return file
    # A copy would register each kernel again, after which TensorFlow refuses to pick either.
    for other in _loaded:
        if other.exists() and filecmp.cmp(file, other, shallow=False):
            return other
    registers = _contains_any(file, (*_REGISTERING_SYMBOLS, b"TF_RegisterKernelBuilder"))
    earlier_path = registry.loaded_as(file)
    try:
        # TensorFlow remembers a library's ops only under the spelling that first loaded it.
        op_defs = list(protos.OpList.FromString(registry.load_ops(earlier_path or file)).op)
    except OpError as error:
        raise _explain(file, error) from None
    is_plugin = any(registry.exports(file, symbol) for symbol in _PLUGIN_SYMBOLS)
    if is_plugin:
        locate.note_plugin()
    if is_plugin and not earlier_path:
        registry.load_plugin(file)
    if op_defs or is_plugin or (registers and not earlier_path):
        _registering.add(file)
    _loaded[file] = op_defs
    return file


def _explain(file: Path, error: OpError) -> OpError:
    """Turn the dynamic loader's message into an error that says what to do."""
    name = repr(str(file))
    version = runtime.describe()[0]
    if missing := re.search(r"(\S+): cannot open shared object file", error.message):
        if "libtensorflow" in missing[1]:
            return FailedPreconditionError(
                f"{name} was built for another version of TensorFlow than {version}: it needs "
                f"{missing[1]}"
            )
        if missing[1] != str(file):
            return NotFoundError(
                f"{name} needs the library {missing[1]}, which was not found; install it, or add "
                "its folder to LD_LIBRARY_PATH"
            )
    if symbol := re.search(r"undefined symbol: (\S+)", error.message):
        return FailedPreconditionError(
            f"{name} does not match this version of TensorFlow, {version}. An op library works "
            f"only with the release that it was built for: install or build it for {version}. "
            f"(It needs the symbol {symbol[1]}.)"
        )
    if re.search("invalid ELF header|file too short|wrong ELF class", error.message):
        return InvalidArgumentError(f"{name} is not a shared library for this platform")
    return type(error)(f"cannot load the op library {name}: {error}")


def library_op(op_type: str) -> Any:
    """Return the OpDef that TensorFlow's library has for an op, or None. This loads the library."""
    runtime.load_for(f"the op {op_type}")
    return registered_op(op_type)


def check_registered(graph: Graph) -> None:
    """Load TensorFlow's library, and raise unless it has every op of the graph."""
    unknown = graph.unregistered_ops() if not runtime.is_loaded() else []
    runtime.load_for(f"the op {list_names(unknown)}" if unknown else "this graph")
    if missing := graph.unregistered_ops():
        raise not_registered(missing) from None


def not_registered(op_types: list[str]) -> NotFoundError:
    """Return the error for unknown ops, which says how to load their library."""
    library = repr(_package_with(op_types[0]) or "path/to/library.so")
    version = runtime.describe()[0]
    return NotFoundError(
        f"the op {list_names(op_types)} is not registered in TensorFlow {version}. "
        f"If it is a custom op, load its library first: tfcy.load(path, op_libraries=[{library}]), "
        f"tfcy.load_op_library({library}), or --op-library {library} on the command line."
    )


def _package_with(op_type: str) -> str | None:
    """Return an installed, well-known package whose libraries mention this op type, or None."""
    needle = op_type.encode("utf-8", "replace") + b"\0"
    for package in _WELL_KNOWN_PACKAGES:
        folder = locate.package_folder(package)
        if folder and any(_contains_any(file, [needle]) for file in _libraries_in(folder)):
            return package
    return None
