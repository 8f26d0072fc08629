"""`tfcy.load`, and the arguments with which a pickle calls it again."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from tfcy import protos
from tfcy._formats import sources
from tfcy._values.memory import trim_heap
from tfcy.models.model import Model
from tfcy.models.opening import open_file

if TYPE_CHECKING:
    from tfcy._tensorflow.op_libraries import Location


def load(
    path: str | os.PathLike[str],
    tags: str | Iterable[str] | None = None,
    op_libraries: Location | Iterable[Location] = (),
    freeze: bool = False,
    **session_options: Any,
) -> Model:
    """Load a SavedModel, a frozen graph or a `.meta` file, ready to be called.

    If the default signature compiles whole, TensorFlow is not loaded, and need not be installed.

    Parameters
    ----------
    path : str or path-like
        The model's folder or file, a folder of numbered versions, or a checkpoint's prefix. The
        format is recognised by the content. Of several versions, the newest is loaded.
    tags : str or iterable of str, optional
        Which of a SavedModel's graphs to load. The default is the only one, or else 'serve'.
    op_libraries : path-like, str, or iterable of those, optional
        Files, or names of installed packages, that hold the model's custom ops.
    freeze : bool, default False
        Whether to inline functions, and to turn the variables that no signature writes into
        constants. That speeds up what TensorFlow runs.
    **session_options
        The arguments of `Session`, such as `intra_op_threads`, `timeout` and `backend`. With
        `backend="compiled"`, every op of the default signature must be one that tfcy compiles.

    Returns
    -------
    Model
        The model, with its variables restored and its tables initialized.

    Raises
    ------
    tfcy.errors.NotFoundError
        If the model, its checkpoint or an asset is missing, or one of its ops is not registered,
        or the model needs TensorFlow and that is not installed.
    tfcy.errors.InvalidArgumentError
        If the path holds something else, such as a Keras file, or no graph has these tags.
    tfcy.errors.DataLossError
        If a file is truncated or corrupt.
    tfcy.errors.FailedPreconditionError
        If the model uses a variable or a table for which its files have no values.

    Examples
    --------
    >>> model = tfcy.load("examples/digits/model")
    >>> images = np.load("examples/digits/held_out.npz")["images"]
    >>> model(image=images[:3])["digit"].shape
    (3,)
    """
    if tags is not None and not isinstance(tags, str):
        tags = list(tags)
    file = sources.recognise(path)
    libraries = []
    if op_libraries:
        from tfcy._tensorflow.op_libraries import load_all, portable

        libraries = portable(op_libraries)
        load_all(libraries)
    model = open_file(file, tags, session_options, freeze)
    trim_heap()  # Reading the model has made copies of it.
    arguments = str(file.pinned_path), tags, libraries, freeze
    model._load_again = partial(load, *arguments, **picklable_options(session_options))
    return model


def picklable_options(session_options: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a session's options that can be pickled."""
    options = dict(session_options)
    if options.get("config") is not None:
        options["config"] = protos._serialize(options["config"], "ConfigProto")
    return options


load.__module__ = "tfcy"  # Pickles then use the public name, which will not move.
