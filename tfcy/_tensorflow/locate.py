"""Finds libtensorflow and tells what it could run on, without loading it, and explains failures."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path

from tfcy.errors import FailedPreconditionError, NotFoundError

LIBRARY_NAMES = (
    ("libtensorflow_cc.2.dylib", "libtensorflow.2.dylib")
    if sys.platform == "darwin"
    else ("libtensorflow_cc.so.2", "libtensorflow.so.2")
)
_NONE_FOUND = "tfcy found no TensorFlow library"
_LOADER_CACHE = Path("/etc/ld.so.cache")
_MAPPED_FILES = Path("/proc/self/maps")
_DEVICES = Path("/dev")
# The files that a GPU's driver makes. WSL has dxg for every vendor, and Jetson boards have nvmap.
_DRIVER_FILES = {"cuda": ("nvidiactl", "dxg", "nvmap"), "rocm": ("kfd", "dxg")}

_loaded: Path | None = None
_has_plugin = False


def note_loaded(library: Path) -> None:
    """Record the library that tfcy has bound."""
    global _loaded
    _loaded = library


def note_plugin() -> None:
    """Record that the process has loaded a pluggable device library."""
    global _has_plugin
    _has_plugin = True


def package_folder(name: str) -> Path | None:
    """Return the folder of an installed top-level package, without importing it."""
    spec = PathFinder.find_spec(name)
    folders = list(spec.submodule_search_locations or ()) if spec else []
    return Path(folders[0]) if folders else None


def library_in(folder: Path) -> Path | None:
    """Return the TensorFlow library in a folder, or None."""
    # Conda has both names, each a whole copy of TensorFlow. There, the C library is the right one.
    for name in reversed(LIBRARY_NAMES):
        if (folder / name).is_file():
            return folder / name
    return None


def resolve_given(path: str | os.PathLike[str], origin: str) -> Path:
    """Return the library that the user named: a file, its folder or its installation prefix."""
    given = Path(path).expanduser()
    found = given if given.is_file() else library_in(given) or library_in(given / "lib")
    if found is None:
        raise NotFoundError(
            f"{origin} names {str(given)!r}, which is neither a file nor a folder with "
            f"{' or '.join(LIBRARY_NAMES)} in it"
        )
    return found.resolve()


def default_folders() -> Iterator[tuple[str, Path | None]]:
    """Yield each folder to search, in order, after the name that `runtime_info` gives it."""
    yield "wheel", package_folder("tensorflow")
    for prefix in dict.fromkeys(filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX")))):
        yield "conda", Path(prefix, "lib")


def is_installed() -> bool:
    """Tell whether a search would find a library, without loading it."""
    return _find() is not None


def _find() -> Path | None:
    """Return the library that `runtime.load` would bind, in the same order of places."""
    if _loaded is not None:
        return _loaded
    if given := os.environ.get("TFCY_LIBRARY"):
        try:
            return resolve_given(given, "TFCY_LIBRARY")
        except NotFoundError:
            return None
    found = (library_in(folder) for _, folder in default_folders() if folder)
    return _listed_in(_MAPPED_FILES) or next(filter(None, found), None) or _on_system()


def _on_system() -> Path | None:
    """Return the library on the dynamic loader's path, or None."""
    variable = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
    own = os.environ[variable].split(":") if os.environ.get(variable) else []
    standard = ["/lib", "/usr/lib", "/lib64", "/usr/lib64"]
    standard.append(f"/usr/lib/{os.uname().machine}-linux-gnu")
    found = (library_in(Path(folder)) for folder in own + standard)
    return next(filter(None, found), None) or _listed_in(_LOADER_CACHE)


def _listed_in(listing: Path) -> Path | None:
    """Return a TensorFlow library whose absolute path is in a file of lines or of C strings."""
    try:
        data = listing.read_bytes()
    except OSError:
        return None
    for name in reversed(LIBRARY_NAMES):
        if (at := data.find(f"/{name}".encode())) >= 0:
            start = max(data.rfind(b"\0", 0, at), data.rfind(b"\n", 0, at)) + 1
            return Path(os.fsdecode(data[data.index(b"/", start) : at]), name)
    return None


def may_have_accelerator() -> bool:
    """Tell whether TensorFlow might see a device other than the CPU, without loading it.

    It is true in any doubt, so that nobody who has a GPU is moved to the CPU unawares.
    """
    if _has_plugin or (_is_plugin_installed() and is_installed()):
        return True
    platforms = [
        platform
        for platform, names in _DRIVER_FILES.items()
        if any(os.access(f"{_DEVICES}/{name}", os.F_OK) for name in names)
        and not _are_devices_hidden(platform)
    ]
    if not platforms:
        return False
    if (library := _find()) is None:
        return bool(os.environ.get("TFCY_LIBRARY"))  # Loading then reports the wrong path.
    return any(_may_be_built_for(platform, library) for platform in platforms)


def _is_plugin_installed() -> bool:
    """Look for pluggable devices where TensorFlow's Python package does."""
    return bool(os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH")) or any(
        os.access(f"{folder or '.'}/tensorflow-plugins", os.F_OK) for folder in sys.path
    )


def _are_devices_hidden(platform: str) -> bool:
    """Tell whether the environment hides all GPUs. A driver reads a list up to its first -1."""
    cuda = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()
    if platform == "cuda":
        return cuda.lower() in ("", "none", "nodevfiles") or cuda.startswith("-")
    lists = os.environ.get("HIP_VISIBLE_DEVICES", cuda), os.environ.get("ROCR_VISIBLE_DEVICES", "")
    return any(devices.startswith("-") for devices in lists)


def _may_be_built_for(platform: str, library: Path) -> bool:
    """Tell whether a library may support 'cuda' or 'rocm'. Only a wheel says that it does not."""
    try:
        text = (library.parent / "python" / "platform" / "build_info.py").read_bytes()
    except OSError:
        return True
    return not re.search(rf"is_{platform}_build\W+False".encode(), text)


@contextmanager
def needing_tensorflow(what: str) -> Iterator[None]:
    """If the block finds no library, raise an error that begins '`what` needs TensorFlow'.

    Where such blocks are nested, the outermost one names the feature.
    """
    try:
        yield
    except NotFoundError as error:
        if _NONE_FOUND not in error.message:
            raise
        raise not_found(what) from None


def not_found(what: str = "this feature") -> NotFoundError:
    """Return the error that says how to install TensorFlow, and where the search looked."""
    places = [
        "TFCY_LIBRARY (not set)",
        *(
            str(folder or "the tensorflow package (not installed)")
            for _, folder in default_folders()
        ),
        f"the system's library path, for {' and '.join(LIBRARY_NAMES)}",
    ]
    return NotFoundError(
        f"{what} needs TensorFlow, but {_NONE_FOUND}. Install one with `pip install tensorflow`, "
        'or with `pip install ".[cpu]"` in tfcy\'s source folder, or set TFCY_LIBRARY to the path '
        "of a libtensorflow. tfcy looked in:\n  " + "\n  ".join(places)
    )


def load_failure(path: Path, reason: str) -> FailedPreconditionError:
    """Return the error for a library that did not load, with advice if a dependency is too old."""
    message = f"cannot load the TensorFlow library {str(path)!r}: {reason}"
    too_old = re.search(r"([^/\s]+): version `[^']*' not found", reason)
    if too_old and (path.parent / too_old[1]).exists():
        message += (
            f"\nIt needs a newer {too_old[1]} than the one that this process has loaded. Use the "
            "Python of the library's own environment, or start Python with "
            f"LD_PRELOAD={path.parent / too_old[1]}"
        )
    return FailedPreconditionError(message)
