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


def extension(source):
    return Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[".", numpy.get_include()],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_1_22_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_1_22_API_VERSION"),  # the first with allocator hooks
        ],
        extra_compile_args=[] if "CFLAGS" in os.environ else ["-g0", "-fno-plt"],
        libraries=["dl"] if source.stem == "runtime" else [],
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
