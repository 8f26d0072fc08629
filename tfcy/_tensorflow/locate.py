"""Finds libtensorflow, and explains why it was not found or did not load."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from tfcy.errors import FailedPreconditionError, NotFoundError

LIBRARY_NAMES = (
    ("libtensorflow_cc.2.dylib", "libtensorflow.2.dylib")
    if sys.platform == "darwin"
    else ("libtensorflow_cc.so.2", "libtensorflow.so.2")
)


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


def not_found() -> NotFoundError:
    """Return the error that lists where the search looked."""
    places = [
        "TFCY_LIBRARY (not set)",
        *(
            str(folder or "the tensorflow package (not installed)")
            for _, folder in default_folders()
        ),
        f"the system's library path, for {' and '.join(LIBRARY_NAMES)}",
    ]
    return NotFoundError(
        "tfcy found no TensorFlow library. It looked in:\n  "
        + "\n  ".join(places)
        + '\nInstall one with `pip install ".[cpu]"` in tfcy\'s source folder or with '
        "`pip install tensorflow`, or set TFCY_LIBRARY to the path of a libtensorflow."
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
