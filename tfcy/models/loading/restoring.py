"""The fourth step of loading: gives an imported model's variables and tables their values."""

from __future__ import annotations

from tfcy._ir.names import full_name
from tfcy._ir.node import VARIABLE_OPS, upstream
from tfcy._ir.resources import filled_by, identity
from tfcy._messages import list_names
from tfcy.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    OutOfRangeError,
    _in_context,
)
from tfcy.models.definition import ModelDefinition
from tfcy.models.loading.importing import ImportedModel
from tfcy.models.loading.missing_kernels import is_placement_failure, unavailable_outputs
from tfcy.models.model import DEFAULT_SIGNATURE, Model
from tfcy.models.signature import ModelContext, Signature
from tfcy.session import Session

_NEED_VALUES = (*VARIABLE_OPS, "HashTable", "HashTableV2")


def restore(imported: ImportedModel) -> Model:
    """Run the model's restore and initialization ops. If that fails, its session is closed."""
    try:
        try:
            return _restore(imported)
        except InvalidArgumentError as error:
            if imported.missing_kernels or not is_placement_failure(error):
                raise
        # An op has kernels, but none for its dtype or device. It may be one that nothing needs.
        imported.reopen_placing_only_needed_ops()
        return _restore(imported)
    except BaseException:
        imported.session.close()
        raise


def _restore(imported: ImportedModel) -> Model:
    definition, session = imported.definition, imported.session
    context = ModelContext(
        session, definition.initialize, imported.options, definition.entry_points()
    )
    signatures = {}
    for name, signature_def in definition.signatures.items():
        unavailable = unavailable_outputs(definition.graph, signature_def, imported.missing_kernels)
        signatures[name] = Signature(context, name, signature_def, unavailable)
    _check_some_output_can_run(list(signatures.values()))
    _check_nothing_lacks_values(definition, list(signatures.values()))
    session._declare_graph_complete([signature._tensors() for signature in signatures.values()])
    _run_set_up(session, definition)
    return Model(session, signatures)


def _check_some_output_can_run(signatures: list[Signature]) -> None:
    if signatures and all(len(s._unavailable) == len(s.outputs) > 0 for s in signatures):
        signatures[0]._check_available()


def _check_nothing_lacks_values(definition: ModelDefinition, signatures: list[Signature]) -> None:
    """Refuse now, and not in the first call, a variable or a table that nothing fills."""
    graph = definition.graph
    resources = {node for node in graph if node.op in _NEED_VALUES}
    if not resources:
        return

    # A signature may be what gives a variable or a table its values.
    used = {s.name: upstream(graph.node(t.name) for t in s._tensors()[1]) for s in signatures}
    set_up = upstream(map(graph.node, definition.restore + definition.initialize))
    filled = filled_by(graph, set().union(*used.values())).union(map(identity, set_up & resources))
    unset = {
        key: sorted(node.name for node in nodes & resources if identity(node) not in filled)
        for key, nodes in used.items()
    }
    missing = unset.get(DEFAULT_SIGNATURE, min(unset.values(), key=len, default=[]))
    if missing and definition.checkpoint is not None:
        raise FailedPreconditionError(
            f"the model uses {list_names(missing)}, which its saver does not restore and nothing "
            "initializes; export it again"
        )
    if missing:
        raise FailedPreconditionError(
            f"the graph is not frozen: its variables or tables ({list_names(missing)}) have no "
            "values in this file. Load the SavedModel, or the .meta file beside the checkpoint."
        )


def _run_set_up(session: Session, definition: ModelDefinition) -> None:
    graph = session.graph
    feeds = {graph.get_tensor_by_name(full_name(k)): v for k, v in definition.restore_feeds.items()}
    try:
        session._run_untimed(definition.restore, feeds)
    except OpError as error:
        source = definition.checkpoint and f" from {str(definition.checkpoint.prefix)!r}"
        if isinstance(error, OutOfRangeError | DataLossError):
            error = DataLossError(f"a file is truncated or corrupt, so copy it again ({error})")
        raise _in_context(error, f"cannot restore the variables{source or ''}") from None
    try:
        session._run_untimed(definition.initialize, {})
    except OpError as error:
        raise _in_context(error, "cannot initialize the model's tables and assets") from None
    if not definition.restore and not definition.initialize:
        # Any run places the whole graph, and so shows an op that would fail every call.
        trivial = next((n for n in graph._handle.nodes() if n.type in ("Const", "NoOp")), None)
        if trivial is not None and not trivial.control_inputs():
            session._run_untimed(graph._operation(trivial), {})
