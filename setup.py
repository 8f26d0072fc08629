"""Compiles every .pyx file in tfcy/. The rest of the metadata is in pyproject.toml."""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "autotestdict": False,
    "freethreading_compatible": True,
}


COMPILED = Path("tfcy/_cpu")
KERNEL_FLAGS = [
    "-ffp-contract=off",  # a product and a sum from two ops are rounded twice, as in TensorFlow
    "-fno-math-errno",
    "-fno-tree-slp-vectorize",  # a wide load of fields that were just stored one by one must wait
    "-fvisibility=hidden",
    "-Wno-psabi",  # no vector crosses the border of a file
]


def c_files_of(source):
    """Return the C files that are built into a module."""
    routines = sorted((COMPILED / "routines").rglob("*.c"))
    if source == COMPILED / "routine_calls.pyx":
        return routines
    if source == COMPILED / "program.pyx":
        return [path for path in sorted(COMPILED.rglob("*.c")) if path not in routines]
    return []


def extension(source):
    c_files = c_files_of(source)
    has_kernels = bool(c_files)
    flags = [] if "CFLAGS" in os.environ else ["-g0", "-fno-plt", *["-O3"] * has_kernels]
    headers = [*Path("tfcy/_platform").glob("*.h"), *source.parent.glob(f"{source.stem}.h")]
    if source.parent == COMPILED:
        headers += [
            *COMPILED.glob("*.h"),
            *COMPILED.glob("*/step.h"),
            *COMPILED.glob("*/routine.h"),
        ]
        headers += {header for path in c_files for header in path.parent.glob("*.h")}
    return Extension(
        ".".join(source.with_suffix("").parts),
        [path.as_posix() for path in (source, *c_files)],
        include_dirs=[".", numpy.get_include()],
        depends=[path.as_posix() for path in sorted(set(headers))],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_1_22_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_1_22_API_VERSION"),  # the first with allocator hooks
        ],
        extra_compile_args=flags + KERNEL_FLAGS * has_kernels,
        libraries=["dl"] if source.stem == "runtime" else ["m"] if has_kernels else [],
    )


if __name__ == "__main__":  # Cython's worker processes may import this file
    jobs = min(os.cpu_count() or 1, 16)
    extensions = list(map(extension, sorted(Path("tfcy").rglob("*.pyx"))))
    setup(
        ext_modules=cythonize(
            extensions, nthreads=jobs, build_dir="build/cython", compiler_directives=DIRECTIVES
        ),
        options={"build_ext": {"parallel": jobs}},
    )
