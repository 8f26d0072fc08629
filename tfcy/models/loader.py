"""`tfcy.load`, and the arguments with which a pickle calls it again."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from tfcy import protos
from tfcy._core.memory import trim_heap
from tfcy._formats import sources
from tfcy._run.options import with_precision
from tfcy.models.lowering import check_model_is_lowered
from tfcy.models.model import Model
from tfcy.models.opening import open_file

if TYPE_CHECKING:
    from tfcy._tensorflow.op_libraries import Location


def load(
    path: str | os.PathLike[str],
    tags: str | Iterable[str] | None = None,
    op_libraries: Location | Iterable[Location] = (),
    freeze: bool = False,
    *,
    weights: str | os.PathLike[str] | None = None,
    precision: str = "float32",
    **session_options: Any,
) -> Model:
    """Load a SavedModel, a Keras file, a frozen graph or a `.meta` file, ready to be called.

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
    weights : str or path-like, optional
        The file of weights, if `path` is the architecture of a Keras model in JSON.
    precision : {'float32', 'int8', 'bfloat16'}, default 'float32'
        The precision in which the signatures' compiled products, convolutions and lookups read
        their weights. A lower one is faster and less exact. On a CPU without the instructions for
        'bfloat16', the model runs in float32, with a `RuntimeWarning`.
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
        If the path holds something else, such as weights alone, or no graph has these tags. Also if
        `precision` is unknown, or would change none of the signatures.
    tfcy.errors.UnimplementedError
        If a Keras model has a `Lambda`, a custom layer, or an argument that tfcy does not know.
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
    >>> tfcy.load("examples/digits/model", precision="int8").default_signature.precision
    'int8'
    """
    if tags is not None and not isinstance(tags, str):
        tags = list(tags)
    options = with_precision(session_options, precision)
    file = sources.recognise(path, weights)
    libraries = []
    if op_libraries:
        from tfcy._tensorflow.op_libraries import load_all, portable

        libraries = portable(op_libraries)
        load_all(libraries)
    model = open_file(file, tags, options, freeze)
    check_model_is_lowered(model)
    trim_heap()  # Reading the model has made copies of it.
    arguments = str(file.pinned_path), tags, libraries, freeze
    if file.weights:
        options = {**options, "weights": str(file.weights)}
    model._load_again = partial(load, *arguments, **picklable_options(options))
    return model


def picklable_options(session_options: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a session's options that can be pickled."""
    options = dict(session_options)
    if options.get("config") is not None:
        options["config"] = protos._serialize(options["config"], "ConfigProto")
    return options


load.__module__ = "tfcy"  # Pickles then use the public name, which will not move.
