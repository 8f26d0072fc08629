"""`tfcy.load`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from tfcy import _formats, _op_libraries
from tfcy.models import startup
from tfcy.models.assembly import assemble
from tfcy.models.model import Model
from tfcy.models.snapshot import snapshot


def load(
    path: str | os.PathLike[str],
    tags: str | Iterable[str] | None = None,
    op_libraries: _op_libraries.Location | Iterable[_op_libraries.Location] = (),
    freeze: bool = False,
    **session_options: Any,
) -> Model:
    """Load a SavedModel, a frozen graph or a `.meta` file, ready to be called.

    `tags` picks one of a SavedModel's graphs: by default the only one, or 'serve'.
    `op_libraries` are files, or names of installed packages, with the model's custom ops.
    `freeze` turns the variables that no signature writes into constants, and inlines functions.
    `session_options` go to `Session`.
    """
    source = _formats.read(path)
    meta = source.select(tags)
    _op_libraries.load_all(op_libraries or ())
    if not session_options.get("target"):
        startup.localize_devices(meta.graph_def)
    blueprint = startup.read_blueprint(source, meta)
    model = assemble(blueprint, session_options, infer=not meta.HasField("object_graph_def"))
    if not freeze:
        return model
    with model:
        frozen = snapshot(model.signatures.values(), freeze=True, training=blueprint.also_needed)
    del source, meta, blueprint, model  # each holds a copy of the graph
    frozen.embed_description()
    return assemble(frozen, session_options)
