"""Builds a running model from a blueprint."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from tfcy import protos
from tfcy._ir.names import full_name, producer_name
from tfcy._ir.node import VARIABLE_OPS, Node, upstream
from tfcy._messages import list_names
from tfcy.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    OutOfRangeError,
    UnimplementedError,
    _in_context,
)
from tfcy.graph import Graph
from tfcy.models import kernels, slim
from tfcy.models.blueprint import Blueprint, tensor_names
from tfcy.models.inference import infer_signature
from tfcy.models.model import DEFAULT_SIGNATURE, Model
from tfcy.models.signature import Origin, Signature
from tfcy.session import Session

CANNOT_PLACE = re.compile("No OpKernel was registered|Cannot assign a device")
_NEED_VALUES = (*VARIABLE_OPS, "HashTable", "HashTableV2")
_SETS = re.compile(r"Assign(VariableOp)?|InitializeTable\w*|LookupTableImport(V2)?")


def assemble(blueprint: Blueprint, options: dict[str, Any], *, infer: bool = False) -> Model:
    """With `infer`, a blueprint without signatures gets one from its placeholders and results."""
    blueprint.graph.check_registered()
    faults = kernels.missing_kernels(blueprint.graph)
    if faults:
        # Only in a flat graph does an output depend on no more than it needs.
        blueprint.inline_calls()
        faults = kernels.missing_kernels(blueprint.graph)
    graph = None
    if infer and not blueprint.signatures:
        graph = _import(blueprint)
        inferred = infer_signature(graph, blueprint.restore + blueprint.initialize)
        blueprint.signatures = {DEFAULT_SIGNATURE: inferred} if inferred else {}
    if not faults and (model := _start_slim(blueprint, options)):
        return model
    return _start_somehow(graph or _import(blueprint), blueprint, options, faults)


def compile_default(model: Model) -> Model:
    """Compile the default signature now, so that a refusal or a warning comes with the load."""
    signature = model._default
    try:
        if signature and not signature._unavailable and model._session.backend != "tensorflow":
            signature._plan  # noqa: B018 (it is made on first use)
    except InvalidArgumentError:  # a call will say what is wrong with it, and others may work
        pass
    except BaseException:
        model.close()
        raise
    return model


def _import(blueprint: Blueprint) -> Graph:
    graph = Graph()
    graph.import_graph_def(blueprint.graph.to_proto())
    return graph


def _start_slim(blueprint: Blueprint, options: dict[str, Any]) -> Model | None:
    if options.get("backend") == "tensorflow" or options.get("executor", "auto") != "auto":
        return None
    if (parts := slim.withhold_constants(blueprint)) is None:
        return None
    blueprint, constants = parts
    model = _start_somehow(_import(blueprint), blueprint, options, {})
    signatures = list(model.signatures.values())
    slim.WholeSession(model._session, constants, signatures[0]._origin.make_session)
    with suppress(InvalidArgumentError, UnimplementedError):
        if all(signature.backend == "compiled" for signature in signatures):
            return model
    model.close()
    return None


def _start_somehow(
    graph: Graph, blueprint: Blueprint, options: dict[str, Any], faults: dict[str, set[str]]
) -> Model:
    try:
        return _start(graph, blueprint, options, faults, place_pruned=bool(faults))
    except InvalidArgumentError as error:
        if faults or not CANNOT_PLACE.search(error.message):
            raise
    # An op has kernels, but none for its dtype or device. It may well be one that nothing needs.
    return _start(graph, blueprint, options, faults, place_pruned=True)


def _start(
    graph: Graph,
    blueprint: Blueprint,
    options: dict[str, Any],
    faults: dict[str, set[str]],
    *,
    place_pruned: bool,
) -> Model:
    config = protos._parse(options.get("config"), "ConfigProto")
    config.allow_soft_placement = True
    if place_pruned:  # which also turns Grappler off, so only when there is no other way
        config.graph_options.place_pruned_graph = True

    def make_session(on: Graph) -> Session:
        return Session(on, **{**options, "config": config})

    session = make_session(graph)
    try:
        origin = Origin(session, blueprint.initialize, options, make_session)
        signatures = {
            name: Signature(origin, name, definition, _unavailable(blueprint, definition, faults))
            for name, definition in blueprint.signatures.items()
        }
        _check_usable(blueprint, list(signatures.values()))
        session._settle([signature._tensors() for signature in signatures.values()])
        _set_up(session, blueprint)
    except BaseException:
        session.close()
        raise
    return Model(session, signatures)


def _unavailable(
    blueprint: Blueprint, definition: Any, faults: dict[str, set[str]]
) -> dict[str, set[str]]:
    """Map each output that cannot be computed to the op types at fault."""
    if not faults:
        return {}
    fed = [name for info in definition.inputs.values() for name in tensor_names(info)]
    affected = kernels.spread(blueprint.graph, faults, fed)
    by_output = {
        key: {op for name in tensor_names(info) for op in affected.get(producer_name(name), ())}
        for key, info in definition.outputs.items()
    }
    return {key: op_types for key, op_types in by_output.items() if op_types}


def _check_usable(blueprint: Blueprint, signatures: list[Signature]) -> None:
    """Fail now, and not in the first call."""
    if signatures and all(len(s._unavailable) == len(s.outputs) > 0 for s in signatures):
        signatures[0]._check_available()
    graph = blueprint.graph
    holders = {node for node in graph if node.op in _NEED_VALUES}
    if not holders:
        return

    def identity(node: Node) -> object:
        return node.attr("shared_name").s or node

    # A signature may be what gives a variable or a table its values.
    used = {s.name: upstream(graph.node(t.name) for t in s._tensors()[1]) for s in signatures}
    setters = [node for node in set().union(*used.values()) if _SETS.fullmatch(node.op)]
    set_up = upstream(map(graph.node, blueprint.restore + blueprint.initialize))
    set_up.update(node.inputs[0].producer for node in setters)
    filled = set(map(identity, set_up & holders))
    unset = {
        key: sorted(node.name for node in nodes & holders if identity(node) not in filled)
        for key, nodes in used.items()
    }
    missing = unset.get(DEFAULT_SIGNATURE, min(unset.values(), key=len, default=[]))
    if missing and blueprint.checkpoint is not None:
        raise FailedPreconditionError(
            f"the model uses {list_names(missing)}, which its saver does not restore and nothing "
            "initializes; export it again"
        )
    if missing:
        raise FailedPreconditionError(
            f"the graph is not frozen: its variables or tables ({list_names(missing)}) have no "
            "values in this file. Load the SavedModel, or the .meta file beside the checkpoint."
        )


def _set_up(session: Session, blueprint: Blueprint) -> None:
    graph = session.graph
    feeds = {graph.get_tensor_by_name(full_name(k)): v for k, v in blueprint.restore_feeds.items()}
    try:
        session._run_untimed(blueprint.restore, feeds)
    except OpError as error:
        source = blueprint.checkpoint and f" from {str(blueprint.checkpoint.original)!r}"
        if isinstance(error, OutOfRangeError | DataLossError):
            error = DataLossError(f"a file is truncated or corrupt, so copy it again ({error})")
        raise _in_context(error, f"cannot restore the variables{source or ''}") from None
    try:
        session._run_untimed(blueprint.initialize, {})
    except OpError as error:
        raise _in_context(error, "cannot initialize the model's tables and assets") from None
    if not blueprint.restore and not blueprint.initialize:
        # Any run places the whole graph, and so shows an op that would fail every call.
        trivial = next((n for n in graph._handle.nodes() if n.type in ("Const", "NoOp")), None)
        if trivial is not None and not trivial.control_inputs():
            session._run_untimed(graph._operation(trivial), {})
