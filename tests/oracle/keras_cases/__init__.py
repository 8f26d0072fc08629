"""Models for Keras to save, which tfcy must then run with Keras's own results.

Each function here that is decorated with `case` takes `keras` or `tf_keras`, and returns a model,
or a model and its inputs. No module imports either, since the tests import these too.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

LIBRARIES = ("keras", "tf_keras")


class Case(NamedTuple):
    build: Callable
    libraries: tuple[str, ...]
    formats: tuple[str, ...]
    tolerance: float
    random_weights: bool
    refused: str | None


def case(
    *,
    libraries=LIBRARIES,
    formats=("keras", "h5"),
    tolerance=1e-4,
    random_weights=True,
    refused=None,
):
    """Return the decorator for a case.

    Its inputs are a list of calls, each of which is a dict of arrays by the inputs' names. Without
    those, it is called with random numbers. The calls are made in turn, on the same model.
    `refused` is a pattern for the error, if tfcy must not load the model.
    """
    return lambda build: Case(build, libraries, formats, tolerance, random_weights, refused)


def modules():
    return [found.name for found in pkgutil.iter_modules(__path__)]


def cases_of(module):
    found = vars(importlib.import_module(f"{__name__}.{module}"))
    return {name: value for name, value in found.items() if isinstance(value, Case)}
