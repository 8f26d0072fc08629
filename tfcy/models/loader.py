"""`tfcy.load`, which takes the steps that `tfcy.models.loading` describes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from tfcy import protos
from tfcy._formats import sources
from tfcy._ir.node import VARIABLE_OPS
from tfcy._ir.passes import inlining
from tfcy._tensorflow import op_libraries as _op_libraries
from tfcy.models.definition import ModelDefinition
from tfcy.models.loading import importing, preparing, reading, restoring
from tfcy.models.model import Model
from tfcy.models.snapshot import read_snapshot


def load(
    path: str | os.PathLike[str],
    tags: str | Iterable[str] | None = None,
    op_libraries: _op_libraries.Location | Iterable[_op_libraries.Location] = (),
    freeze: bool = False,
    **session_options: Any,
) -> Model:
    """Load a SavedModel, a frozen graph or a `.meta` file, ready to be called.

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
        constants. That saves memory, and speeds up what TensorFlow runs.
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
        If the model, its checkpoint or an asset is missing, or one of its ops is not registered.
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
    libraries = _op_libraries.portable(op_libraries or ())
    # What is about to be frozen is only read, so it is not worth compiling.
    options = {**session_options, "backend": "tensorflow"} if freeze else session_options

    file = sources.recognise(path)
    definition = reading.read_definition(file, tags, libraries, is_local=not options.get("target"))
    if freeze:
        inlining.check_size(definition.graph)
    model = restoring.restore(importing.import_model(definition, options, for_freezing=freeze))
    training_ops = definition.also_needed
    del definition  # Free its copy of the graph before freezing makes more.
    if freeze:
        model = _freeze(model, training_ops, session_options)
    model._session._may_have_changed = False
    preparing.prepare(model)

    arguments = str(file.pinned_path), tags, libraries, freeze
    model._load_again = partial(load, *arguments, **picklable_options(session_options))
    return model


def _freeze(model: Model, training_ops: list[str], options: dict[str, Any]) -> Model:
    """Close a model, and return one that has its variables as constants."""
    definition = _frozen_definition(model, training_ops)
    return restoring.restore(importing.import_model(definition, options, for_freezing=True))


def _frozen_definition(model: Model, training_ops: list[str]) -> ModelDefinition:
    """Read a model's state, close the model to free its memory, and freeze that state."""
    with model:
        state = read_snapshot(model.signatures.values(), training=training_ops, keep_names=True)
        variables = [
            node.name
            for node in model.graph._handle.nodes()
            if node.type in VARIABLE_OPS and node.name in state.values
        ]
        model._session._backends.close_and_discard(variables)
    definition = state.finish(freeze=True)
    definition.embed_description()
    return definition


def picklable_options(session_options: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a session's options that can be pickled."""
    options = dict(session_options)
    if options.get("config") is not None:
        options["config"] = protos._serialize(options["config"], "ConfigProto")
    return options


load.__module__ = "tfcy"  # Pickles then use the public name, which will not move.
