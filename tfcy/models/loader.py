"""`tfcy.load`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tfcy import _formats, protos
from tfcy._analysis import upstream
from tfcy._messages import list_names
from tfcy.errors import FailedPreconditionError
from tfcy.graph import Graph
from tfcy.models import startup
from tfcy.models.inference import infer_signature
from tfcy.models.model import DEFAULT_SIGNATURE, Model
from tfcy.models.signature import Signature
from tfcy.session import Session


def load(
    path: str | os.PathLike[str], tags: str | Iterable[str] | None = None, **session_options: Any
) -> Model:
    """Load a SavedModel, a frozen graph or a `.meta` file, ready to be called.

    `tags` picks one of a SavedModel's graphs: by default the only one, or 'serve'.
    `session_options` go to `Session`.
    """
    source = _formats.read(path)
    meta = source.select(tags)
    startup.bind_assets(source, meta)
    if not session_options.get("target"):
        startup.localize_devices(meta.graph_def)
    graph = Graph()
    graph.import_graph_def(meta.graph_def)
    steps = startup.plan_startup(source, meta, graph)

    config = protos._parse(session_options.get("config"), "ConfigProto")
    config.allow_soft_placement = True
    session = Session(graph, **{**session_options, "config": config})
    try:
        signatures = _signatures(session, meta, steps)
        if steps.checkpoint is None:
            _check_variables(signatures, steps)
        session._settle([signature._tensors() for signature in signatures.values()])
        steps.run(session)
    except BaseException:
        session.close()
        raise
    return Model(session, signatures)


def _signatures(session: Session, meta: Any, steps: startup.Startup) -> dict[str, Signature]:
    signatures = {
        name: Signature._from_proto(session, name, proto)
        for name, proto in meta.signature_def.items()
        if not name.startswith("__saved_model_")
    }
    if signatures or meta.HasField("object_graph_def"):
        return signatures
    inferred = infer_signature(session, steps.nodes())
    return {} if inferred is None else {DEFAULT_SIGNATURE: inferred}


def _check_variables(signatures: Mapping[str, Signature], steps: startup.Startup) -> None:
    """Fail now, and not in the first call, when variables have no source of values."""
    fetched = [t._port[0] for signature in signatures.values() for t in signature._tensors()[1]]
    unset = [n.name for n in upstream(fetched) - steps.nodes() if n.type in startup.VARIABLE_OPS]
    if unset:
        raise FailedPreconditionError(
            f"the graph is not frozen: its variables ({list_names(sorted(unset))}) have no values "
            "in this file. Load the SavedModel, or the .meta file beside the checkpoint, instead."
        )
